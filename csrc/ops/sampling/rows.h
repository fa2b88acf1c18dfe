// Gathering rows from a table that may be in host memory, or from copies of them on the device.
#pragma once

#include <cstdint>

#include "core/index_array.h"
#include "torch_ext/kernel/expect.h"

namespace torch_ext::ops {

struct RowReads {
  const char* table;
  int64_t table_rows;
  int64_t row_bytes;
  const char* cache;
  int64_t cache_rows;
  IndexArray places;  // each row's place in the cache, or -1; without it, the first rows are there
  IndexArray ids;
  int64_t count;
  char* out;

  // Null for a bad id.
  [[nodiscard]] TORCH_EXT_HOST_DEVICE const char* source_of(int64_t i) const {
    const int64_t id = ids[i];
    if (!TORCH_EXT_EXPECT(id >= 0 && id < table_rows,
                          "torch_ext: row %lld is out of range for %lld rows of features", id,
                          table_rows)) {
      return nullptr;
    }
    const int64_t place = places.data != nullptr ? places[id] : id;
    return place >= 0 && place < cache_rows ? cache + place * row_bytes : table + id * row_bytes;
  }
};

}  // namespace torch_ext::ops
