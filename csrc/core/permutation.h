// Checks that edge ids are a permutation, as a pass that writes through them needs: a repeated id
// would be written twice, and another never.
//
// It compares a hash of the ids as a multiset with that of their positions, so it reads them once
// and in order, and marks nothing. One wrong id always shows. Several hide about once in 2^60.
#pragma once

#include <cstdint>

#include "core/index_array.h"
#include "core/launcher.h"
#include "core/workspace.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

struct Permutation {
  IndexArray ids;
  int64_t count;  // below 2^32

  // 0 in place of an id that is out of range.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t operator[](int64_t i) const {
    const int64_t id = ids[i];
    const bool is_valid = TORCH_EXT_EXPECT(
        id >= 0 && id < count, "torch_ext: edge_ids[%lld] is %lld, out of range for %lld entries",
        i, id, count);
    return is_valid ? id : 0;
  }

  // What the id at position i adds to a sum that is 0 for a permutation.
  TORCH_EXT_HOST_DEVICE static uint64_t term(uint32_t id, uint32_t i) { return hash(id) - hash(i); }

  TORCH_EXT_HOST_DEVICE void expect_sum(uint64_t sum) const {
    static_cast<void>(TORCH_EXT_EXPECT(
        sum == 0, "torch_ext: edge_ids must be a permutation of the %lld entries, but one repeats",
        count));
  }

 private:
  // The square of a bijection, in 32-bit multiplies, which a CPU has vectors for.
  TORCH_EXT_HOST_DEVICE static uint64_t hash(uint32_t word) {
    word = (word ^ (word >> 16)) * 0x85EBCA6BU;
    word = (word ^ (word >> 13)) * 0xC2B2AE35U;
    word ^= word >> 16;
    return uint64_t{word} * word;
  }
};

namespace cpu {
void check_permutation(const Permutation& ids, Workspace& workspace);
}

TORCH_EXT_LAUNCHER void launch_check_permutation(const Permutation& ids, Workspace& workspace,
                                                 StreamHandle stream);

}  // namespace torch_ext::ops
