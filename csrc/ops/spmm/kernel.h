// SDDMM's dot products, and the passes that carry a derivative through a maximum.
#pragma once

#include "core/launcher.h"
#include "core/workspace.h"
#include "engine/messages.h"
#include "engine/pass.h"

namespace torch_ext::ops {

// a[row, f] * b[source, f]
template <typename T>
struct RowTimesSource {
  using Element = T;
  static constexpr bool kIsLean = true;

  const T* a;
  const T* b;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const { return entry.of_source(b); }
  TORCH_EXT_HOST_DEVICE auto load_row(const auto& entry) const { return entry.of_row(a); }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& source,
                                   const auto& row) const {
    return [source, row](int f) { return row[f] * source[f]; };
  }
};

// For each feature of each row or source, the id of the entry that won it.
struct Winners {
  const uint32_t* ids;
  bool by_source;
};

// Another message, with 0 for the features that the entry lost.
template <typename Message>
struct OnlyWhereWon : Message {
  static constexpr bool kIsLean = false;
  static constexpr bool kReadsRow = true;

  Winners winners;

  TORCH_EXT_HOST_DEVICE auto terms(const auto& entry, const auto&... loaded) const {
    const auto winner =
        winners.by_source ? entry.of_source(winners.ids) : entry.of_row(winners.ids);
    return [winner, id = entry.id(), all = Message::terms(entry, loaded...)](int f) {
      // The terms that lost are worked out too, so that a CPU's loop vectorises.
      return pick<decltype(all(f))>(winner[f] == id, all(f), 0);
    };
  }
};

struct Products {
  DType dtype;
  const void* a;
  const void* b;
  void* out;

  template <typename T>
  [[nodiscard]] RowTimesSource<T> message() const {
    return {static_cast<const T*>(a), static_cast<const T*>(b)};
  }

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    engine.dot(pass, message<T>(), static_cast<T*>(out));
  }
};

struct ProductsOfWinners : Products {
  Winners winners;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    engine.dot(pass, OnlyWhereWon<RowTimesSource<T>>{message<T>(), winners}, static_cast<T*>(out));
  }
};

struct SumOfWinners {
  DType dtype;
  const void* x;
  const void* weights;  // null means ones
  Winners winners;
  void* out;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    const WeightedSource<T> all{static_cast<const T*>(x), static_cast<const T*>(weights)};
    engine.reduce(pass, OnlyWhereWon<WeightedSource<T>>{all, winners}, Sum<T>{},
                  static_cast<T*>(out));
  }
};

namespace cpu {
void multiply(const Products& job, const Pass& pass, Workspace& workspace);
void sum_winners(const SumOfWinners& job, const Pass& pass, Workspace& workspace);
void multiply_winners(const ProductsOfWinners& job, const Pass& pass, Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_multiply(const Products& job, const Pass& pass, Workspace& workspace,
                                        StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_sum_winners(const SumOfWinners& job, const Pass& pass,
                                           Workspace& workspace, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_multiply_winners(const ProductsOfWinners& job, const Pass& pass,
                                                Workspace& workspace, StreamHandle stream);

}  // namespace torch_ext::ops
