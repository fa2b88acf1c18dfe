// Real launches. Everything here is also compiled for ROCm.
#include <gtest/gtest.h>

#include <vector>

#include "torch_ext/algorithm/all_true.h"
#include "torch_ext/algorithm/elementwise.h"
#include "torch_ext/kernel/bisect.h"
#include "torch_ext/kernel/csr.h"
#include "torch_ext/kernel/expect.h"
#include "torch_ext/launch/ffi.h"

#ifdef TORCH_EXT_HIP
#define RUNTIME(name) hip##name
#else
#define RUNTIME(name) cuda##name
#endif

namespace torch_ext {
namespace {

template <typename T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T>& values) : size_(values.size()) {
    TORCH_EXT_CUDA_CHECK(RUNTIME(Malloc)(&data_, size_ * sizeof(T)));
    TORCH_EXT_CUDA_CHECK(
        RUNTIME(Memcpy)(data_, values.data(), size_ * sizeof(T), RUNTIME(MemcpyHostToDevice)));
    TORCH_EXT_CUDA_CHECK(RUNTIME(DeviceSynchronize)());
  }
  DeviceArray(size_t size, T value) : DeviceArray(std::vector<T>(size, value)) {}
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() { EXPECT_EQ(RUNTIME(Free)(data_), cudaSuccess); }

  [[nodiscard]] T* data() const { return data_; }

  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_);
    TORCH_EXT_CUDA_CHECK(RUNTIME(DeviceSynchronize)());
    TORCH_EXT_CUDA_CHECK(
        RUNTIME(Memcpy)(values.data(), data_, size_ * sizeof(T), cudaMemcpyDeviceToHost));
    return values;
  }

 private:
  T* data_ = nullptr;
  size_t size_;
};

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    int count = 0;
    if (RUNTIME(GetDeviceCount)(&count) != cudaSuccess || count == 0) GTEST_SKIP() << "no GPU";
  }
};

__global__ void add_kernel(int* data, int64_t count, int amount) {
  for (const int64_t i : grid_stride(count)) data[i] += amount;
}

TEST_F(Gpu, EveryPolicyReachesEachElementOnce) {
  const Stream stream;
  for (const int64_t count : {0, 1, 1000, 3000001}) {
    const DeviceArray<int> array(count + 1, 0);
    launch(add_kernel, Simple(count), stream, array.data(), count, 1);
    launch(add_kernel, Vectorized(count, 4).resident(), stream, array.data(), count, 1);
    for (int pins = 0; pins < 8; ++pins) {
      ByOccupancy policy(count);
      if ((pins & 1) != 0) policy.block(96);
      if ((pins & 2) != 0) policy.grid(7);
      if ((pins & 4) != 0) policy.shared_bytes(50000);
      launch(add_kernel, policy.on(stream), array.data(), count, 1);
    }
    synchronize(stream);
    launch_and_wait(add_kernel, Vectorized(count), array.data(), count, 1);
    std::vector<int> expected(count, 11);
    expected.push_back(0);
    EXPECT_TRUE(array.read() == expected) << count;
  }
}

__global__ void count_threads_kernel(int* count) { atomicAdd(count, 1); }

TEST_F(Gpu, ALaunchInThreeDimensions) {
  const DeviceArray<int> count(1, 0);
  const DeviceLimits& device = device_limits();
  launch_and_wait(count_threads_kernel,
                  LaunchConfig3D{{2, blocks_for_dimension<'y'>(device, 100000, 9), 3},
                                 {threads_for_dimension(device, 33), 2, 4}},
                  count.data());
  EXPECT_EQ(count.read()[0], 2 * 9 * 3 * 32 * 2 * 4);
}

__global__ void slow_store_kernel(int* out, int value) {
  for (const auto start = clock64(); clock64() - start < 200000000;) {
  }
  *out = value;
}

