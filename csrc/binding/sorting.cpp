#include "binding/sorting.h"

#include <ATen/ops/empty.h>

#include "binding/device.h"
#include "binding/hand_over.h"
#include "core/compact.h"
#include "core/sort.h"

namespace torch_ext::ops {

using at::Tensor;

std::pair<Tensor, Tensor> sort_keys(const Tensor& keys, int first_bit, int end_bit,
                                    at::ScalarType order_dtype) {
  const auto one_each = [&](at::ScalarType dtype) {
    return at::empty(keys.sizes(), keys.options().dtype(dtype));
  };
  if (keys.numel() == 0) return {keys, one_each(order_dtype)};
  std::pair<Tensor, Tensor> sorted;
  const auto on_cpu = [&] {
    const auto [values, order] = keys.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
    sorted = {values, order.to(order_dtype)};
  };
  on_device_of(keys, on_cpu, [&](auto stream) {
    const Tensor copies[] = {keys, one_each(at::kLong)};
    const Tensor orders[] = {one_each(order_dtype), one_each(order_dtype)};
    const SortArgs args{
        .count = keys.numel(),
        .first_bit = first_bit,
        .end_bit = std::max(end_bit, first_bit + 1),
        .keys = {copies[0].mutable_data_ptr<int64_t>(), copies[1].mutable_data_ptr<int64_t>()},
        .order_dtype = dtype_of(order_dtype),
        .order = {orders[0].mutable_data_ptr(), orders[1].mutable_data_ptr()}};
    WorkspaceBeside workspace(keys);
    const SortedCopies result = TORCH_EXT_ON_GPU(launch_sort)(args, workspace, stream);
    sorted = {copies[result.keys], orders[result.order]};
  });
  return sorted;
}

std::pair<Tensor, Tensor> compact(const Tensor& any_values, const Tensor& any_keep,
                                  at::ScalarType kept_dtype, at::ScalarType count_dtype) {
  const Tensor values = any_values.contiguous();
  const Tensor keep = any_keep.contiguous();
  const Tensor kept = at::empty({values.numel()}, values.options().dtype(kept_dtype));
  const Tensor kept_before = at::empty({values.numel() + 1}, values.options().dtype(count_dtype));
  const CompactArgs args{values.numel(), index_array(values), keep.const_data_ptr<bool>(),
                         mutable_index_array(kept), mutable_index_array(kept_before)};
  on_device_of(values, cpu::compact, TORCH_EXT_ON_GPU(launch_compact), args,
               WorkspaceBeside(values));
  return {kept, kept_before};
}

}  // namespace torch_ext::ops
