#include "ops/fill/kernel.h"

#include "core/warp.h"
#include "torch_ext/algorithm/elementwise.h"

namespace torch_ext::ops {
namespace {

using StridedTiles = Tiles<4>;

// An item is N elements.
template <typename T, int N>
__global__ void fill_strided_kernel(T* data, TORCH_EXT_GRID_CONSTANT const Layout layout, T value) {
  StridedTiles::for_each(layout.numel() / N, [&](int64_t item) {
    store_pack(data + layout.offset(item * N), Pack<T, N>::of(value));
  });
}

template <typename T>
void fill_layout(T* data, const Layout& layout, T value, StreamHandle stream) {
  constexpr int kSize = kPackSize<T>;
  const int64_t numel = layout.numel();
  if (layout.is_dense()) {
    fill(stream, numel, value, data);
  } else if (layout.is_in_packs(data)) {
    launch(fill_strided_kernel<T, kSize>, StridedTiles::policy(numel / kSize), stream, data, layout,
           value);
  } else {
    launch(fill_strided_kernel<T, 1>, StridedTiles::policy(numel), stream, data, layout, value);
  }
}

}  // namespace

void launch_fill(const FillArgs& args, StreamHandle stream) {
  TORCH_EXT_DISPATCH_WORD(
      args.dtype, T,
      fill_layout(static_cast<T*>(args.data), args.layout, args.value.as<T>(), stream));
}

}  // namespace torch_ext::ops
