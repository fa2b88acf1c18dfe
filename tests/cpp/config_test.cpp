// The pure configs, for three described GPUs.
#include <cuda_occupancy.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <tuple>

#include "checks.h"
#include "torch_ext/launch/known_devices.h"
#include "torch_ext/launch/residency.h"

namespace torch_ext {
namespace {

constexpr DeviceLimits kDevices[] = {kT4, kA100, kH100};

using Sizes = std::pair<int64_t, int>;
Sizes sizes(const LaunchConfig& config) { return {config.grid, config.block}; }

TEST(Config, EveryRowOfTheWorkedValues) {
  const char* path = std::getenv("TORCH_EXT_LAUNCH_CONFIGS");  // NOLINT(concurrency-mt-unsafe)
  if (path == nullptr) GTEST_SKIP() << "TORCH_EXT_LAUNCH_CONFIGS does not name a table";
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  ASSERT_EQ(line, "policy,sm_count,numel,vec_size,block,grid");
  int rows = 0;
  for (; std::getline(file, line); ++rows) {
    std::replace(line.begin(), line.end(), ',', ' ');
    std::string policy;
    DeviceLimits device = kH100;
    int64_t numel = 0;
    int vec_size = 0;
    Sizes expected;
    ASSERT_TRUE(std::istringstream(line) >> policy >> device.sm_count >> numel >> vec_size >>
                expected.second >> expected.first);
    EXPECT_EQ(sizes(policy == "simple" ? simple_config(device, numel)
                                       : vectorized_config(device, numel, vec_size)),
              expected)
        << line;
  }
  EXPECT_GT(rows, 0);
}

TEST(Config, VectorizedGrowsItsBlockWithTheWork) {
  EXPECT_EQ(sizes(vectorized_config(kH100, 0, 4)), Sizes(0, 64));
  EXPECT_EQ(sizes(vectorized_config(kH100, 1000, 4)), Sizes(4, 64));
  EXPECT_EQ(sizes(vectorized_config(kH100, 30000, 1)), Sizes(235, 128));
  EXPECT_EQ(sizes(vectorized_config(kH100, 140000, 1)), Sizes(274, 512));
  EXPECT_EQ(sizes(vectorized_config(kH100, int64_t{1} << 40, 1)), Sizes(1 << 30, 1024));
  EXPECT_EQ(sizes(vectorized_config(kH100, 1 << 20, 1, {128})), Sizes(8192, 128));
  EXPECT_EQ(sizes(vectorized_config(kH100, 1 << 20, 1, {}, {64, 1024})), Sizes(1024, 1024));
}

TEST(Config, ImpossibleSizesAreErrors) {
  EXPECT_ERROR(vectorized_config(kH100, 8, 0), "vec_size must be at least 1, got 0");
  EXPECT_ERROR(vectorized_config(kH100, -1000, 1), "numel must be at least 0, got -1000");
  EXPECT_ERROR(vectorized_config(kH100, INT64_MAX, 1), "blocks must be at most 2147483647");
  EXPECT_ERROR(vectorized_config(DeviceLimits{}, 8, 1), "SM count");
  EXPECT_ERROR(simple_config(kH100, -1000), "numel");
  EXPECT_ERROR(simple_config(kH100, INT64_MAX), "blocks must be at most 2147483647");
  EXPECT_ERROR(occupancy_config(kH100, -1000), "numel");
  EXPECT_ERROR(threads_for_dimension(kH100, -1), "size");
  EXPECT_ERROR(blocks_for_dimension<'z'>(kH100, 5, 0), "limit");
}

TEST(Config, ByDimension) {
  EXPECT_EQ(threads_for_dimension(kH100, 0), 1);
  EXPECT_EQ(threads_for_dimension(kH100, 33), 32);
  EXPECT_EQ(threads_for_dimension(kH100, (int64_t{1} << 32) + 5), 1024);
  EXPECT_EQ(threads_for_dimension(kH100, 100, 1000), 64);
  EXPECT_EQ(threads_for_dimension(kH100, 1000, 768), 512);
  EXPECT_EQ(blocks_for_dimension<'x'>(kH100, 0), 0);
  EXPECT_EQ(blocks_for_dimension<'x'>(kH100, int64_t{1} << 31), INT32_MAX);
  EXPECT_EQ(blocks_for_dimension<'y'>(kH100, 100000, 200000), 65535);
  EXPECT_EQ(blocks_for_dimension<'z'>(kH100, 100000, 7), 7);
}

TEST(Config, SpareSharedMemoryAllowsForWhatTheDriverReserves) {
  EXPECT_EQ(spare_shared_bytes(kH100, {}, 256, 8), 28160);
  EXPECT_EQ(spare_shared_bytes(kH100, {1024, 32, 8192}, 256, 8), 19968);
  EXPECT_EQ(resident_blocks(kH100, {}, 256, 29184), 7);
  EXPECT_EQ(spare_shared_bytes(kH100, {}, 256, 1), 232448);
  EXPECT_ERROR(spare_shared_bytes(kH100, {}, 256, 9), "blocks per SM must be at most 8");
}

TEST(Config, EachOfBlockGridAndSharedMemoryIsPinnedOrChosen) {
  const KernelLimits kernel{1024, 40, 0};  // 48 warps fit
  for (int pins = 0; pins < 8; ++pins) {
    OccupancyRequest request;
    if ((pins & 1) != 0) request.block = 128;
    if ((pins & 2) != 0) request.grid = 5;
    if ((pins & 4) != 0) request.shared_bytes = 60000;  // 3 blocks fit
    const int block = request.block.value_or(768);
    const int per_sm = !request.block ? 2 : request.shared_bytes ? 3 : 12;
    const LaunchConfig config = occupancy_config(kH100, INT64_MAX, kernel, request);
    EXPECT_EQ(sizes(config), Sizes(request.grid.value_or(per_sm * 132), block)) << pins;
    EXPECT_EQ(config.shared_bytes, request.shared_bytes.value_or(0)) << pins;
  }
}

TEST(Config, OccupancyClaimsSharedMemoryOnRequest) {
  OccupancyRequest request;
  request.claim_spare_shared = true;
  request.largest_block = 256;
  const LaunchConfig config = occupancy_config(kH100, 1000, {}, request);
  EXPECT_EQ(std::tuple(config.grid, config.block, config.shared_bytes), std::tuple(4, 256, 28160));
}

TEST(Config, OccupancyErrorsGiveTheLimit) {
  EXPECT_ERROR(occupancy_config(kH100, 1, {}, {.block = 4096}), "at most 1024, got 4096");
  EXPECT_ERROR(occupancy_config(kH100, 1, {1024, 128, 0}, {.block = 1024}),
               "at most 512, got 1024");
  DeviceLimits cramped = kT4;
  cramped.max_threads_per_sm = 512;
  EXPECT_ERROR(occupancy_config(cramped, 1, {}, {.block = 1024}), "an SM, which has 512 threads");
  EXPECT_ERROR(occupancy_config(kT4, 1, {}, {.shared_bytes = 70000}), "at most 65536, got 70000");
  EXPECT_EQ(occupancy_config(kT4, 0, {}, {.grid = 7}).grid, 0);
  EXPECT_ERROR(occupancy_config(kT4, 1, {}, {.grid = 0}), "blocks must be at least 1");
  EXPECT_ERROR(occupancy_config(kT4, 1, {}, {.block = 512, .largest_block = 64}), "largest block");
}

int nvidia_resident_blocks(const DeviceLimits& device, const KernelLimits& kernel, int block,
                           int64_t shared_bytes) {
  cudaOccDeviceProp properties;
  properties.computeMajor = device.compute_major;
  properties.computeMinor = device.compute_minor;
  properties.maxThreadsPerBlock = device.max_threads_per_block;
  properties.maxThreadsPerMultiprocessor = device.max_threads_per_sm;
  properties.regsPerBlock = properties.regsPerMultiprocessor = device.registers_per_sm;
  properties.warpSize = device.warp_size;
  properties.sharedMemPerBlock = device.shared_per_block;
  properties.sharedMemPerMultiprocessor = device.shared_per_sm;
  properties.sharedMemPerBlockOptin = device.shared_per_block_opt_in;
  properties.reservedSharedMemPerBlock = device.shared_reserved_per_block;
  properties.numSms = device.sm_count;
  cudaOccFuncAttributes attributes;
  attributes.maxThreadsPerBlock = kernel.max_threads_per_block;
  attributes.numRegs = kernel.registers_per_thread;
  attributes.sharedSizeBytes = kernel.static_shared;
  attributes.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
  attributes.maxDynamicSharedSizeBytes = device.shared_per_block_opt_in - kernel.static_shared;
  const cudaOccDeviceState state;
  cudaOccResult result{};
  EXPECT_EQ(cudaOccMaxActiveBlocksPerMultiprocessor(&result, &properties, &attributes, &state,
                                                    block, shared_bytes),
            CUDA_OCC_SUCCESS);
  return result.activeBlocksPerMultiprocessor;
}

class Property : public testing::Test {
 protected:
  // Evenly spread over orders of magnitude.
  int64_t any_below(int bits) {
    return static_cast<int64_t>(random_() >> (64 - bits) >> (random_() % bits));
  }
  int between(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }
  KernelLimits any_kernel() { return {32 * between(1, 32), between(16, 255), any_below(15)}; }