TEST_F(Gpu, ALaunchReturnsAtOnceAndReadScalarWaitsForIt) {
  const Stream stream;
  const DeviceArray<int> value(1, 0);
  launch(slow_store_kernel, LaunchConfig{1, 1}, stream, value.data(), 42);
  EXPECT_EQ(RUNTIME(StreamQuery)(stream), RUNTIME(ErrorNotReady));
  EXPECT_EQ(read_scalar(value.data(), stream), 42);
}

__global__ void last_shared_byte_kernel(int* out, int bytes) {
  extern __shared__ char dynamic[];
  if (threadIdx.x == 1) dynamic[bytes - 1] = 9;
  __syncthreads();
  if (threadIdx.x == 0) *out = dynamic[bytes - 1];
}

TEST_F(Gpu, SixtyFourKibOfSharedMemory) {
  const DeviceArray<int> out(1, 0);
  launch_and_wait(last_shared_byte_kernel, LaunchConfig{1, 64, 64 << 10}, out.data(), 64 << 10);
  EXPECT_EQ(out.read()[0], 9);
}

// Each block waits a while for all the others to start, and counts itself if they did.
template <int StaticBytes>
__global__ void meet_kernel(int* started, int* met) {
  if constexpr (StaticBytes > 0) {
    __shared__ volatile char padding[StaticBytes];
    padding[threadIdx.x] = 0;
    if (padding[threadIdx.x] != 0) return;
  }
  if (threadIdx.x == 0) {
    const auto all = static_cast<int>(gridDim.x);
    atomicAdd(started, 1);
    const auto start = clock64();
    while (atomicAdd(started, 0) < all && clock64() - start < 50000000) {
    }
    if (clock64() - start < 50000000) atomicAdd(met, 1);
  }
  __syncthreads();
}

TEST_F(Gpu, SpareSharedMemoryKeepsTheResidencyAndOneByteMoreDoesNot) {
  for (const auto kernel : {meet_kernel<0>, meet_kernel<8192>}) {
    for (const int per_sm : {2, 3, resident_blocks(kernel, 256)}) {
      const int blocks = per_sm * device_limits().sm_count;
      const auto run_together = [&](int64_t bytes) {
        const DeviceArray<int> counts(2, 0);
        launch_and_wait(kernel, LaunchConfig{blocks, 256, bytes}, counts.data(), counts.data() + 1);
        return counts.read()[1] == blocks;
      };
      const int64_t spare = spare_shared_bytes(kernel, 256, per_sm);
      EXPECT_TRUE(run_together(spare)) << per_sm << " blocks with " << spare;
      EXPECT_FALSE(run_together(spare + 1)) << per_sm << " blocks with " << spare;
      EXPECT_EQ(spare, spare_shared_bytes(device_limits(), kernel_limits(kernel), 256, per_sm));
    }
  }
}

TEST_F(Gpu, DeviceFacts) {
  EXPECT_GT(runtime_version(), 0);
  EXPECT_THROW(device_limits(9999), CudaError);
  EXPECT_EQ(&device_limits(), &device_limits(current_device()));
  if (device_limits().compute_major != 9) return;
  EXPECT_EQ(spare_shared_bytes(meet_kernel<0>, 256, 8), 28160);
  EXPECT_EQ(spare_shared_bytes(meet_kernel<8192>, 256, 8), 19968);
}

// nvcc allows no device lambda in a test's own body, which is a private member.
void check_transform(int64_t count, int out_start, int in_start) {
  std::vector<int16_t> ramp(count + 9);
  for (size_t i = 0; i < ramp.size(); ++i) ramp[i] = static_cast<int16_t>(i % 1000);
  const DeviceArray<int16_t> in(ramp);
  const DeviceArray<float> out(count + 9, -1);
  float* first = out.data() + out_start;
  fill(nullptr, count, 0.5, first);
  transform(
      nullptr, count, [] __device__(float a, int16_t b) { return a + static_cast<float>(b); },
      first, first, in.data() + in_start);

  std::vector<float> expected(count + 9, -1);
  for (int64_t i = 0; i < count; ++i)
    expected[out_start + i] = 0.5F + static_cast<float>(ramp[in_start + i]);
  EXPECT_TRUE(out.read() == expected) << count << " at " << out_start << " and " << in_start;
}

