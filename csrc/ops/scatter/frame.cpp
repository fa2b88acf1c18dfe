#include "ops/scatter/frame.h"

#include <ATen/ops/arange.h>

#include <algorithm>

namespace torch_ext::ops {

using at::Tensor;

namespace {

bool is_known_to_be(const c10::SymInt& size, int64_t value) {
  return TORCH_GUARD_OR_FALSE(size.sym_eq(value));
}

}  // namespace

Frame::Frame(const OpChecks& check, const char* name, const Tensor& index,
             c10::SymIntArrayRef shape, int64_t dim)
    : index_(index) {
  const auto rank = static_cast<int64_t>(shape.size());
  TORCH_CHECK_INDEX(dim >= -rank && dim < rank, "torch_ext.", check.op(), ": dim is ", dim,
                    ", out of range for src of shape ", shape);
  dim_ = dim < 0 ? dim + rank : dim;
  check.dtype(name, index, kIndexDtypes);
  const int64_t first = index.dim() == 1 ? dim_ : 0;
  bool fits = index.dim() <= rank;
  bool is_whole = true;
  for (int64_t d = 0; fits && d < index.dim(); ++d) {
    const bool repeats = is_known_to_be(index.sym_size(d), 1);
    fits = repeats || holds(index.sym_size(d).sym_eq(shape[first + d]));
    is_whole &= !repeats;
  }
  TORCH_EXT_REQUIRE(check, fits, name, " of shape ", index.sym_sizes(), " does not broadcast to ",
                    shape, " for dim ", dim_);
  if (index.dim() == 1 && is_whole && dim_ == 0) return;

  at::DimVector features;
  for (int64_t d = 0; d < rank; ++d) {
    if (d == dim_) continue;
    const bool is_absent = index.dim() == 1 || d >= index.dim();
    const bool repeats =
        is_absent || is_known_to_be(index.sym_size(d), 1) ||
        (is_known_to_be(index.sym_stride(d), 0) && TORCH_GUARD_OR_FALSE(shape[d].sym_gt(0)));
    (repeats ? features : order_).push_back(d);
    if (!repeats) batch_shape_.push_back(shape[d]);
  }
  order_.push_back(dim_);
  order_.append(features);
  if (std::ranges::is_sorted(order_)) order_.clear();

  if (index.dim() != 1) {
    while (index_.dim() < rank) index_ = index_.unsqueeze(-1);
    if (!order_.empty()) index_ = index_.permute(order_);
    for (size_t i = 0; i < features.size(); ++i) index_ = index_.select(-1, 0);
  }
  c10::SymDimVector whole(batch_shape_);
  whole.push_back(shape[dim_]);
  index_ = index_.expand_symint(whole);
  if (is_batched()) index_ = index_.flatten(0, -2);
}

c10::SymDimVector with_length(c10::SymIntArrayRef sizes, int64_t dim, const c10::SymInt& length) {
  c10::SymDimVector shape(sizes);
  shape[dim] = length;
  return shape;
}

void check_out(const OpChecks& check, const Tensor& out, const Tensor& src,
               c10::SymIntArrayRef shape) {
  check.same_device("out", out, "src", src);
  check.same_dtype("out", out, "src", src);
  TORCH_EXT_REQUIRE(check, out.dim() == src.dim() && starts_with(out.sym_sizes(), shape),
                    "out must have the shape ", shape, ", got ", out.sym_sizes());
}

Tensor starts_of(const Frame& frame, const c10::SymInt& length) {
  return at::arange(frame.batch(), frame.index().options().dtype(at::kLong))
      .mul(length)
      .unsqueeze(1);
}

Tensor positions_in_lists(const Frame& frame, const Tensor& positions, const c10::SymInt& length) {
  if (!frame.is_batched()) return positions;
  return positions.remainder(length.max(1))
      .masked_fill(positions.eq(frame.batch() * length), length);
}

c10::SymInt Frame::batch() const {
  c10::SymInt count = 1;
  for (const c10::SymInt& size : batch_shape_) count *= size;
  return count;
}

Tensor Frame::rows_of(const Tensor& tensor) const {
  const Tensor ordered = order_.empty() ? tensor : tensor.permute(order_);
  return is_batched() ? ordered.flatten(0, static_cast<int64_t>(batch_shape_.size())) : ordered;
}

Tensor Frame::tensor_of(const Tensor& rows, const c10::SymInt& length) const {
  Tensor ordered = rows;
  if (is_batched()) {
    c10::SymDimVector shape(batch_shape_);
    shape.push_back(length);
    shape.append(rows.sym_sizes().begin() + 1, rows.sym_sizes().end());
    ordered = rows.reshape_symint(shape);
  }
  if (order_.empty()) return ordered;
  at::DimVector inverse(order_.size());
  for (size_t place = 0; place < order_.size(); ++place)
    inverse[order_[place]] = static_cast<int64_t>(place);
  return ordered.permute(inverse).contiguous();
}

}  // namespace torch_ext::ops
