#include "ops/fill/kernel.h"

#include "ops/common/tiles.h"
#include "torch_ext/kernel/access.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

using StridedTiles = Tiles<4>;

template <typename T>
__global__ void fill_dense_kernel(PackedSpan<T> span, T value) {
  for (const int64_t i : grid_stride(span.pack_count()))
    store_pack(span.pack(i), Pack<T>::of(value));
  for (const int64_t i : grid_stride(span.loose_count())) *span.loose(i) = value;
}

template <typename T>
__global__ void fill_strided_kernel(T* data, TORCH_EXT_GRID_CONSTANT const Layout layout, T value) {
  StridedTiles::for_each(layout.numel(), [&](int64_t i) { data[layout.offset(i)] = value; });
}

template <typename T>
void fill(T* data, const Layout& layout, T value, StreamHandle stream) {
  if (layout.is_dense()) {
    launch(fill_dense_kernel<T>, Vectorized(layout.numel(), kPackSize<T>), stream,
           PackedSpan<T>(data, layout.numel()), value);
  } else {
    launch(fill_strided_kernel<T>, StridedTiles::policy(layout.numel()), stream, data, layout,
           value);
  }
}

}  // namespace

void launch_fill(const FillArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_ANY(args.dtype, T,
                         fill(static_cast<T*>(args.data), args.layout, args.value.as<T>(), stream));
}

}  // namespace torch_ext::ops