 private:
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): repeatable
};

TEST_F(Property, ResidencyAgreesWithNvidiasCalculator) {
  for (int trial = 0; trial < 30000; ++trial) {
    const DeviceLimits& device = kDevices[trial % 3];
    const KernelLimits kernel = any_kernel();
    const int block = between(1, kernel.max_threads_per_block);
    const int64_t shared = any_below(18);
    const int blocks = resident_blocks(device, kernel, block, shared);
    ASSERT_EQ(blocks, nvidia_resident_blocks(device, kernel, block, shared)) << trial;
    if (blocks == 0) continue;
    const int64_t spare = spare_shared_bytes(device, kernel, block, blocks);
    ASSERT_EQ(nvidia_resident_blocks(device, kernel, block, spare), blocks) << trial;
    ASSERT_LT(nvidia_resident_blocks(device, kernel, block, spare + 1), blocks) << trial;
  }
}

TEST_F(Property, EachConfigCoversItsWorkWithinTheLimits) {
  for (int trial = 0; trial < 30000; ++trial) {
    const DeviceLimits& device = kDevices[trial % 3];
    const KernelLimits kernel = any_kernel();
    const int64_t numel = any_below(35);
    const int vec_size = between(1, 16);
    for (const auto& [config, per_thread] :
         {std::pair(simple_config(device, numel, kernel), 1),
          std::pair(vectorized_config(device, numel, vec_size, kernel), vec_size)}) {
      ASSERT_GE(config.grid * config.block * per_thread, numel) << trial;
      ASSERT_LT((config.grid - 1) * config.block * per_thread, numel) << trial;
      ASSERT_GT(nvidia_resident_blocks(device, kernel, config.block, 0), 0) << trial;
      ASSERT_LE(config.grid, device.max_grid[0]) << trial;
    }
    const LaunchConfig config = occupancy_config(device, numel, kernel);
    const int per_sm = nvidia_resident_blocks(device, kernel, config.block, 0);
    ASSERT_EQ(config.grid,
              std::min(int64_t{per_sm} * device.sm_count, ceil_div(numel, config.block)));
    const int other = 32 * between(1, kernel.max_threads_per_block / 32);
    ASSERT_GE(per_sm * config.block, nvidia_resident_blocks(device, kernel, other, 0) * other);
  }
}

}  // namespace
}  // namespace torch_ext
