// A large result on a CPU is in fresh memory, where faults on small pages can cost as much as
// working it out.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>

namespace torch_ext::ops::cpu {

// The advice lasts as long as the mapping, which malloc may reuse. The system is free to refuse it.
template <typename T>
void prefer_huge_pages(T* array, int64_t count) {
  constexpr size_t kPageBytes = size_t{2} << 20;
  void* first = array;
  size_t bytes = count * sizeof(T);
  if (std::align(kPageBytes, kPageBytes, first, bytes) == nullptr) return;
  madvise(first, bytes - bytes % kPageBytes, MADV_HUGEPAGE);
}

}  // namespace torch_ext::ops::cpu
