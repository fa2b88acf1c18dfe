// The passes of engine/pass.h on tensors, for the families that are built on them.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "binding/batching.h"
#include "binding/device.h"
#include "binding/pattern.h"
#include "engine/common.h"

namespace torch_ext::ops {

// "sum", "mean", "max" or "min".
Reduction parse_reduction(const OpChecks& check, std::string_view name);

// An uninitialised tensor of this many rows, each shaped like one of `like`.
at::Tensor empty_rows(const c10::SymInt& rows, const at::Tensor& like, at::ScalarType dtype);

int64_t row_width(const at::Tensor& tensor);

// Hands tensors over to one job, and keeps the contiguous forms of them alive.
class TensorPass {
 public:
  // `x` has the width of the work, which is not 0, and is what the entries' sources index. The
  // sources of segments are their ids.
  TensorPass(const OpChecks& check, const Pattern& pattern, const c10::SymInt& count,
             const at::Tensor& x, int64_t heads = 1);

  // For weights, which may be undefined.
  static int64_t heads_of(const at::Tensor& weights) {
    return weights.defined() ? row_width(weights) : 1;
  }

  [[nodiscard]] DType dtype() const { return dtype_; }

  // A tensor with a row of the whole width for each row, source or entry.
  const void* features(const at::Tensor& tensor);
  // One with a number for each head. Null if it is undefined.
  const void* per_head(const at::Tensor& tensor);

  // For a job that reads no source.
  TensorPass& without_sources();
  // For one whose sources are not the rows of `x`.
  TensorPass& with_sources_below(int64_t count);
  // For one that compares ids, which it keeps in 32 bits.
  TensorPass& comparing_ids();
  // For one that tells entries apart by their ids, or writes a row for each.
  TensorPass& with_distinct_ids();

  template <typename Job, typename OnCpu, typename OnGpu>
  void run(const Job& job, const OnCpu& on_cpu, const OnGpu& on_gpu) {
    on_device_of(kept_.front(), on_cpu, on_gpu, job, pass_, workspace_);
  }

 private:
  const at::Tensor& keep(const at::Tensor& tensor);
  void require_32_bits(int64_t count) const;

  OpChecks check_;
  DType dtype_;
  WorkspaceBeside workspace_;
  c10::SmallVector<at::Tensor, 8> kept_;
  Pass pass_;
};

// The jobs of engine/common.h. Each fills `out`, and does nothing on Meta.

void reduce_rows(const OpChecks& check, const Pattern& pattern, const c10::SymInt& count,
                 Reduction reduction, const at::Tensor& x, const at::Tensor& weights,
                 const at::Tensor& out);

void add_rows(const OpChecks& check, const Pattern& pattern, const at::Tensor& by_source,
              float sign, const at::Tensor& by_row, const at::Tensor& out);

// The batching rule of an op that reduces `values` times `x`, perhaps only where `winners` say.
bool batch_weighted_reduction(BatchedCall& call);

}  // namespace torch_ext::ops
