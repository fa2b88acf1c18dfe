// Edge features as a small struct on the engine, as docs/contributing.md shows it.
#pragma once

#include "engine/messages.h"

namespace torch_ext::ops {

// relu(x[source] + edge[id])
template <typename T>
struct ReluOfSum {
  using Element = T;

  const T* x;
  const T* edge;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const {
    return both(entry.of_source(x), entry.of_id(edge));
  }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& loaded) const {
    return
        [loaded](int f) { return greater<Accumulator<T>>(loaded.first[f] + loaded.second[f], 0); };
  }
};

}  // namespace torch_ext::ops
