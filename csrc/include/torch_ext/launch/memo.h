// The cache behind every device and kernel query. Private.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace torch_ext::detail {

// A map that only grows, so that readers need no lock. Entries are never freed: a launch from a
// static destructor or a detached thread still finds them.
template <size_t KeyWords, typename Value>
class Memo {
 public:
  using Key = std::array<int64_t, KeyWords>;

  // If `compute` throws, nothing is stored. Threads that race on a new key may each compute it.
  template <typename Compute>
  const Value& get(const Key& key, const Compute& compute) {
    std::atomic<const Entry*>& bucket = buckets_[bucket_of(key)];
    const Entry* first = bucket.load(std::memory_order_acquire);
    for (const Entry* entry = first; entry != nullptr; entry = entry->next) {
      if (entry->key == key) return entry->value;
    }
    auto* entry = new Entry{key, compute(), first};
    while (!bucket.compare_exchange_weak(entry->next, entry, std::memory_order_acq_rel)) {
    }
    return entry->value;
  }

 private:
  struct Entry {
    Key key;
    Value value;
    const Entry* next;
  };

  static constexpr int kBucketBits = 12;

  static size_t bucket_of(const Key& key) {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    uint64_t hash = 0;
    for (const int64_t word : key) hash = (hash ^ static_cast<uint64_t>(word)) * kGoldenRatio;
    return hash >> (64 - kBucketBits);
  }

  std::array<std::atomic<const Entry*>, size_t{1} << kBucketBits> buckets_{};
};

}  // namespace torch_ext::detail
