#include "ops/predicates/kernel.h"

#include "ops/common/tiles.h"
#include "torch_ext/kernel/access.h"
#include "torch_ext/kernel/bisect.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext::ops {
namespace {

constexpr int kPacksPerLane = 2;
using DenseTiles = Tiles<kPacksPerLane>;
using StridedTiles = Tiles<4>;

// The result starts true, and any block may clear it. A lone first block does both itself, which
// saves a small call its memset.
struct Verdict {
  bool* result;
  bool lone_block;

  __device__ void report(bool passed) const {
    const bool all_passed = __syncthreads_and(passed) != 0;
    if (threadIdx.x == 0 && (lone_block || !all_passed)) *result = all_passed;
  }
};

// Dense regions that travel as one kernel argument, each padded to whole tiles.
template <typename T, int Capacity>
struct SpanList {
  PackedSpan<const T> spans[Capacity];
  int64_t starts[Capacity + 1] = {};  // in packs
  int count = 0;

  void add(const Region& region) {
    spans[count] = {static_cast<const T*>(region.data), region.layout.numel()};
    const int64_t tiles =
        ceil_div(greater<int64_t>(spans[count].pack_count(), 1), DenseTiles::kItems);
    starts[count + 1] = starts[count] + tiles * DenseTiles::kItems;
    ++count;
  }
};

// As many as fit the 4 KiB that every GPU allows for arguments.
constexpr int kManySpans = 120;

template <typename Test, typename T, int Capacity>
__global__ void dense_kernel(TORCH_EXT_GRID_CONSTANT const SpanList<T, Capacity> list,
                             bool streaming, Verdict verdict) {
  decltype(Test::fault(Pack<T>{})) faults = 0;
  for (const int64_t tile : DenseTiles::of_warp(list.starts[list.count])) {
    const int which = Capacity == 1 ? 0 : partition_point(0, list.count - 1, [&](int i) {
      return list.starts[i + 1] <= tile;
    });
    const PackedSpan<const T>& span = list.spans[which];
    const int64_t first = tile - list.starts[which] + lane_id();
    if (first < span.loose_count()) faults |= Test::fault(*span.loose(first));
    if (first >= span.pack_count()) continue;

    Pack<T> packs[kPacksPerLane];
    TORCH_EXT_UNROLL
    for (int64_t i = 0; i < kPacksPerLane; ++i) {
      const auto* pack = reinterpret_cast<const Pack<T>*>(
          span.pack(lesser(first + i * kLanes, span.pack_count() - 1)));
      packs[i] = streaming ? load_streaming(pack) : load_read_only(pack);
    }
    TORCH_EXT_UNROLL
    for (const Pack<T>& pack : packs) faults |= Test::fault(pack);
  }
  verdict.report(faults == 0);
}

template <typename Test, typename T>
__global__ void strided_kernel(const T* data, TORCH_EXT_GRID_CONSTANT const Layout layout,
                               Verdict verdict) {
  decltype(+Test::fault(T{})) faults = 0;
  StridedTiles::for_each(layout.numel(), [&](int64_t i) {
    faults |= Test::fault(load_read_only(data + layout.offset(i)));
  });
  verdict.report(faults == 0);
}

template <typename Test>
class Scan {
 public:
  Scan(bool* result, StreamHandle stream) : result_(result), stream_(stream) {}

  // Scans the regions that have this dtype.
  template <typename T>
  void add(std::span<const Region> regions, DType dtype) {
    if (regions.size() == 1) {
      add<T, 1>(regions, dtype);
    } else {
      add<T, kManySpans>(regions, dtype);
    }
  }

  // For a result that no kernel wrote.
  void finish() {
    if (!started_) set_true();
  }

 private:
  template <typename T, int Capacity>
  void add(std::span<const Region> regions, DType dtype) {
    SpanList<T, Capacity> list;
    for (const Region& region : regions) {
      if (region.dtype != dtype) continue;
      if (region.layout.is_dense()) {
        list.add(region);
        if (list.count == Capacity) flush(list);
      } else {
        run(strided_kernel<Test, T>, StridedTiles::policy(region.layout.numel()),
            static_cast<const T*>(region.data), region.layout);
      }
    }
    if (list.count > 0) flush(list);
  }

  template <typename T, int Capacity>
  void flush(SpanList<T, Capacity>& list) {
    const int64_t packs = list.starts[list.count];
    // Streaming loads spare the cache's dirty lines a write-back, but have 4% less bandwidth.
    const bool streaming = packs * int64_t{kPackBytes} <= 8 * device_limits().l2_bytes;
    run(dense_kernel<Test, T, Capacity>, DenseTiles::policy(packs), list, streaming);
    list.count = 0;
  }

  template <typename Function, typename... Arguments>
  void run(Function* kernel, Vectorized policy, const Arguments&... arguments) {
    const LaunchConfig config = policy.block_range(512, 512).plan(kernel);
    const bool lone_block = !started_ && config.grid == 1;
    if (!started_ && !lone_block) set_true();
    started_ = true;
    launch(kernel, config, stream_, arguments..., Verdict{result_, lone_block});
  }

  void set_true() { TORCH_EXT_CUDA_CHECK(cudaMemsetAsync(result_, 1, sizeof(bool), stream_)); }

  bool* result_;
  StreamHandle stream_;
  bool started_ = false;
};

}  // namespace

void launch_all_true(std::span<const Region> regions, bool* result, StreamHandle stream) {
  Scan<NonZero> scan(result, stream);
  scan.add<uint8_t>(regions, DType::kUInt8);
  scan.finish();
}

void launch_all_finite(std::span<const Region> regions, bool* result, StreamHandle stream) {
  Scan<Finite> scan(result, stream);
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    TORCH_EXT_DISPATCH_FLOAT(dtype, T, scan.add<T>(regions, dtype));
  }
  scan.finish();
}

}  // namespace torch_ext::ops
