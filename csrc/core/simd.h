// The extension is compiled for any x86-64, which stops at 16-byte vectors. A loop that is bound by
// them asks for a second copy, used where the processor has AVX2.
#pragma once

namespace torch_ext::ops::cpu {

#ifdef __x86_64__
template <typename Loop>
__attribute__((target("avx2"), flatten)) auto with_avx2(Loop loop) {
  return loop();
}
#endif

template <typename Loop>
auto with_wide_vectors(Loop loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return with_avx2(loop);
#endif
  return loop();
}

}  // namespace torch_ext::ops::cpu
