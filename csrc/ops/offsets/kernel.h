// Sorted row ids to offsets, and back. Both count, for each position of the output, the ascending
// keys that come before it.
#pragma once

#include <cstdint>

#include "core/launcher.h"
#include "torch_ext/kernel/dispatch.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

struct CountArgs {
  enum class Keys : uint8_t { kRowIds, kOffsets };

  Keys kind;
  DType dtype;  // of the keys and the output
  const void* keys;
  int64_t key_count;
  void* out;
  int64_t out_count;
  // Whether the keys are known to be good, so that they need not all be read. If they are not,
  // every access is still in bounds.
  bool are_trusted;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t keys_to_check() const {
    return are_trusted ? 0 : key_count;
  }

  // Output i counts the keys below this: the ids below row i, or the offsets up to entry i.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE int64_t limit(int64_t i) const {
    return kind == Keys::kRowIds ? i : i + 1;
  }

  template <typename Index>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Index result(Index keys_below) const {
    if (kind == Keys::kRowIds) return keys_below;
    return keys_below == 0 || keys_below == static_cast<Index>(key_count) ? 0 : keys_below - 1;
  }

  [[nodiscard]] TORCH_EXT_HOST_DEVICE bool is_in_range(int64_t key) const {
    return key >= 0 && key <= (kind == Keys::kOffsets ? out_count : out_count - 2);
  }

  // Against its range, and the key before it.
  template <typename Index>
  TORCH_EXT_HOST_DEVICE void check_key(int64_t i) const {
    const int64_t key = static_cast<const Index*>(keys)[i];
    const int64_t least = i == 0 ? 0 : static_cast<const Index*>(keys)[i - 1];
    if (kind == Keys::kOffsets) {
      static_cast<void>(TORCH_EXT_EXPECT(
          key >= least && is_in_range(key),
          "torch_ext.ptr_to_index: indptr[%lld] is %lld, and must be from %lld to the size, %lld",
          i, key, least, out_count));
      return;
    }
    static_cast<void>(
        TORCH_EXT_EXPECT(is_in_range(key),
                         "torch_ext.index_to_ptr: index[%lld] is %lld, out of range for %lld rows",
                         i, key, out_count - 1) &&
        TORCH_EXT_EXPECT(key >= least,
                         "torch_ext.index_to_ptr: index must ascend, but index[%lld] is %lld, "
                         "after %lld",
                         i, key, least));
  }
};

namespace cpu {
void count_keys(const CountArgs& args);
}

TORCH_EXT_LAUNCHER void launch_count_keys(const CountArgs& args, StreamHandle stream);

}  // namespace torch_ext::ops
