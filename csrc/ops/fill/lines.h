// Filling whole cache lines on a CPU.
#pragma once

#include <cstdint>

#include "core/simd.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace torch_ext::ops::cpu {

inline constexpr int kLineBytes = 64;

// `word` repeats the value. Past the caches' size, a line is written without being read first.
// `first` may be unaligned: torch.frombuffer can put elements at any address.
inline void fill_lines(void* first, int64_t lines, uint64_t word,
                       [[maybe_unused]] bool past_caches) {
#ifdef __x86_64__
  if (past_caches && reinterpret_cast<uintptr_t>(first) % sizeof(__m128i) == 0) {
    const __m128i pack = _mm_set1_epi64x(static_cast<int64_t>(word));
    for (int64_t i = 0; i < lines * 4; ++i)
      _mm_stream_si128(static_cast<__m128i*>(first) + i, pack);
    _mm_sfence();
    return;
  }
#endif
  with_wide_vectors([=] {
    using Half = uint64_t __attribute__((vector_size(kLineBytes / 2), may_alias, aligned(1)));
    const Half half = {word, word, word, word};
    for (int64_t i = 0; i < lines; ++i) {
      static_cast<Half*>(first)[2 * i] = static_cast<Half*>(first)[2 * i + 1] = half;
    }
  });
}

}  // namespace torch_ext::ops::cpu
