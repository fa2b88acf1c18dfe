// The structs of engine_examples.h on both engines, beside plain loops, and how spans are sized.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>
#include <random>
#include <tuple>
#include <vector>

#include "core/scan.h"
#include "engine/cpu.h"
#include "engine/gpu.h"
#include "engine_examples.h"
#include "torch_ext/launch/known_devices.h"

namespace torch_ext::ops {

void cpu::share_out(int64_t count, int64_t /*grain*/, Stretch stretch, const void* body) {
  stretch(body, 0, count);
}

namespace {

// For a GPU it is pinned, so that both sides can read it. It starts as NaN.
class Memory final : public Workspace {
 public:
  explicit Memory(bool for_gpu) : for_gpu_(for_gpu) {}

  template <typename T>
  T* copy_of(const std::vector<T>& values) {
    T* copy = take<T>(static_cast<int64_t>(values.size()));
    std::ranges::copy(values, copy);
    return copy;
  }

 private:
  void* allocate(int64_t bytes) override {
    void* memory = nullptr;
    if (for_gpu_) {
      TORCH_EXT_CUDA_CHECK(cudaMallocHost(&memory, bytes));
      taken_.emplace_back(memory, cudaFreeHost);
    } else {
      memory = taken_.emplace_back(std::aligned_alloc(kAlignment, bytes), std::free).get();
    }
    return std::memset(memory, 0xFF, bytes);
  }

  bool for_gpu_;
  std::vector<std::shared_ptr<void>> taken_;
};

struct Problem {
  static constexpr int kSources = 50;

  // NOLINTNEXTLINE(bugprone-random-generator-seed): the tests repeat
  Problem(bool on_gpu, int heads, int head_width) : on_gpu(on_gpu), memory(on_gpu) {
    // Rows that are empty, that share a run, and that reach over spans and over bundles of them.
    for (const int length : {3, 0, 1, 1, 70, 0, 0, 9, 700, head_width < 9 ? 300'000 : 9000, 2}) {
      indptr.push_back(indptr.back() + length);
    }
    ids.resize(indptr.back());
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::shuffle(ids, random);
    for (size_t i = 0; i < ids.size(); ++i)
      sources.push_back(static_cast<int>(random() % kSources));
    const Offsets offsets{{memory.copy_of(indptr)}, rows(), indptr.back()};
    pass = {{offsets, {memory.copy_of(sources)}, kSources, {memory.copy_of(ids)}},
            int64_t{heads} * head_width,
            heads,
            head_width};
  }

  [[nodiscard]] int64_t rows() const { return static_cast<int64_t>(indptr.size()) - 1; }

  const float* floats(int64_t count) {
    std::vector<float> values(count);
    std::ranges::generate(values,
                          [&] { return std::uniform_real_distribution(-1.0F, 1.0F)(random); });
    return memory.copy_of(values);
  }

  template <typename Message, typename Reducer>
  const float* reduce(const Message& message, const Reducer& reducer) {
    auto* out = memory.take<float>(rows() * pass.width);
    if (on_gpu) {
      GpuEngine{memory, nullptr}.reduce(pass, message, reducer, out);
      synchronize(nullptr);
    } else {
      cpu::Engine{memory}.reduce(pass, message, reducer, out);
    }
    return out;
  }

  bool on_gpu;
  Memory memory;
  std::mt19937 random;
  std::vector<int> indptr{0};
  std::vector<int> sources;
  std::vector<int> ids;
  Pass pass{};
};

constexpr std::pair<int, int> kShapes[] = {{1, 1},  {3, 7},   {4, 8}, {4, 32},
                                           {3, 12}, {2, 300}, {1, 45}};

class Engines : public testing::TestWithParam<bool> {};

TEST_P(Engines, EdgeFeatures) {
  for (const auto [heads, head_width] : kShapes) {
    Problem p(GetParam(), heads, head_width);
    const int64_t width = p.pass.width;
    const ReluOfSum<float> message{p.floats(p.kSources * width), p.floats(p.indptr.back() * width)};
    const float* out = p.reduce(message, Sum<float>{});
    for (int64_t cell = 0; cell < p.rows() * width; ++cell) {
      const int64_t f = cell % width;
      double sum = 0;
      for (int e = p.indptr[cell / width]; e < p.indptr[cell / width + 1]; ++e) {
        sum += std::max(message.x[p.sources[e] * width + f] + message.edge[p.ids[e] * width + f],
                        0.0F);
      }
      ASSERT_NEAR(out[cell], sum, 1e-4 * sum) << heads << " by " << head_width << " at " << cell;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Engines, testing::Values(false));
INSTANTIATE_TEST_SUITE_P(Gpu, Engines, testing::Values(true));

// As a reduce kernel with float weights, whose launch bounds ask for this many blocks.
KernelLimits kernel_bounded_to(int blocks) {
  return {kWalkBlock, 65536 / (blocks * kWalkBlock) / 8 * 8, 4096};
}

TEST(Staging, SpansAreAsLongAsTheDeviceHasRoomFor) {
  DeviceLimits sm_86 = kA100;
  sm_86.shared_per_sm = 100 << 10;
  const std::tuple<DeviceLimits, int, int, int> cases[] = {
      {kH100, 4, 2048, 4}, {kH100, 6, 2048, 6}, {kH100, 8, 2048, 7}, {kA100, 5, 2048, 5},
      {kA100, 6, 1792, 6}, {sm_86, 3, 2048, 3}, {sm_86, 4, 1536, 4}, {sm_86, 5, 768, 5},
      {sm_86, 6, 768, 5},  {kT4, 3, 1024, 3},   {kT4, 4, 512, 4},    {kT4, 6, 512, 4}};
  for (const auto& [device, bound, length, blocks] : cases) {
    SCOPED_TRACE(testing::Message() << device.shared_per_sm << " bytes, " << bound << " blocks");
    const KernelLimits kernel = kernel_bounded_to(bound);
    EXPECT_EQ(longest_span(device, kernel), length);
    EXPECT_EQ(resident_blocks(device, kernel, kWalkBlock, staging_bytes_per_block(length)), blocks);
  }
}

TEST(Staging, MarksHaveWholeTiles) {
  EXPECT_EQ(Staging::bytes_for(1), 2048 + 512);
  EXPECT_EQ(Staging::bytes_for(256), 2048 + 512);
  EXPECT_EQ(Staging::bytes_for(257), 2048 + 1024);
}

TEST(GpuScan, CarriesTheSumFromPieceToPiece) {
  for (const int count : {0, 1, 2, 9, 10, 11, 19, 20, 1000}) {
    Memory memory(true);
    std::vector<int> values(count + 1, 3);
    int* scanned = memory.copy_of(values);
    inclusive_scan(scanned, count, memory, nullptr, /*piece=*/10);
    synchronize(nullptr);
    std::partial_sum(values.begin(), values.end() - 1, values.begin());
    EXPECT_EQ(std::vector(scanned, scanned + count + 1), values);
  }
}

}  // namespace
}  // namespace torch_ext::ops
