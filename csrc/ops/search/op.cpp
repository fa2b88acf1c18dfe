#include <ATen/core/Formatting.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <optional>
#include <string>
#include <string_view>

#include "binding/checks.h"
#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/registration.h"
#include "ops/search/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

// The op, and what it calls its two tensors.
struct Names {
  OpChecks check;
  const char* keys;
  const char* values;
};

void check_keys(const Names& names, const Tensor& keys, bool out_int32) {
  names.check.dtype(names.keys, keys, kComputeDtypes);
  names.check.not_0d(names.keys, keys);
  // A traced length is checked in the real call. A guard here would bound an exported program.
  const int64_t length = keys.sym_size(-1).maybe_as_int().value_or(0);
  TORCH_EXT_REQUIRE(names.check, !out_int32 || length <= INT32_MAX, "out_int32 allows at most ",
                    INT32_MAX, " keys, got ", length);
}

void check_values(const Names& names, const Tensor& keys, const Tensor& values) {
  const OpChecks& check = names.check;
  check.dtype(names.values, values, kComputeDtypes);
  check.same_device(names.values, values, names.keys, keys);
  if (keys.dim() == 1) return;
  const bool same_batch =
      values.dim() == keys.dim() &&
      starts_with(values.sym_sizes(), keys.sym_sizes().slice(0, keys.dim() - 1));
  TORCH_EXT_REQUIRE(check, same_batch, names.values, " must match ", names.keys,
                    " in all but the last dimension, got shapes ", values.sym_sizes(), " and ",
                    keys.sym_sizes());
}

// Contiguous keys. Rows that are all the same memory count as one.
Tensor distinct_rows(const Tensor& keys) {
  bool repeated = keys.dim() > 1;
  for (int64_t dim = 0; dim + 1 < keys.dim(); ++dim) {
    repeated &= keys.size(dim) == 1 || keys.stride(dim) == 0;
  }
  return (repeated ? keys.as_strided({keys.size(-1)}, {keys.stride(-1)}) : keys).contiguous();
}

DType key_dtype_of(const Tensor& tensor) {
  return tensor.scalar_type() == at::kBool ? DType::kUInt8 : dtype_of(tensor.scalar_type());
}

// For checked arguments.
Tensor search(SearchKind kind, const Tensor& sorted, const Tensor& any_values, bool out_int32,
              const Tensor& any_sorter = {}) {
  Tensor results = at::empty_symint(any_values.sym_sizes(),
                                    any_values.options().dtype(out_int32 ? at::kInt : at::kLong));
  if (results.is_meta() || results.numel() == 0) return results;

  const Tensor keys = any_sorter.defined() ? sorted.contiguous() : distinct_rows(sorted);
  const Tensor sorter = contiguous_if_given(any_sorter);
  const Tensor values = any_values.contiguous();
  const int64_t per_row = keys.dim() == 1 ? values.numel() : values.size(-1);
  const SearchArgs args{.kind = kind,
                        .keys = keys.const_data_ptr(),
                        .key_dtype = key_dtype_of(keys),
                        .rows = values.numel() / per_row,
                        .length = keys.size(-1),
                        .sorter = index_array(sorter),
                        .values = values.const_data_ptr(),
                        .value_dtype = key_dtype_of(values),
                        .per_row = Divisor(per_row),
                        .results = results.mutable_data_ptr(),
                        .int32_results = out_int32};
  on_device_of(results, cpu::search, TORCH_EXT_ON_GPU(launch_search), args,
               WorkspaceBeside(results));
  return results;
}

constexpr const char* kBoundNames[] = {"lower_bound", "upper_bound", "binary_search"};

template <SearchKind Kind>
Tensor bound(const Tensor& sorted, const Tensor& values, bool out_int32) {
  const Names names{OpChecks(kBoundNames[static_cast<int>(Kind)]), "sorted", "values"};
  check_keys(names, sorted, out_int32);
  check_values(names, sorted, values);
  return search(Kind, sorted, values, out_int32);
}

// The drop-ins also take a Python number. An integer compares exactly. A float means the nearest
// value of the keys' own float dtype, as in PyTorch, so that 0.1 finds a float32 0.1.
Tensor checked_values(const Names& names, const Tensor& keys, const at::Scalar& value) {
  names.check.rank(names.keys, keys, 1);
  TORCH_EXT_REQUIRE(names.check, !value.isComplex(), names.values,
                    " must be real, got a complex number");
  if (keys.is_meta()) return at::empty({}, keys.options());

  if (!value.isFloatingPoint()) {
    const bool is_unsigned = value.type() == at::kUInt64;
    return at::scalar_tensor(value, keys.options().dtype(is_unsigned ? at::kUInt64 : at::kLong));
  }
  double number = value.toDouble();
  if (keys.is_floating_point()) {
    TORCH_EXT_DISPATCH_FLOAT(dtype_of(keys.scalar_type()), T,
                             number = static_cast<T>(static_cast<Accumulator<T>>(number)));
  }
  return at::scalar_tensor(number, keys.options().dtype(at::kDouble));
}

