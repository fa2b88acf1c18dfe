#include "ops/balanced/passes.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>

#include "binding/hand_over.h"
#include "ops/balanced/cpu.h"
#include "ops/common/simd.h"

namespace torch_ext::ops {

using at::Tensor;

namespace {

int64_t row_width(const Tensor& tensor) { return c10::multiply_integers(tensor.sizes().slice(1)); }

// Contiguous. A kernel reads row 0 in place of a bad index while it reports that, so there is one.
Tensor readable(const Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  return tensor.size(0) > 0 ? tensor.contiguous() : empty_rows(1, tensor, tensor.scalar_type());
}

// Keeps contiguous tensors alive for as long as `entries` points into them.
struct HandedOver {
  EntryTensors tensors;
  Entries entries;
  Winners winners;

  // `read` is the tensor that the sources index, and `worked_on` has the width of the work.
  HandedOver(const OpChecks& check, const EntryTensors& any, const Tensor& read,
             const Tensor& worked_on, bool compares_ids = false)
      : tensors{any.indptr.contiguous(), any.count, contiguous_if_given(any.sources),
                contiguous_if_given(any.ids), readable(any.winners)} {
    const int64_t count = any.count.expect_int();
    const int64_t source_count = any.sources.defined() ? read.size(0) : 0;
    const bool keeps_ids = compares_ids || any.ids.defined() || any.winners.defined();
    TORCH_EXT_REQUIRE(check, std::max(source_count, keeps_ids ? count : 0) < kNoEntry,
                      "what is reached through an index must have fewer than ", kNoEntry, " rows");
    TORCH_EXT_REQUIRE(check, row_width(worked_on) < 1 << 28,
                      "a row must have fewer than 2**28 features, got ", row_width(worked_on));
    entries = {.offsets = offsets_of(tensors.indptr, count),
               .sources = index_array(tensors.sources),
               .source_count = source_count,
               .ids = index_array(tensors.ids)};
    const int64_t row_bytes = std::max<int64_t>(row_width(worked_on) * worked_on.element_size(), 1);
    // On a GPU it depends on the kernel, and is set with that.
    entries.span_length = any.indptr.is_cpu() ? cpu::span_length(row_bytes) : 0;
    winners = {static_cast<const uint32_t*>(const_data_or_null(tensors.winners)),
               any.winners_by_source};
  }
};

template <typename Run>
void for_each_span(const Entries& entries, const Run& run) {
  at::parallel_for(0, entries.spans(), 1, [&](int64_t begin, int64_t end) {
    cpu::with_wide_vectors([&] {
      for (int64_t span = begin; span < end; ++span) run(span);
    });
  });
}

template <typename T>
void reduce_on_cpu(const ReduceArgs& args) {
  with_reducer<T>(args, [&](auto reducer, auto has_winners) {
    for_each_span(args.entries, [&](int64_t span) {
      cpu::reduce_span<T, decltype(has_winners)::value>(args, reducer, span);
    });
    const auto for_each_feature = [&](int64_t count, const auto& run) {
      at::parallel_for(0, count, ceil_div(1024, args.width), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          for (int64_t feature = 0; feature < args.width; ++feature) run(i, feature);
        }
      });
    };
    for_each_feature(args.bundles(), [&](int64_t bundle, int64_t feature) {
      merge_bundle<decltype(reducer)>(args, bundle, feature);
    });
    for_each_feature(args.entries.spans(), [&](int64_t span, int64_t feature) {
      join_cut_row(args, reducer, span, feature);
    });
  });
}

template <typename T>
void map_on_cpu(const MapArgs& args) {
  with_combiner<T>(args, [&](auto combiner) {
    for_each_span(args.entries,
                  [&](int64_t span) { cpu::map_span<T, decltype(combiner)>(args, span); });
  });
  cpu::zero_strays(args.entries, args.width, static_cast<T*>(args.out));
}

template <typename T>
void dot_on_cpu(const DotArgs& args) {
  for_each_span(args.entries, [&](int64_t span) { cpu::dot_span<T>(args, span); });
  cpu::zero_strays(args.entries, args.heads, static_cast<T*>(args.out));
}

}  // namespace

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

