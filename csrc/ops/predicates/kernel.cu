#include "ops/predicates/kernel.h"

#include <algorithm>

#include "core/warp.h"
#include "torch_ext/algorithm/all_true.h"
#include "torch_ext/kernel/bisect.h"

namespace torch_ext::ops {
namespace {

using detail::ScanTiles;
using detail::Verdict;
using StridedTiles = Tiles<4>;

// Dense regions that travel as one kernel argument, each padded to whole tiles.
template <typename T>
struct SpanList {
  // As many as fit the 4 KiB that every GPU allows for arguments.
  static constexpr int kCapacity = 120;

  PackedSpan<const T> spans[kCapacity];
  int64_t starts[kCapacity + 1] = {};  // in packs
  int count = 0;

  void add(const T* data, int64_t numel) {
    spans[count] = {data, numel};
    starts[count + 1] =
        starts[count] + detail::round_up(detail::packs_to_scan(spans[count]), ScanTiles::kItems);
    ++count;
  }
};

template <typename Test>
__global__ void list_kernel(TORCH_EXT_GRID_CONSTANT const SpanList<typename Test::Element> list,
                            bool streaming, Verdict verdict) {
  bool passed = true;
  for (const int64_t tile : ScanTiles::of_warp(list.starts[list.count])) {
    const int which = upper_bound(list.starts, list.count, tile) - 1;
    passed &= detail::tile_passes<Test>(list.spans[which], tile - list.starts[which], streaming);
  }
  verdict.report(passed);
}

template <typename Test>
__global__ void strided_kernel(const typename Test::Element* data,
                               TORCH_EXT_GRID_CONSTANT const Layout layout, Verdict verdict) {
  bool passed = true;
  StridedTiles::for_each(layout.numel(), [&](int64_t i) {
    passed &= Test::fault(load_read_only(data + layout.offset(i))) == 0;
  });
  verdict.report(passed);
}

bool is_one_array(std::span<const Region> regions) {
  return regions.size() == 1 && regions[0].layout.is_dense();
}

// Scans the regions that have this dtype. Unless they are one array, the result starts true.
template <typename Test>
void scan(std::span<const Region> regions, DType dtype, bool* result, StreamHandle stream) {
  using T = typename Test::Element;
  const Verdict verdict{result, /*lone_block=*/false};
  if (std::ranges::find(regions, dtype, &Region::dtype) == regions.end()) return;
  if (is_one_array(regions)) {
    detail::all_of<Test>(stream, regions[0].layout.numel(), static_cast<const T*>(regions[0].data),
                         result);
    return;
  }

  SpanList<T> list;
  const auto flush = [&] {
    const int64_t packs = list.starts[list.count];
    launch(list_kernel<Test>, ScanTiles::policy(packs), stream, list,
           detail::scan_should_stream(packs), verdict);
    list.count = 0;
  };
  for (const Region& region : regions) {
    if (region.dtype != dtype) continue;
    const auto* data = static_cast<const T*>(region.data);
    if (region.layout.is_dense()) {
      list.add(data, region.layout.numel());
      if (list.count == SpanList<T>::kCapacity) flush();
    } else {
      launch(strided_kernel<Test>, StridedTiles::policy(region.layout.numel()), stream, data,
             region.layout, verdict);
    }
  }
  if (list.count > 0) flush();
}

}  // namespace

void launch_all_true(std::span<const Region> regions, bool* result, StreamHandle stream) {
  if (!is_one_array(regions)) detail::set_true(result, stream);
  scan<NonZero>(regions, DType::kUInt8, result, stream);
}

void launch_all_finite(std::span<const Region> regions, bool* result, StreamHandle stream) {
  if (!is_one_array(regions)) detail::set_true(result, stream);
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    TORCH_EXT_DISPATCH_FLOAT(dtype, T, scan<Finite<T>>(regions, dtype, result, stream));
  }
}

}  // namespace torch_ext::ops
