// Loops on the GPU in one line each. They are asynchronous on the stream given.
//
// A `size` is a policy, a config, or a function that makes one from the number of threads wanted.
// The kernels stride, so any grid will do.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "torch_ext/kernel/access.h"
#include "torch_ext/kernel/grid_stride.h"
#include "torch_ext/launch/launch.h"

namespace torch_ext {
namespace detail {

struct DefaultSize {
  Vectorized operator()(int64_t threads) const { return Vectorized(threads); }
};

template <typename Body>
__global__ void parallel_for_kernel(int64_t count, Body body) {
  for (const int64_t i : grid_stride(count)) body(i);
}

template <typename Out, typename Function, int... I, typename... Packs>
__device__ Pack<Out, sizeof...(I)> apply_to_packs(Function& function,
                                                  std::integer_sequence<int, I...> /*positions*/,
                                                  const Packs&... packs) {
  const auto at = [&]([[maybe_unused]] int i) {
    return static_cast<Out>(function(packs.at[i]...));
  };
  return {{at(I)...}};
}

// `packs` packs of N follow the first `head` elements. What is around them goes one at a time.
template <int N, typename Function, typename Out, typename... In>
__global__ void transform_kernel(int64_t count, int64_t head, int64_t packs, Function function,
                                 Out* out, const In*... in) {
  // A thread usually has one pack, and unrolling would cost it a division.
  TORCH_EXT_UNROLL_BY(1)
  for (const int64_t pack : grid_stride(packs)) {
    const int64_t i = head + pack * N;
    store_pack(out + i, apply_to_packs<Out>(function, std::make_integer_sequence<int, N>{},
                                            load_mutable_pack<In, N>(in + i)...));
  }
  TORCH_EXT_UNROLL_BY(1)
  for (const int64_t loose : grid_stride(count - packs * N)) {
    const int64_t i = loose < head ? loose : loose + packs * N;
    out[i] = static_cast<Out>(function(in[i]...));
  }
}

template <int N, typename T>
bool starts_pack(const T* element) {
  return reinterpret_cast<uintptr_t>(element) % alignof(Pack<T, N>) == 0;
}

template <typename T>
struct Constant {
  T value;
  __device__ T operator()() const { return value; }
};

}  // namespace detail

// body(i) for each i in [0, count). nvcc needs --extended-lambda for a __device__ lambda.
template <typename Body, typename Size = detail::DefaultSize>
void parallel_for(StreamHandle stream, int64_t count, const Body& body, const Size& size = {}) {
  launch(detail::parallel_for_kernel<Body>, detail::size_for(size, count), stream, count, body);
}

// out[i] = function(in[i]...), in 16-byte accesses where the arrays' alignment allows. `out` may be
// one of the inputs, but must not overlap one otherwise.
template <typename Size, typename Function, typename Out, typename... In>
void transform(const Size& size, StreamHandle stream, int64_t count, const Function& function,
               Out* out, const In*... in) {
  detail::require_range("count", count, 0);
  // The widest type moves 16 bytes a thread.
  constexpr int kSize = std::min({kPackSize<Out>, kPackSize<In>...});
  const int64_t head = std::min(count, elements_until_aligned(out, alignof(Pack<Out, kSize>)));
  // Arrays that are misaligned in different ways have no pack in common.
  const int64_t packs = (detail::starts_pack<kSize>(in + head) && ...) ? (count - head) / kSize : 0;
  launch(detail::transform_kernel<kSize, Function, Out, In...>,
         detail::size_for(size, packs > 0 ? packs : count), stream, count, head, packs, function,
         out, in...);
}

template <typename Function, typename Out, typename... In>
void transform(StreamHandle stream, int64_t count, const Function& function, Out* out,
               const In*... in) {
  torch_ext::transform(detail::DefaultSize{}, stream, count, function, out, in...);
}

template <typename Value, typename T, typename Size = detail::DefaultSize>
void fill(StreamHandle stream, int64_t count, const Value& value, T* out, const Size& size = {}) {
  torch_ext::transform(size, stream, count, detail::Constant<T>{static_cast<T>(value)}, out);
}

}  // namespace torch_ext