void reduce_rows(const OpChecks& check, const EntryTensors& entries, Reduction reduction,
                 const Tensor& any_x, const Tensor& any_weights, const Tensor& out) {
  if (out.is_meta() || out.numel() == 0) return;
  const bool finds_winners =
      reduction == Reduction::kWinnerOfMax || reduction == Reduction::kWinnerOfMin;
  EntryTensors needed = entries;
  if (!finds_winners && !any_weights.defined() && !entries.winners.defined()) needed.ids.reset();
  const HandedOver handed(check, needed, any_x, any_x, finds_winners);
  const Tensor x = readable(any_x);
  const Tensor weights = contiguous_if_given(any_weights);
  const int64_t heads = weights.defined() ? row_width(weights) : 1;
  ReduceArgs args{.entries = handed.entries,
                  .reduction = reduction,
                  .dtype = dtype_of(x.scalar_type()),
                  .width = row_width(x),
                  .heads = heads,
                  .head_width = row_width(x) / heads,
                  .x = x.const_data_ptr(),
                  .weights = const_data_or_null(weights),
                  .winners = handed.winners,
                  .out = out.mutable_data_ptr()};

  on_device_of(
      out, [] {}, [&](auto stream) { args.entries.span_length = span_length(args, stream); });

  int64_t state_words = 0;
  TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, with_reducer<T>(args, [&](auto reducer, auto) {
                             state_words = ceil_div(args.state_count() * sizeof(reducer.identity()),
                                                    sizeof(int64_t));
                           }));
  const Tensor scratch =
      at::empty({state_words + args.entries.spans()}, x.options().dtype(at::kLong));
  args.states = scratch.mutable_data_ptr();
  static_assert(sizeof(FirstRow) == sizeof(int64_t));
  args.first_rows = reinterpret_cast<FirstRow*>(scratch.mutable_data_ptr<int64_t>() + state_words);
  on_device_of(
      out, [&] { TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, reduce_on_cpu<T>(args)); },
      [&](auto stream) { launch_reduce(args, stream); });
}

void map_entries(const OpChecks& check, const EntryTensors& entries, MapArgs::Combine combine,
                 const Tensor& any_by_row, const Tensor& any_by_source, const Tensor& out) {
  if (out.is_meta() || row_width(out) == 0) return;
  const HandedOver handed(check, entries, any_by_source, out);
  const Tensor by_row = any_by_row.contiguous();
  const Tensor by_source = readable(any_by_source);
  const MapArgs args{.entries = handed.entries,
                     .combine = combine,
                     .dtype = dtype_of(out.scalar_type()),
                     .width = row_width(out),
                     .by_row = by_row.const_data_ptr(),
                     .by_source = const_data_or_null(by_source),
                     .out = out.mutable_data_ptr()};
  on_device_of(
      out, [&] { TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, map_on_cpu<T>(args)); },
      [&](auto stream) { launch_map(args, stream); });
}

void dot_entries(const OpChecks& check, const EntryTensors& entries, const Tensor& any_a,
                 const Tensor& any_b, const Tensor& out) {
  if (out.is_meta()) return;
  if (row_width(any_a) == 0) {
    out.zero_();
    return;
  }
  const HandedOver handed(check, entries, any_b, any_b);
  const Tensor a = any_a.contiguous();
  const Tensor b = readable(any_b);
  const DotArgs args{.entries = handed.entries,
                     .dtype = dtype_of(out.scalar_type()),
                     .heads = row_width(out),
                     .head_width = a.size(-1),
                     .a = a.const_data_ptr(),
                     .b = b.const_data_ptr(),
                     .winners = handed.winners,
                     .out = out.mutable_data_ptr()};
  on_device_of(
      out, [&] { TORCH_EXT_DISPATCH_FLOAT(args.dtype, T, dot_on_cpu<T>(args)); },
      [&](auto stream) { launch_dot(args, stream); });
}

}  // namespace torch_ext::ops
