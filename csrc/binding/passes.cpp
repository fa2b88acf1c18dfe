#include "binding/passes.h"

#include <ATen/ops/empty.h>

#include "binding/hand_over.h"
#include "core/permutation.h"

namespace torch_ext::ops {

using at::Tensor;

Reduction parse_reduction(const OpChecks& check, std::string_view name) {
  if (name == "sum") return Reduction::kSum;
  if (name == "mean") return Reduction::kMean;
  TORCH_EXT_REQUIRE(check, name == "max" || name == "min",
                    "reduce must be 'sum', 'mean', 'max' or 'min', got '", name, "'");
  return name == "max" ? Reduction::kMax : Reduction::kMin;
}

Tensor empty_rows(const c10::SymInt& rows, const Tensor& like, at::ScalarType dtype) {
  c10::SymDimVector shape(like.sym_sizes());
  shape[0] = rows;
  return at::empty_symint(shape, like.options().dtype(dtype));
}

int64_t row_width(const Tensor& tensor) { return c10::multiply_integers(tensor.sizes().slice(1)); }

TensorPass::TensorPass(const OpChecks& check, const Pattern& pattern, const c10::SymInt& count,
                       const Tensor& x, int64_t heads)
    : check_(check), dtype_(dtype_of(x.scalar_type())), workspace_(x) {
  const int64_t width = row_width(x);
  TORCH_EXT_REQUIRE(check, width < 1 << 28, "a row must have fewer than 2**28 features, got ",
                    width);
  pass_ = {.width = width, .heads = heads, .head_width = width / heads};
  Entries& entries = pass_.entries;
  entries.offsets = offsets_of(keep(pattern.indptr), count.expect_int());
  entries.ids = index_array(keep(pattern.ids));
  entries.sources = pattern.indices.defined() ? index_array(keep(pattern.indices)) : entries.ids;
  entries.source_count = x.size(0);
  if (entries.sources.data != nullptr) require_32_bits(entries.source_count);
  if (entries.ids.data != nullptr) comparing_ids();
}

const Tensor& TensorPass::keep(const Tensor& tensor) {
  return kept_.emplace_back(contiguous_if_given(tensor));
}

void TensorPass::require_32_bits(int64_t count) const {
  TORCH_EXT_REQUIRE(check_, count < kNoEntry,
                    "what is reached through an index must have fewer than ", kNoEntry, " rows");
}

const void* TensorPass::features(const Tensor& tensor) {
  // A kernel reads row 0 in place of a bad index while it reports that, so there is one.
  const void* data = keep(tensor.size(0) > 0 ? tensor : empty_rows(1, tensor, tensor.scalar_type()))
                         .const_data_ptr();
  pass_.is_aligned &= reinterpret_cast<uintptr_t>(data) % kPackBytes == 0;
  return data;
}

const void* TensorPass::per_head(const Tensor& tensor) { return const_data_or_null(keep(tensor)); }

TensorPass& TensorPass::without_sources() {
  pass_.entries.sources = {};
  return *this;
}

TensorPass& TensorPass::with_sources_below(int64_t count) {
  require_32_bits(count);
  pass_.entries.source_count = count;
  return *this;
}

TensorPass& TensorPass::comparing_ids() {
  require_32_bits(pass_.entries.offsets.entries);
  return *this;
}

TensorPass& TensorPass::with_distinct_ids() {
  const Permutation ids{pass_.entries.ids, pass_.entries.offsets.entries};
  if (ids.ids.data != nullptr) {
    on_device_of(kept_.front(), cpu::check_permutation, TORCH_EXT_ON_GPU(launch_check_permutation),
                 ids, workspace_);
  }
  return *this;
}

void reduce_rows(const OpChecks& check, const Pattern& pattern, const c10::SymInt& count,
                 Reduction reduction, const Tensor& x, const Tensor& weights, const Tensor& out) {
  if (out.is_meta() || out.numel() == 0) return;
  TensorPass pass(check, pattern, count, x, TensorPass::heads_of(weights));
  const WeightedReduction job{reduction, pass.dtype(), pass.features(x), pass.per_head(weights),
                              out.mutable_data_ptr()};
  pass.run(job, cpu::reduce_weighted, TORCH_EXT_ON_GPU(launch_reduce_weighted));
}

void add_rows(const OpChecks& check, const Pattern& pattern, const Tensor& by_source, float sign,
              const Tensor& by_row, const Tensor& out) {
  if (out.is_meta() || row_width(out) == 0) return;
  TensorPass pass(check, pattern, out.size(0), by_source);
  const RowAddition job{pass.dtype(), pass.features(by_source), pass.features(by_row), sign,
                        out.mutable_data_ptr()};
  pass.with_distinct_ids().run(job, cpu::add_rows, TORCH_EXT_ON_GPU(launch_add_rows));
}

bool batch_weighted_reduction(BatchedCall& call) {
  // As the last dimension, the batch lies inside each head, and shares its weight.
  if (call.varies_only_in({"x", "winners"})) return call.stack({"x", "winners"}, -1).finish(-1);
  if (!call.varies_only_in({"x", "values", "winners"})) return false;
  // As the first, it is more heads.
  const Tensor values = call.stacked("values", 1);
  const bool is_column = head_dims(call.tensor("values")) + 2 < values.dim();
  call.pass("values", is_column ? values.squeeze(2) : values);
  return call.stack({"x", "winners"}, 1).finish(1);
}

}  // namespace torch_ext::ops
