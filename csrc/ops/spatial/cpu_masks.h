// Tests that are made in a loop that vectorises, and whose few successes are then visited by bit.
#pragma once

#include <array>
#include <cstdint>
#include <limits>

namespace torch_ext::ops::cpu {

// A table, since a shift by the loop's counter costs more, and without AVX2 does not vectorise.
template <typename Word>
inline constexpr auto kSingleBits = [] {
  std::array<Word, std::numeric_limits<Word>::digits> bits{};
  for (size_t i = 0; i < bits.size(); ++i) bits[i] = Word{1} << i;
  return bits;
}();

// Bit i is test(i), for each i below `count`.
template <typename Word, typename Test>
Word mask_of(int64_t count, const Test& test) {
  Word mask = 0;
  for (int64_t i = 0; i < count; ++i) mask |= -static_cast<Word>(test(i)) & kSingleBits<Word>[i];
  return mask;
}

}  // namespace torch_ext::ops::cpu
