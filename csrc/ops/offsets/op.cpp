#include <ATen/ops/empty.h>

#include "binding/checks.h"
#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/registration.h"
#include "ops/offsets/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

Tensor count(const OpChecks& check, CountArgs::Keys kind, const Tensor& any_keys,
             const c10::SymInt& out_count, bool are_trusted = false) {
  if (!any_keys.is_meta()) {
    const int64_t needed = std::max(any_keys.numel(), out_count.expect_int());
    TORCH_EXT_REQUIRE(check, any_keys.scalar_type() == at::kLong || needed < INT32_MAX,
                      "int32 cannot count to ", needed, "; pass int64");
  }
  Tensor out = at::empty_symint({out_count}, any_keys.options());
  if (out.is_meta()) return out;

  const Tensor keys = any_keys.contiguous();
  const CountArgs args{.kind = kind,
                       .dtype = dtype_of(keys.scalar_type()),
                       .keys = keys.const_data_ptr(),
                       .key_count = keys.numel(),
                       .out = out.mutable_data_ptr(),
                       .out_count = out.numel(),
                       .are_trusted = are_trusted};
  on_device_of(out, cpu::count_keys, TORCH_EXT_ON_GPU(launch_count_keys), args);
  return out;
}

// The trusting form is for check=False, and for ids that another op has just checked or sorted.
template <bool Trusts>
Tensor index_to_ptr(const Tensor& index, c10::SymInt num_rows) {
  constexpr OpChecks kCheck("index_to_ptr");
  kCheck.index_list("index", index);
  kCheck.matrix_shape(num_rows, 1);
  return count(kCheck, CountArgs::Keys::kRowIds, index, num_rows + 1, Trusts);
}

Tensor ptr_to_index(const Tensor& indptr, c10::SymInt size) {
  constexpr OpChecks kCheck("ptr_to_index");
  kCheck.indptr(indptr);
  kCheck.not_negative("size", size);
  return count(kCheck, CountArgs::Keys::kOffsets, indptr, size);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<index_to_ptr<true>>(library,
                                "_trusted_index_to_ptr(Tensor index, SymInt num_rows) -> Tensor")
      .no_autograd();
  define_op<index_to_ptr<false>>(library, "index_to_ptr(Tensor index, SymInt num_rows) -> Tensor")
      .no_autograd();
  define_op<ptr_to_index>(library, "ptr_to_index(Tensor indptr, SymInt size) -> Tensor")
      .no_autograd();
}

}  // namespace torch_ext::ops
