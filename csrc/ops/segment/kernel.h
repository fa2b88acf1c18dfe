// The messages of a gather and a softmax.
#pragma once

#include "core/launcher.h"
#include "core/workspace.h"
#include "engine/messages.h"
#include "engine/pass.h"

namespace torch_ext::ops {

template <typename T>
struct RowValue {
  using Element = T;

  const T* by_row;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const { return entry.of_row(by_row); }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& row) const {
    return [row](int f) { return row[f]; };
  }
};

template <typename T>
struct NormalizedScore {
  using Element = T;

  const T* scores;
  const Normalizer<Accumulator<T>>* normalizers;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const { return entry.of_source(scores); }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& entry, const auto& score) const {
    return [score, of_row = entry.of_row(normalizers)](int f) { return of_row[f](score[f]); };
  }
};

struct RowGather {
  DType dtype;
  const void* by_row;
  void* out;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    engine.map(pass, RowValue<T>{static_cast<const T*>(by_row)}, static_cast<T*>(out));
  }
};

struct Softmax {
  DType dtype;
  const void* scores;
  void* out;

  template <typename T>
  void run_as(Pass pass, const auto& engine) const {
    const auto* typed = static_cast<const T*>(scores);
    Workspace& workspace = engine.workspace;
    auto* normalizers =
        workspace.take<Normalizer<Accumulator<T>>>(pass.entries.offsets.rows * pass.width);
    engine.reduce(pass.without_ids(), Source<T>{typed}, Exponentials<T>{}, normalizers);
    pass.has_checked_offsets = true;
    engine.map(pass, NormalizedScore<T>{typed, normalizers}, static_cast<T*>(out));
  }
};

namespace cpu {
void gather_rows(const RowGather& job, const Pass& pass, Workspace& workspace);
void softmax(const Softmax& job, const Pass& pass, Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_gather_rows(const RowGather& job, const Pass& pass,
                                           Workspace& workspace, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_softmax(const Softmax& job, const Pass& pass, Workspace& workspace,
                                       StreamHandle stream);

}  // namespace torch_ext::ops
