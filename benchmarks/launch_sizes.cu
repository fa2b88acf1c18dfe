// What launch.py times: three kernels at a launch size of its choosing, behind a C interface.
#include <chrono>

#include "torch_ext/algorithm/all_true.h"
#include "torch_ext/algorithm/elementwise.h"
#include "torch_ext/launch/ffi.h"

using namespace torch_ext;

namespace {

// A positive size is a block, with a grid that covers the work.
constexpr int kDefault = 0;
constexpr int kSimple = -1;

struct AddOne {
  __device__ float operator()(float value) const { return value + 1; }
};

template <typename Run>
void with_size(int size, const Run& run) {
  if (size == kDefault) return run();
  if (size == kSimple) return run([](int64_t threads) { return Simple(threads); });
  if (size < 0) return run([](int64_t threads) { return ByOccupancy(threads); });
  run([=](int64_t threads) { return LaunchConfig{ceil_div(threads, size), size}; });
}

template <typename Size = detail::DefaultSize>
Size or_default(Size size = {}) {
  return size;
}

__global__ void empty_kernel() {}

}  // namespace

extern "C" const char* run_fill(int size, int64_t bytes, void* /*in*/, void* out) {
  return catch_message([&] {
    with_size(size,
              [&](auto... how) { fill(nullptr, bytes / 4, 3, static_cast<float*>(out), how...); });
  });
}

extern "C" const char* run_transform(int size, int64_t bytes, void* in, void* out) {
  return catch_message([&] {
    with_size(size, [&](auto... how) {
      transform(or_default(how...), nullptr, bytes / 4, AddOne{}, static_cast<float*>(out),
                static_cast<const float*>(in));
    });
  });
}

extern "C" const char* run_all_true(int size, int64_t bytes, void* in, void* out) {
  return catch_message([&] {
    with_size(size, [&](auto... how) {
      all_true(nullptr, bytes, static_cast<const uint8_t*>(in), static_cast<bool*>(out), how...);
    });
  });
}

extern "C" const char* time_planning(int size, double* nanoseconds) {
  return catch_message([&] {
    with_size(size, [&](auto... how) {
      const auto make_policy = or_default(how...);
      constexpr int64_t kPlans = 1000000;
      [[maybe_unused]] volatile int64_t grid = 0;
      const auto start = std::chrono::steady_clock::now();
      for (int64_t i = 1; i <= kPlans; ++i)
        grid = detail::resolve(make_policy(i), empty_kernel).grid[0];
      *nanoseconds =
          std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start)
              .count() /
          kPlans;
    });
  });
}
