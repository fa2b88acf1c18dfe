// The sums of message passing: scaled by degrees and with a bias, or with features on the entries.
#pragma once

#include "core/launcher.h"
#include "core/workspace.h"
#include "engine/messages.h"
#include "engine/partial.h"
#include "engine/pass.h"

namespace torch_ext::ops {

// A power of each node's degree, and 0 for a node without entries. It is worked out from the
// offsets where it is needed, so that no tensor of weights is made.
struct DegreeScale {
  enum class Power : uint8_t { kZero, kMinusOne, kMinusHalf };

  Power power = Power::kZero;
  IndexArray indptr;
  int64_t nodes = 0;

  // Of several at once, and with no branch between their loads, so that all are under way together.
  template <typename Float, typename Node, int N>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Pack<Float, N> of(const Pack<Node, N>& all) const {
    auto scales = Pack<Float, N>::of(1);
    if (power == Power::kZero || nodes == 0) return scales;
    // Unsigned, since bad offsets may overflow.
    const auto load_degrees = [&](const auto* offsets) {
      TORCH_EXT_UNROLL
      for (int k = 0; k < N; ++k) {
        const auto* own = offsets + all.at[k];
        scales.at[k] = static_cast<Float>(load_read_only(own + 1) - load_read_only(own));
      }
    };
    if (indptr.is_int64) {
      load_degrees(static_cast<const uint64_t*>(indptr.data));
    } else {
      load_degrees(static_cast<const uint32_t*>(indptr.data));
    }
    TORCH_EXT_UNROLL
    for (Float& scale : scales.at) {
      const Float inverse = power == Power::kMinusOne ? reciprocal(scale) : reciprocal_root(scale);
      scale = scale == 0 ? 0 : inverse;
    }
    return scales;
  }
};

// scale(source) * x[source, f]
template <typename T>
struct ScaledSource {
  using Element = T;
  static constexpr bool kIsLean = true;

  const T* x;
  DegreeScale scale;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE auto weights_of(const auto& sources) const {
    return scale.of<Accumulator<T>>(sources);
  }
  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const { return entry.of_source(x); }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& entry, const auto& source) const {
    return [source, weight = entry.weight()](int f) { return weight * source[f]; };
  }
};

// scale(row) * the sum + bias[f]
template <typename T>
struct ScaledSum : Sum<T> {
  static constexpr bool kNeedsPlace = true;

  DegreeScale scale;
  const T* bias = nullptr;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE auto finish_in(int64_t row) const {
    const auto factor = scale.of<Accumulator<T>>(Pack<int64_t, 1>{row}).at[0];
    return [this, factor](Accumulator<T> sum, int64_t feature) {
      sum *= factor;
      return bias == nullptr ? sum : sum + load_read_only(bias + feature);
    };
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE auto finish(Accumulator<T> sum, Place place) const {
    return finish_in(place.row)(sum, place.feature);
  }
};

// The same + (1 + eps) * own[row, f], as in a GIN layer, unless eps is null. As a flag of
// ScaledSum, it would make the lean kernel spill registers.
template <typename T>
struct SumWithOwnRow : ScaledSum<T> {
  static constexpr bool kIsLean = false;

  const T* eps;
  const T* own;
  int64_t width;

  SumWithOwnRow(const ScaledSum<T>& sum, const void* any_eps, const void* any_own, const Pass& pass)
      : ScaledSum<T>(sum),
        eps(static_cast<const T*>(any_eps)),
        own(static_cast<const T*>(any_own)),
        width(pass.width) {}

  [[nodiscard]] TORCH_EXT_HOST_DEVICE auto finish_in(int64_t row) const {
    return [this, row, scaled = ScaledSum<T>::finish_in(row)](Accumulator<T> sum, int64_t feature) {
      sum = scaled(sum, feature);
      if (eps == nullptr) return sum;
      const Accumulator<T> extra = load_read_only(eps);
      const Accumulator<T> own_feature = load_read_only(own + row * width + feature);
      return sum + (1 + extra) * own_feature;
    };
  }
  [[nodiscard]] TORCH_EXT_HOST_DEVICE auto finish(Accumulator<T> sum, Place place) const {
    return finish_in(place.row)(sum, place.feature);
  }
};

struct Propagation {
  DType dtype;
  const void* x;
  const void* bias;
  const void* eps;
  DegreeScale of_rows;
  DegreeScale of_sources;
  void* out;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    const ScaledSource<T> message{static_cast<const T*>(x), of_sources};
    const ScaledSum<T> sum{{}, of_rows, static_cast<const T*>(bias)};
    if (eps == nullptr) {
      engine.reduce(pass, message, sum, static_cast<T*>(out));
    } else {
      engine.reduce(pass, message, SumWithOwnRow<T>(sum, eps, x, pass), static_cast<T*>(out));
    }
  }
};