Tensor checked_values(const Names& names, const Tensor& keys, const Tensor& values) {
  check_values(names, keys, values);
  return values;
}

SearchKind kind_of(bool right) { return right ? SearchKind::kUpperBound : SearchKind::kLowerBound; }

template <typename Values>
Tensor searchsorted(const Tensor& keys, const Values& input, bool out_int32, bool right,
                    std::optional<std::string_view> side, const OptionalTensor& sorter) {
  const Names names{OpChecks("searchsorted"), "sorted_sequence", "input"};
  if (side.has_value()) {
    TORCH_EXT_REQUIRE(names.check, *side == "left" || *side == "right",
                      "side must be 'left' or 'right', got '", *side, "'");
    TORCH_EXT_REQUIRE(names.check, !right || *side == "right",
                      "side='left' contradicts right=True");
    right = *side == "right";
  }
  check_keys(names, keys, out_int32);
  if (sorter.has_value()) {
    names.check.dtype("sorter", *sorter, kIndexDtypes);
    names.check.same_device("sorter", *sorter, names.keys, keys);
    names.check.same_shape("sorter", *sorter, names.keys, keys);
  }
  return search(kind_of(right), keys, checked_values(names, keys, input), out_int32,
                tensor_of(sorter));
}

template <typename Values>
Tensor bucketize(const Values& input, const Tensor& boundaries, bool out_int32, bool right) {
  const Names names{OpChecks("bucketize"), "boundaries", "input"};
  names.check.rank("boundaries", boundaries, 1);
  check_keys(names, boundaries, out_int32);
  return search(kind_of(right), boundaries, checked_values(names, boundaries, input), out_int32);
}

bool batch_search(BatchedCall& call, const char* keys, const char* values) {
  const bool is_one_row = call.tensor(keys).dim() == 1;
  if (is_one_row && call.varies_only_in({values})) return call.stack({values}, 0).finish(0);
  if (call.varies_only_in({values})) {
    // The batch becomes more values for each row.
    const Tensor all = call.stacked(values, -1);
    call.pass(values, all.flatten(-2));
    return call.finish_with(call.result().view_symint(all.sym_sizes()), all.dim() - 1);
  }
  // The batch becomes more rows.
  call.stack({keys, "sorter", values}, 0);
  if (!is_one_row) return call.finish(0);
  const Tensor all = call.stacked(values, 0);
  call.pass(values, all.reshape_symint({call.size(), call.tensor(values).sym_numel()}));
  return call.finish_with(call.result().view_symint(all.sym_sizes()), 0);
}

template <SearchKind Kind>
void define_bound(torch::Library& library) {
  const std::string name = kBoundNames[static_cast<int>(Kind)];
  define_op<bound<Kind>>(library,
                         name + "(Tensor sorted, Tensor values, *, bool out_int32=False) -> Tensor",
                         [](BatchedCall& call) { return batch_search(call, "sorted", "values"); })
      .no_autograd();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_bound<SearchKind::kLowerBound>(library);
  define_bound<SearchKind::kUpperBound>(library);
  define_bound<SearchKind::kExact>(library);

  const std::string options = "bool out_int32=False, bool right=False";
  const std::string more = options + ", str? side=None, Tensor? sorter=None) -> Tensor";
  define_op<searchsorted<Tensor>>(
      library, "searchsorted(Tensor sorted_sequence, Tensor input, " + more,
      [](BatchedCall& call) { return batch_search(call, "sorted_sequence", "input"); })
      .no_autograd();
  define_op<searchsorted<at::Scalar>>(
      library, "searchsorted.Scalar(Tensor sorted_sequence, Scalar input, " + more)
      .no_autograd();
  // Its boundaries are one row, so a batch of them is a call each.
  define_op<bucketize<Tensor>>(
      library, "bucketize(Tensor input, Tensor boundaries, " + options + ") -> Tensor",
      [](BatchedCall& call) {
        return call.varies_only_in({"input"}) && batch_search(call, "boundaries", "input");
      })
      .no_autograd();
  define_op<bucketize<at::Scalar>>(
      library, "bucketize.Scalar(Scalar input, Tensor boundaries, " + options + ") -> Tensor")
      .no_autograd();
}

}  // namespace torch_ext::ops
