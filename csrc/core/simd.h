// The extension is compiled for any x86-64, which stops at 16-byte vectors. A loop that is bound by
// them asks for a second copy, used where the processor has AVX2.
#pragma once

#include <concepts>

namespace torch_ext::ops::cpu {

// The floats in a vector of AVX2. Both copies work in parts of this many, and so round alike.
inline constexpr int kVector = 8;

// The product of two numbers of half precision has fewer digits than a float. Of bfloat16, it may
// still be out of range.
template <typename T>
inline constexpr bool kMultipliesExactly = sizeof(T) < sizeof(float);

// A loop that takes an argument is told which copy it is.
struct AnyVectors {};
struct Avx2 : AnyVectors {};

template <typename Vectors, typename Loop>
auto run_with(Loop& loop) {
  if constexpr (std::invocable<Loop&>) {
    return loop();
  } else {
    return loop(Vectors{});
  }
}

#ifdef __x86_64__
// Every processor with AVX2 has F16C, and PyTorch relies on that too.
#define TORCH_EXT_AVX2 [[gnu::target("avx2,f16c")]]

template <typename Loop>
TORCH_EXT_AVX2 [[gnu::flatten]] auto with_avx2(Loop loop) {
  return run_with<Avx2>(loop);
}

template <typename Loop>
[[gnu::target("avx2,f16c,fma"), gnu::flatten]] auto with_avx2_and_fma(Loop loop) {
  return run_with<Avx2>(loop);
}
#endif

// Only exact products are fused with an addition. Others would round differently by processor.
template <bool HasExactProducts = false, typename Loop>
auto with_wide_vectors(Loop loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    if constexpr (!HasExactProducts) {
      return with_avx2(loop);
    } else if (__builtin_cpu_supports("fma")) {
      return with_avx2_and_fma(loop);
    }
  }
#endif
  return run_with<AnyVectors>(loop);
}

}  // namespace torch_ext::ops::cpu
