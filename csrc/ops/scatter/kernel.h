// Scatters and gathers of whole rows, by a 1-D index in any order.
#pragma once

#include "core/launcher.h"
#include "core/loop.h"
#include "core/workspace.h"
#include "engine/messages.h"
#include "engine/partial.h"
#include "engine/pass.h"
#include "ops/scatter/atomic.h"

namespace torch_ext::ops {

// Past this many features, sorting the index costs less than an atomic for each.
inline constexpr int64_t kWidestForAtomics = 4;

// On a GPU, wider rows take atomics too if all the loops are short, and so share one launch.
inline bool is_small_for_atomics(int64_t count, int64_t groups, int64_t width) {
  constexpr int64_t kMostWordsPerCell = 3;
  // The atomics on one cell take turns.
  constexpr int64_t kLongestMeanGroup = 2048;
  const int64_t most_rows = kShortLoop / width;
  return count <= most_rows && groups <= most_rows / kMostWordsPerCell &&
         count <= groups * kLongestMeanGroup;
}

// A stage is a Loop, or this one over the terms, which each device reads in its own way.
template <typename Step>
struct OnTerms {
  int64_t elements;
  Step step;
};
template <typename Step>
OnTerms(int64_t, Step) -> OnTerms<Step>;

template <typename T>
FixedSum::Sums<T> take_sums(const Operands<T>& operands, Workspace& workspace) {
  auto* words = workspace.take<Word64>(FixedSum::words_for(operands.cells()));
  auto* peaks = reinterpret_cast<uint32_t*>(words + 2 * operands.cells());
  return {{operands, words, peaks}, words + operands.cells(), peaks + operands.cells()};
}

template <typename T>
void sum_in_stages(const FixedSum::Sums<T>& sums, int64_t elements, const auto& device) {
  const FixedSum::FindTop<T> find_top{sums, elements};
  device.run(Loop{FixedSum::words_for(sums.cells()), ClearWord{sums.words}},
             Loop{find_top.steps(), find_top}, OnTerms{elements, FixedSum::AddLarge<T>{sums}},
             OnTerms{elements, FixedSum::AddOthers<T>{sums}},
             Loop{sums.cells(), FixedSum::Finish<T>{sums}});
}

struct AtomicScatter {
  enum class Kind : uint8_t { kSum, kSoftmax, kMax, kMin };

  Kind kind;
  DType dtype;  // of 32 bits or fewer
  const void* src;
  Targets targets;
  int64_t count;  // below 2^31
  int64_t width;
  void* out;
  int64_t* positions;  // only of an extreme

  // `device` has run(stages...), and sum(operands, count).
  void run(Workspace& workspace, const auto& device) const {
    TORCH_EXT_DISPATCH_FLOAT(
        dtype, T, if constexpr (sizeof(T) <= sizeof(float)) run_as<T>(workspace, device));
  }

 private:
  template <typename T>
  void run_as(Workspace& workspace, const auto& device) const {
    const Operands<T> operands{static_cast<const T*>(src), targets, Divisor(width),
                               62 - index_bits(count), static_cast<T*>(out)};
    if (kind == Kind::kSum) return device.sum(operands, count);
    const int64_t elements = count * width;
    const int64_t results = operands.cells();
    if (kind == Kind::kSoftmax) {
      // Each cell's word, then its peak.
      const int64_t room = results + ceil_div(results, 2);
      auto* words = workspace.take<Word64>(room);
      const Cells<T> cells{operands, words, reinterpret_cast<uint32_t*>(words + results)};
      device.run(Loop{room, ClearWord{words}}, OnTerms{elements, FixedSoftmax::FindPeaks<T>{cells}},
                 OnTerms{elements, FixedSoftmax::Add<T>{{cells}}},
                 OnTerms{elements, FixedSoftmax::Finish<T>{{cells}}});
    } else {
      const Cells<T> cells{operands, reinterpret_cast<Word64*>(positions), nullptr};
      const float sign = kind == Kind::kMax ? 1.0F : -1.0F;
      device.run(Loop{results, ClearWord{cells.words}},
                 OnTerms{elements, PackedExtreme::Compare<T>{cells, sign}},
                 Loop{results, PackedExtreme::Finish<T>{cells, count}});
    }
  }
};

// The Extreme, which also writes where it was: at `count` if the row is empty.
template <typename T>
struct ExtremeWithPosition : Winner<T> {
  using Out = T;
  static constexpr bool kNeedsPlace = true;

  int64_t* positions;
  int64_t width;
  int64_t count;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE T finish(typename Winner<T>::State best, Place place) const {
    const bool is_empty = best.id == kNoEntry;
    positions[place.row * width + place.feature] = pick<int64_t>(is_empty, count, best.id);
    return static_cast<T>(pick<Accumulator<T>>(is_empty, 0, this->sign * best.term));
  }
};

struct GroupedExtreme {
  bool of_min;
  DType dtype;
  const void* src;
  void* out;
  int64_t* positions;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    const ExtremeWithPosition<T> reducer{
        {of_min ? -1.0F : 1.0F}, positions, pass.width, pass.entries.offsets.entries};
    engine.reduce(pass, Source<T>{static_cast<const T*>(src)}, reducer, static_cast<T*>(out));
  }
};

// out[i] = src[index[i]], for rows of any dtype.
struct RowCopy {
  const void* src;
  Targets targets;
  int64_t count;
  int64_t row_bytes;
  void* out;
};

namespace cpu {
void scatter_atomically(const AtomicScatter& job, Workspace& workspace);
void find_extremes(const GroupedExtreme& job, const Pass& pass, Workspace& workspace);
void copy_rows(const RowCopy& job);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_scatter_atomically(const AtomicScatter& job, Workspace& workspace,
                                                  StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_find_extremes(const GroupedExtreme& job, const Pass& pass,
                                             Workspace& workspace, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_copy_rows(const RowCopy& job, StreamHandle stream);

}  // namespace torch_ext::ops
