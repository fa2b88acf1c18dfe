// Errors, caches, streams and launch(), against a fake runtime. Runs under ThreadSanitizer.
#include <gtest/gtest.h>

#include <latch>
#include <thread>
#include <vector>

#include "checks.h"
#include "fake_runtime.h"
#include "torch_ext/launch/ffi.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext {
namespace {

void kernel(int64_t /*count*/, float /*scale*/) {}

// Each test has a device of its own, and so finds the caches cold.
class Runtime : public testing::Test {
 protected:
  void SetUp() override {
    static int devices = 0;
    fake::device = devices++;
    fake::on_launch = [this](const fake::Launch& launch) { launches.push_back(launch); };
  }

  std::vector<fake::Launch> launches;
};

TEST_F(Runtime, AnErrorSaysWhatFailedAndWhere) {
  const cudaError_t code = cudaErrorInvalidDevice;
  const cudaError_t status = code;
  const cudaError_t error = code;
  EXPECT_THROW(TORCH_EXT_CUDA_CHECK(status), CudaError);
  EXPECT_THROW(TORCH_EXT_CUDA_CHECK(error), CudaError);
  const int line = __LINE__ + 2;
  try {
    TORCH_EXT_CUDA_CHECK(code);
    FAIL() << "no exception";
  } catch (const CudaError& thrown) {
    EXPECT_EQ(thrown.what(), std::string("code failed at ") + __FILE__ + ":" +
                                 std::to_string(line) +
                                 " with cudaErrorInvalidDevice: invalid device ordinal");
    EXPECT_EQ(thrown.code(), code);
    EXPECT_EQ(thrown.line(), line);
    EXPECT_STREQ(thrown.file(), __FILE__);
    EXPECT_STREQ(thrown.expression(), "code");
  }
}

TEST_F(Runtime, TheCheckEvaluatesOnce) {
  int calls = 0;
  TORCH_EXT_CUDA_CHECK(++calls, cudaSuccess);
  EXPECT_EQ(calls, 1);
}

TEST_F(Runtime, AnyExceptionBecomesAMessage) {
  EXPECT_EQ(catch_message([] {}), nullptr);
  free_message(nullptr);
  const char* known = catch_message([] { throw std::runtime_error("went wrong"); });
  const char* unknown = catch_message([] { throw 7; });
  EXPECT_STREQ(known, "went wrong");
  EXPECT_STREQ(unknown, "an exception of unknown type");
  free_message(known);
  free_message(unknown);
}

TEST_F(Runtime, AFailedQueryIsNotCached) {
  fake::queries_to_fail = 1;
  EXPECT_THROW(device_limits(), CudaError);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  EXPECT_EQ(device_limits().sm_count, 132 - fake::device);
  fake::queries_to_fail = 1;
  EXPECT_THROW(kernel_limits(kernel), CudaError);
  EXPECT_EQ(kernel_limits(kernel).max_threads_per_block, 1024);
}

TEST_F(Runtime, ASecondPlanAsksTheRuntimeNothing) {
  const auto plan = [](int64_t numel) {
    return ByOccupancy(numel).claim_spare_shared().plan(kernel).grid +
           Vectorized(numel).resident().plan(kernel).grid;
  };
  plan(1 << 24);
  const int queries = fake::queries;
  EXPECT_EQ(plan(1 << 25), (2 + 4) * (132 - fake::device));
  EXPECT_EQ(fake::queries, queries);
}

TEST_F(Runtime, RequestsDoNotShareACacheEntry) {
  EXPECT_EQ(ByOccupancy(1).plan(kernel).block, 1024);
  EXPECT_EQ(ByOccupancy(1).largest_block(300).plan(kernel).block, 256);
  EXPECT_EQ(ByOccupancy(1).block(256).plan(kernel).shared_bytes, 0);
  EXPECT_EQ(ByOccupancy(1).block(256).claim_spare_shared().plan(kernel).shared_bytes, 28160);
  EXPECT_EQ(ByOccupancy(1).block(256).shared_bytes(8).grid(9).plan(kernel).grid, 9);
  EXPECT_ERROR(ByOccupancy(1).block(4096).plan(kernel), "at most 1024, got 4096");
}

TEST_F(Runtime, ManyThreadsFillTheCachesAtOnce) {
  constexpr int kThreads = 16;
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&start] {
      start.arrive_and_wait();
      for (int round = 0; round < 2000; ++round) {
        fake::device = 64 + round % 50;
        const auto policy = ByOccupancy(INT64_MAX).block(256).shared_bytes(60000 + round % 7);
        ASSERT_EQ(policy.plan(kernel).grid, 3 * (132 - fake::device));
        launch(kernel, policy, 1, 2);
      }
    });
  }
}

