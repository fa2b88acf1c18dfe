// vmap. A rule turns a batch of calls into one call, most often by making the batch one more
// dimension of features. Where it declines, as for a batch of patterns, each example is a call.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <initializer_list>
#include <string_view>

namespace torch_ext::ops {

// Arguments go by their names in the schema. A name that it lacks is taken for a None.
class BatchedCall {
 public:
  using Names = std::initializer_list<std::string_view>;

  BatchedCall(const c10::OperatorHandle& op, torch::jit::Stack arguments, int64_t level);

  // The number of examples.
  [[nodiscard]] const c10::SymInt& size() const { return size_; }

  // Whether no argument but these differs between the examples.
  [[nodiscard]] bool varies_only_in(Names names) const;

  // As it came, which for a tensor is as one example sees it: read only its sizes if it varies.
  [[nodiscard]] c10::IValue argument(std::string_view name) const;
  [[nodiscard]] at::Tensor tensor(std::string_view name) const;

  // All the examples' tensors, stacked along `dim`. Where they are one, that is a view of it.
  [[nodiscard]] at::Tensor stacked(std::string_view name, int64_t dim) const;

  // These change the arguments of the one call. Every tensor that varies must be replaced.
  void pass(std::string_view name, const at::Tensor& tensor);
  void pass_none(std::string_view name);
  BatchedCall& stack(Names names, int64_t dim);

  // Makes the one call, whose results have the batch at `dim`. True, for a rule to return.
  bool finish(int64_t dim);

  // For a rule that has more to do: the one call's result, and the batch of results made from it.
  [[nodiscard]] at::Tensor result() const;
  bool finish_with(const at::Tensor& results, int64_t dim);

 private:
  friend class BatchingKernel;

  [[nodiscard]] std::optional<size_t> place_of(std::string_view name) const;
  [[nodiscard]] torch::jit::Stack on_meta() const;
  void finish_one_by_one(const torch::jit::Stack& shaped_like);

  const c10::OperatorHandle& op_;
  int64_t level_;
  torch::jit::Stack given_;
  torch::jit::Stack passed_;
  torch::jit::Stack results_;
  c10::SymInt size_;
};

// False to decline. The arguments have passed the op's own checks.
using BatchingRule = bool (*)(BatchedCall& call);

torch::CppFunction batching_kernel(BatchingRule rule);

}  // namespace torch_ext::ops
