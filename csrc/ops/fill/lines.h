#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/common/simd.h"
#include "ops/fill/kernel.h"
#include "torch_ext/kernel/pack.h"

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

// Elements [begin, end) of the layout.
template <typename T>
void fill(const FillArgs& args, int64_t begin, int64_t end) {
  constexpr int64_t kPerLine = kLineBytes / sizeof(T);
  constexpr int64_t kLinesPastCaches = (16 << 20) / kLineBytes;
  const T value = args.value.as<T>();
  const auto word = bit_cast<uint64_t>(Pack<T, sizeof(uint64_t) / sizeof(T)>::of(value));
  args.layout.for_each_stretch(
      begin, end,
      [=, data = static_cast<T*>(args.data)](int64_t offset, int64_t count, int64_t stride) {
        T* first = data + offset;
        if (stride != 1 || count < 2 * kPerLine) {
          for (int64_t i = 0; i < count; ++i) first[i * stride] = value;
          return;
        }
        const int64_t head = elements_until_aligned(first, kLineBytes);
        const int64_t lines = (count - head) / kPerLine;
        std::fill_n(first, head, value);
        fill_lines(first + head, lines, word, lines >= kLinesPastCaches);
        std::fill(first + head + lines * kPerLine, first + count, value);
      });
}

}  // namespace torch_ext::ops::cpu
