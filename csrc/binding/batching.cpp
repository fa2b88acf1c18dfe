#include "binding/batching.h"

#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "binding/python.h"

namespace torch_ext::ops {

using at::Tensor;
using torch::jit::Stack;
namespace functorch = at::functorch;

namespace {

// The tensor of all the examples and its dimension for them, if they differ at this level.
std::pair<Tensor, std::optional<int64_t>> unwrapped(const Tensor& tensor, int64_t level) {
  const functorch::BatchedTensorImpl* batched = functorch::maybeGetBatchedImpl(tensor);
  if (batched == nullptr || batched->level() != level) return {tensor, std::nullopt};
  return {batched->value(), batched->bdim()};
}

// The values, with change(tensor) for each tensor, in a list or not.
Stack with_each_tensor(Stack values, c10::function_ref<Tensor(const Tensor&)> change) {
  for (c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined()) {
      value = change(value.toTensor());
    } else if (value.isTensorList()) {
      std::vector<Tensor> list = value.toTensorVector();
      std::ranges::transform(list, list.begin(), change);
      value = list;
    }
  }
  return values;
}

// The size of the batch, if any of the values has one at this level.
std::optional<c10::SymInt> batch_size(const Stack& values, int64_t level) {
  std::optional<c10::SymInt> size;
  with_each_tensor(values, [&](const Tensor& tensor) {
    const auto [all, dim] = unwrapped(tensor, level);
    if (dim) size = all.sym_size(*dim);
    return tensor;
  });
  return size;
}

Stack called(const c10::OperatorHandle& op, Stack arguments) {
  op.callBoxed(arguments);
  return arguments;
}

}  // namespace

BatchedCall::BatchedCall(const c10::OperatorHandle& op, Stack arguments, int64_t level)
    : op_(op),
      level_(level),
      given_(std::move(arguments)),
      passed_(given_),
      size_(batch_size(given_, level).value_or(0)) {}

std::optional<size_t> BatchedCall::place_of(std::string_view name) const {
  return op_.schema().argumentIndexWithName(name);
}

bool BatchedCall::varies_only_in(Names names) const {
  Stack others = given_;
  for (const std::string_view name : names) {
    if (const auto place = place_of(name)) others[*place] = {};
  }
  return !batch_size(others, level_);
}

c10::IValue BatchedCall::argument(std::string_view name) const {
  const auto place = place_of(name);
  return place ? given_[*place] : c10::IValue();
}

Tensor BatchedCall::tensor(std::string_view name) const {
  return argument(name).toOptional<Tensor>().value_or(Tensor());
}

Tensor BatchedCall::stacked(std::string_view name, int64_t dim) const {
  Tensor one = tensor(name);
  if (!one.defined()) return one;
  const auto [all, at] = unwrapped(one, level_);
  if (at) return all.movedim(*at, dim);
  c10::SymDimVector shape(one.sym_sizes());
  shape.insert(shape.begin() + c10::maybe_wrap_dim(dim, one.dim() + 1), size_);
  return one.unsqueeze(dim).expand_symint(shape);
}

void BatchedCall::pass(std::string_view name, const Tensor& tensor) {
  if (const auto place = place_of(name); place && tensor.defined()) passed_[*place] = tensor;
}

void BatchedCall::pass_none(std::string_view name) {
  if (const auto place = place_of(name)) passed_[*place] = {};
}

BatchedCall& BatchedCall::stack(Names names, int64_t dim) {
  for (const std::string_view name : names) pass(name, stacked(name, dim));
  return *this;
}

Tensor BatchedCall::result() const { return called(op_, passed_).at(0).toTensor(); }

bool BatchedCall::finish(int64_t dim) {
  results_ = with_each_tensor(called(op_, passed_), [&](const Tensor& all) {
    return functorch::makeBatched(all, c10::maybe_wrap_dim(dim, all.dim()), level_);
  });
  return true;
}

bool BatchedCall::finish_with(const Tensor& results, int64_t dim) {
  results_ = {functorch::makeBatched(results, dim, level_)};
  return true;
}

// One example, on Meta and unseen by any mode or transform. It runs the op's checks on the shapes
// that the caller knows, which a call with one more dimension might pass.
Stack BatchedCall::on_meta() const {
  // Autocast, which comes later, settles the floats' dtypes.
  const bool casts = op_.hasKernelForDispatchKey(c10::DispatchKey::AutocastCPU) &&
                     !c10::impl::tls_is_dispatch_keyset_excluded(c10::autocast_dispatch_keyset);
  const c10::impl::ForceDispatchKeyGuard alone(c10::default_included_set,
                                               c10::default_excluded_set);
  return called(
      op_, with_each_tensor(given_, [casts](const Tensor& one) {
        const auto dtype = casts && one.is_floating_point() ? at::kFloat : one.scalar_type();
        return at::empty_symint(one.sym_sizes(), at::TensorOptions(at::kMeta).dtype(dtype));
      }));
}

void BatchedCall::finish_one_by_one(const Stack& shaped_like) {
  std::vector<std::vector<Tensor>> outputs;
  with_each_tensor(shaped_like, [&](const Tensor& like) { return outputs.emplace_back(), like; });
  at::Device device = at::kCPU;
  with_each_tensor(given_, [&](const Tensor& one) { return device = one.device(), one; });
  for (int64_t example = 0; example < size_.guard_int(__FILE__, __LINE__); ++example) {
    const Stack results = called(op_, with_each_tensor(given_, [&](const Tensor& one) {
                                   const auto [all, dim] = unwrapped(one, level_);
                                   return dim ? all.select(*dim, example) : one;
                                 }));
    auto output = outputs.begin();
    with_each_tensor(results, [&](const Tensor& one) { return (output++)->emplace_back(one); });
  }
  auto output = outputs.begin();
  results_ = with_each_tensor(shaped_like, [&](const Tensor& like) {
    const std::vector<Tensor>& examples = *output++;
    c10::SymDimVector none(like.sym_sizes());
    none.insert(none.begin(), 0);
    const Tensor all = examples.empty() ? at::empty_symint(none, like.options().device(device))
                                        : at::stack(examples);
    return functorch::makeBatched(all, 0, level_);
  });
}

class BatchingKernel final : public c10::OperatorKernel {
 public:
  explicit BatchingKernel(BatchingRule rule) : rule_(rule) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) const {
    const c10::impl::ExcludeDispatchKeyGuard below(c10::DispatchKey::FuncTorchBatched);
    const auto level = python::transform_level();
    TORCH_CHECK(level, op.schema().name(),
                " got a tensor that has escaped from vmap, or torch_ext has not been imported");
    const size_t count = op.schema().arguments().size();
    Stack arguments = torch::jit::last(*stack, count).vec();
    if (!batch_size(arguments, *level)) return op.callBoxed(stack);

    BatchedCall call(op, std::move(arguments), *level);
    const Stack shaped_like = call.on_meta();
    if (rule_ == nullptr || !rule_(call)) call.finish_one_by_one(shaped_like);
    torch::jit::drop(*stack, count);
    stack->insert(stack->end(), call.results_.begin(), call.results_.end());
  }

 private:
  BatchingRule rule_;
};

torch::CppFunction batching_kernel(BatchingRule rule) {
  return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<BatchingKernel>(rule));
}

}  // namespace torch_ext::ops
