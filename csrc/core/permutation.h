// Checks that edge ids are a permutation, as a pass that writes through them needs: a repeated id
// would be written twice, and another never.
//
// It compares a hash of the ids as a multiset with that of their positions, so it reads them once
// and in order, and marks nothing. One wrong id always shows. Several hide once in 2^64.
#pragma once

#include <cstdint>

#include "core/bits.h"
#include "core/index_array.h"
#include "core/launcher.h"
#include "core/workspace.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

struct Permutation {
  IndexArray ids;
  int64_t count;

  // 0 in place of an id that is out of range.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t operator[](int64_t i) const {
    const int64_t id = ids[i];
    const bool is_valid = TORCH_EXT_EXPECT(
        id >= 0 && id < count, "torch_ext: edge_ids[%lld] is %lld, out of range for %lld entries",
        i, id, count);
    return is_valid ? id : 0;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE uint64_t term(int64_t i) const {
    return scramble((*this)[i]) - scramble(i);
  }

  TORCH_EXT_HOST_DEVICE void expect_sum(uint64_t sum) const {
    static_cast<void>(TORCH_EXT_EXPECT(
        sum == 0, "torch_ext: edge_ids must be a permutation of the %lld entries, but one repeats",
        count));
  }
};

namespace cpu {
void check_permutation(const Permutation& ids, Workspace& workspace);
}

TORCH_EXT_LAUNCHER void launch_check_permutation(const Permutation& ids, Workspace& workspace,
                                                 StreamHandle stream);

}  // namespace torch_ext::ops