TEST_F(Runtime, ArgumentsConvertToTheParameterTypes) {
  std::pair<int64_t, float> received;
  fake::on_launch = [&](const fake::Launch& launch) {
    received = {*static_cast<int64_t*>(launch.arguments[0]),
                *static_cast<float*>(launch.arguments[1])};
  };
  launch(kernel, Simple(1), nullptr, -3, 0.5);
  EXPECT_EQ(received, std::pair(int64_t{-3}, 0.5F));
}

TEST_F(Runtime, OnlyTheBlockingFormWaits) {
  const Stream stream;
  const int syncs = fake::syncs;
  launch(kernel, Vectorized(1000, 4), stream, 1, 2);
  launch(kernel, ByOccupancy(1000).on(stream), 1, 2);
  EXPECT_EQ(fake::syncs, syncs);
  launch_and_wait(kernel, Simple(1000), 1, 2);
  EXPECT_EQ(fake::syncs, syncs + 1);
  ASSERT_EQ(launches.size(), 3U);
  EXPECT_EQ(launches[0].stream, stream);
  EXPECT_EQ(launches[1].stream, stream);
  EXPECT_EQ(launches[2].stream, nullptr);
  launch_and_wait(kernel, ByOccupancy(1000).on(stream), 1, 2);
  EXPECT_EQ(launches.back().stream, stream);
}

TEST_F(Runtime, NothingIsLaunchedForNoWorkOrPastALimit) {
  launch(kernel, Vectorized(0), nullptr, 1, 2);
  launch(kernel, LaunchConfig3D{{5, 0, 1}}, nullptr, 1, 2);
  EXPECT_ERROR(launch(kernel, LaunchConfig{1, 4096}, nullptr, 1, 2), "at most 1024");
  EXPECT_ERROR(launch(kernel, LaunchConfig{(int64_t{1} << 32) + 1, 64}, nullptr, 1, 2),
               "at most 2147483647");
  EXPECT_ERROR(launch(kernel, LaunchConfig{1, 64, 300000}, nullptr, 1, 2), "at most 232448");
  EXPECT_ERROR(launch(kernel, LaunchConfig3D{{1, 70000, 1}}, nullptr, 1, 2), "at most 65535");
  EXPECT_ERROR(launch(kernel, LaunchConfig3D{{1, 1, 1}, {64, 32, 1}}, nullptr, 1, 2), "got 2048");
  EXPECT_ERROR(launch(kernel, LaunchConfig3D{{1, 1, 1}, {-8, -8, 1}}, nullptr, 1, 2), "got -8");
  EXPECT_ERROR(launch(kernel, LaunchConfig3D{{1, 1, 1}, {1, 1, 128}}, nullptr, 1, 2), "at most 64");
  const Stream stream;
  EXPECT_ERROR(launch(kernel, ByOccupancy(1).on(stream), nullptr, 1, 2), "names one stream");
  EXPECT_TRUE(launches.empty());
}

TEST_F(Runtime, LargeSharedMemoryOptsInOnce) {
  const int opt_ins = fake::opt_ins;
  launch(kernel, LaunchConfig{1, 64, 48 << 10}, nullptr, 1, 2);
  EXPECT_EQ(fake::opt_ins, opt_ins);
  launch(kernel, LaunchConfig{1, 64, 64 << 10}, nullptr, 1, 2);
  launch(kernel, LaunchConfig{1, 64, 99 << 10}, nullptr, 1, 2);
  EXPECT_EQ(fake::opt_ins, opt_ins + 1);
  EXPECT_EQ(launches.back().shared_bytes, 99U << 10);
}

TEST_F(Runtime, AStreamHasOneOwner) {
  static_assert(!std::is_copy_constructible_v<Stream> && !std::is_copy_assignable_v<Stream>);
  {
    Stream first;
    const StreamHandle handle = first;
    Stream second(std::move(first));
    Stream third;
    third = std::move(second);
    EXPECT_EQ(handle, third);
    EXPECT_EQ(fake::live_streams, 1);
  }
  EXPECT_EQ(fake::live_streams, 0);
}

}  // namespace
}  // namespace torch_ext