TEST_F(Gpu, FillAndTransformAtEveryAlignment) {
  for (const int64_t count : {0, 1, 3, 4, 9, 1000, 100003}) {
    for (int start = 0; start < 25; ++start) check_transform(count, start % 5, start / 5);
  }
}

TEST_F(Gpu, AllTrueSeesEachEnd) {
  const DeviceArray<int8_t> flags(100000, 0);
  const DeviceArray<int8_t> verdict(1, 0);
  const auto all_set = [&](const int8_t* first, int64_t count) {
    all_true(nullptr, count, first, reinterpret_cast<bool*>(verdict.data()));
    return read_scalar(verdict.data(), nullptr) == 1;
  };
  for (const int64_t count : {0, 1, 15, 16, 1025, 32768, 99000}) {
    for (int8_t* first : {flags.data() + 16, flags.data() + 19}) {
      fill(nullptr, count, -128, first);
      EXPECT_TRUE(all_set(first, count)) << count;
      EXPECT_FALSE(all_set(first - 1, count + 1)) << count;
      EXPECT_FALSE(all_set(first, count + 1)) << count;
      fill(nullptr, count, 0, first);
    }
  }
}

// Twelve bytes, no default constructor, and a neighbour with the name of one of ours.
namespace foreign {

struct Point {
  TORCH_EXT_HOST_DEVICE explicit Point(int first) : at{first, first + 1, first + 2} {}
  int at[3];
};

template <typename To, typename From>
To bit_cast(const From& from);

}  // namespace foreign

using foreign::Point;

int last_of_shifted_points() {
  const DeviceArray<Point> points(1000, Point(0));
  fill(nullptr, 1000, 5, points.data(), ByOccupancy(1000));
  transform(
      LaunchConfig{2, 64}, nullptr, 999, [] __device__(Point point) { return Point(point.at[2]); },
      points.data() + 1, points.data() + 1);
  return read_scalar(points.data() + 999, nullptr).at[2];
}

TEST_F(Gpu, AnyTriviallyCopyableTypeAtAnySize) { EXPECT_EQ(last_of_shifted_points(), 9); }

std::vector<int64_t> device_helper_results() {
  const DeviceArray<int> indptr({0, 1, 5});
  const DeviceArray<int> indices({9, 2, 4, 4, 7});
  const DeviceArray<Point> points({Point(10), Point(20)});
  const DeviceArray<int64_t> results(7, 0);
  const CsrView<int, int> matrix{indptr.data(), indices.data(), 5, true};
  int64_t* out = results.data();
  const Point* point = points.data();
  parallel_for(nullptr, 1, [=] __device__(int64_t i) {
    if (!TORCH_EXT_EXPECT(i == 0, "index %lld", i)) return;
    out[0] = lower_bound(matrix.indices + 1, 4, 4);
    out[1] = upper_bound(matrix.indices + 1, 4, 4);
    out[2] = binary_search(matrix.indices + 1, 4, 5);
    out[3] = matrix.find(1, 4);
    out[4] = matrix.find(0, 4);
    out[5] = load_read_only(point + 1).at[2];
    out[6] = Float16(static_cast<float>(i) - 2049).bits + BFloat16(static_cast<float>(i) + 1).bits;
  });
  return results.read();
}

TEST_F(Gpu, HelpersInADeviceLambda) {
  EXPECT_EQ(device_helper_results(), (std::vector<int64_t>{1, 3, 4, 2, -1, 22, 0xE800 + 0x3F80}));
}

}  // namespace
}  // namespace torch_ext
