#include <cstdint>

#include "core/parallel.h"
#include "core/simd.h"
#include "ops/fill/kernel.h"
#include "ops/fill/lines.h"
#include "torch_ext/kernel/pack.h"

namespace torch_ext::ops::cpu {
namespace {

// Elements [begin, end) of the layout.
template <typename T>
void fill_stretch(const FillArgs& args, int64_t begin, int64_t end) {
  constexpr int64_t kPerLine = kLineBytes / sizeof(T);
  constexpr int64_t kLinesPastCaches = (32 << 20) / kLineBytes;
  const T value = args.value.as<T>();
  const auto word = bit_cast<uint64_t>(Pack<T, sizeof(uint64_t) / sizeof(T)>::of(value));
  args.layout.for_each_stretch(
      begin, end,
      [=, data = static_cast<T*>(args.data)](int64_t offset, int64_t count, int64_t stride) {
        T* first = data + offset;
        if (stride != 1 || count < kPerLine) {
          for (int64_t i = 0; i < count; ++i) first[i * stride] = value;
          return;
        }
        // The ends are whole lines too, which overlap the aligned ones between them.
        const int64_t head = elements_until_aligned(first + 1, kLineBytes) + 1;
        const int64_t lines = (count - head - 1) / kPerLine;
        fill_lines(first, 1, word, false);
        fill_lines(first + head, lines, word, lines >= kLinesPastCaches);
        fill_lines(first + count - kPerLine, 1, word, false);
      });
}

}  // namespace

void fill(const FillArgs& args) {
  parallel_for(args.layout.numel(), kStreamingGrain, [&](int64_t begin, int64_t end) {
    // Around all stretches, since a short one would not repay a call of its own.
    TORCH_EXT_DISPATCH_WORD(args.dtype, T,
                            with_wide_vectors([&] { fill_stretch<T>(args, begin, end); }));
  });
}

}  // namespace torch_ext::ops::cpu