// What is made of a node's feature and an entry's. The kernels wait for memory, so these are flags.
struct Combination {
  bool adds;
  bool rectifies;

  // `value`, or 0 where the ReLU is closed.
  template <typename Float>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Float through_gate(Float value, Float node,
                                                         Float entry) const {
    return pick(rectifies & (before_gate(node, entry) <= 0), Float{0}, value);
  }

  template <typename Float>
  [[nodiscard]] TORCH_EXT_HOST_DEVICE Float before_gate(Float node, Float entry) const {
    return pick(adds, node + entry, node * entry);
  }
};

// The combination of x[source, f] and values[id, f]
template <typename T>
struct Combined {
  using Element = T;

  const T* x;
  const T* values;
  Combination how;

  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const {
    return both(entry.of_source(x), entry.once_of_id(values));
  }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& /*entry*/, const auto& loaded) const {
    return [loaded, own = how](int f) {
      const Accumulator<T> node = loaded.first[f];
      const Accumulator<T> value = loaded.second[f];
      return own.through_gate(own.before_gate(node, value), node, value);
    };
  }
};

// On the transpose: its terms are the gradient of x, and it emits that of the values. So the
// values, which are most of the traffic, are read once.
template <typename T>
struct CombinedGradient {
  using Element = T;
  using Float = Accumulator<T>;
  static constexpr bool kReadsRow = true;
  static constexpr bool kIsHeavy = true;

  const T* grad;
  const T* x;
  const T* values;
  Combination how;
  DegreeScale scale;
  T* per_entry;

  [[nodiscard]] TORCH_EXT_HOST_DEVICE auto weights_of(const auto& sources) const {
    return scale.of<Float>(sources);
  }
  TORCH_EXT_HOST_DEVICE auto load(const auto& entry) const {
    return both(entry.of_source(grad), entry.once_of_id(values));
  }
  TORCH_EXT_HOST_DEVICE auto terms(const auto& entry, const auto& loaded) const {
    return gradient<true>(entry, loaded);
  }
  TORCH_EXT_HOST_DEVICE auto emit(const auto& entry, const auto& loaded) const {
    return gradient<false>(entry, loaded);
  }

  template <bool OfNode>
  TORCH_EXT_HOST_DEVICE auto gradient(const auto& entry, const auto& loaded) const {
    return [loaded, nodes = entry.of_row(x), weight = entry.weight(), own = how](int f) {
      const Float node = nodes[f];
      const Float value = loaded.second[f];
      const Float slope = pick(own.adds, Float{1}, OfNode ? value : node);
      return own.through_gate(weight * loaded.first[f] * slope, node, value);
    };
  }
};

struct CombinedSum {
  DType dtype;
  const void* x;
  const void* values;
  const void* eps;
  Combination how;
  DegreeScale scale;
  void* out;

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    engine.reduce(pass, Combined<T>{static_cast<const T*>(x), static_cast<const T*>(values), how},
                  SumWithOwnRow<T>({{}, scale}, eps, x, pass), static_cast<T*>(out));
  }
};

// `out` is the gradient of x.
struct CombinedSumGradients : CombinedSum {
  const void* grad;
  void* of_values;  // may be null

  template <typename T>
  void run_as(const Pass& pass, const auto& engine) const {
    const CombinedGradient<T> message{static_cast<const T*>(grad),
                                      static_cast<const T*>(x),
                                      static_cast<const T*>(values),
                                      how,
                                      scale,
                                      static_cast<T*>(of_values)};
    engine.reduce(pass, message, SumWithOwnRow<T>({}, eps, grad, pass), static_cast<T*>(out));
  }
};

namespace cpu {
void propagate(const Propagation& job, const Pass& pass, Workspace& workspace);
void sum_combined(const CombinedSum& job, const Pass& pass, Workspace& workspace);
void differentiate_combined(const CombinedSumGradients& job, const Pass& pass,
                            Workspace& workspace);
}  // namespace cpu

TORCH_EXT_LAUNCHER void launch_propagate(const Propagation& job, const Pass& pass,
                                         Workspace& workspace, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_sum_combined(const CombinedSum& job, const Pass& pass,
                                            Workspace& workspace, StreamHandle stream);
TORCH_EXT_LAUNCHER void launch_differentiate_combined(const CombinedSumGradients& job,
                                                      const Pass& pass, Workspace& workspace,
                                                      StreamHandle stream);

}  // namespace torch_ext::ops
