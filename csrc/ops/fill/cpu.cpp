#include <algorithm>
#include <cstdint>

#include "core/parallel.h"
#include "ops/fill/kernel.h"
#include "ops/fill/lines.h"
#include "torch_ext/kernel/pack.h"

namespace torch_ext::ops::cpu {
namespace {

// Elements [begin, end) of the layout.
template <typename T>
void fill_stretch(const FillArgs& args, int64_t begin, int64_t end) {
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

}  // namespace

void fill(const FillArgs& args) {
  parallel_for(args.layout.numel(), kStreamingGrain, [&](int64_t begin, int64_t end) {
    TORCH_EXT_DISPATCH_WORD(args.dtype, T, fill_stretch<T>(args, begin, end));
  });
}

}  // namespace torch_ext::ops::cpu
