// Loads and stores of any trivially copyable type, in the widest words that its alignment allows.
// On the host and on ROCm they are plain accesses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "torch_ext/kernel/pack.h"

namespace torch_ext {
namespace detail {

#if defined(__CUDACC__) && !defined(__HIP__)
template <size_t Alignment>
using Word = std::conditional_t<
    Alignment == 1, unsigned char,
    std::conditional_t<Alignment == 2, unsigned short,
                       std::conditional_t<Alignment == 4, unsigned,
                                          std::conditional_t<Alignment == 8, uint2, uint4>>>>;

template <typename T>
struct Words {
  using Type = Word<alignof(T)>;
  static constexpr int kCount = sizeof(T) / sizeof(Type);
  Type at[kCount];
};

template <typename T, typename LoadWord>
__device__ T load_words(const T* address, LoadWord load_word) {
  using Word = typename Words<T>::Type;
  Words<T> words;
  TORCH_EXT_UNROLL
  for (int i = 0; i < Words<T>::kCount; ++i) {
    words.at[i] = load_word(reinterpret_cast<const Word*>(address) + i);
  }
  return torch_ext::bit_cast<T>(words);
}
#endif

template <typename T>
TORCH_EXT_HOST_DEVICE T copy_from(const T* address) {
  return torch_ext::bit_cast<T>(*address);
}

}  // namespace detail

// For global memory that nothing writes while the kernel runs.
template <typename T>
TORCH_EXT_HOST_DEVICE T load_read_only(const T* address) {
#ifdef __CUDA_ARCH__
  return detail::load_words(address, [](const auto* word) { return __ldg(word); });
#else
  return detail::copy_from(address);
#endif
}

// For global memory that will not be needed again: it is the first to leave the caches.
template <typename T>
TORCH_EXT_HOST_DEVICE T load_streaming(const T* address) {
#ifdef __CUDA_ARCH__
  return detail::load_words(address, [](const auto* word) { return __ldcs(word); });
#else
  return detail::copy_from(address);
#endif
}

template <typename T>
TORCH_EXT_HOST_DEVICE void store_streaming(T* address, const T& value) {
#if defined(__CUDA_ARCH__) && defined(__NVCC__)  // clang has no __stcs
  using Words = detail::Words<T>;
  const auto words = torch_ext::bit_cast<Words>(value);
  TORCH_EXT_UNROLL
  for (int i = 0; i < Words::kCount; ++i) {
    __stcs(reinterpret_cast<typename Words::Type*>(address) + i, words.at[i]);
  }
#else
  *address = value;
#endif
}

// `first` must be aligned for the pack.
template <typename T, int N = kPackSize<T>>
TORCH_EXT_HOST_DEVICE Pack<T, N> load_pack(const T* first) {
  return load_read_only(reinterpret_cast<const Pack<T, N>*>(first));
}

// For memory that the kernel may also write.
template <typename T, int N = kPackSize<T>>
TORCH_EXT_HOST_DEVICE Pack<T, N> load_mutable_pack(const T* first) {
  const auto* pack = reinterpret_cast<const Pack<T, N>*>(first);
#ifdef __CUDA_ARCH__
  return detail::load_words(pack, [](const auto* word) { return *word; });
#else
  return detail::copy_from(pack);
#endif
}

template <typename T, int N>
TORCH_EXT_HOST_DEVICE void store_pack(T* first, const Pack<T, N>& pack) {
#ifdef __CUDA_ARCH__
  using Words = detail::Words<Pack<T, N>>;
  *reinterpret_cast<Words*>(first) = torch_ext::bit_cast<Words>(pack);
#else
  __builtin_memcpy(first, &pack, sizeof(pack));
#endif
}

}  // namespace torch_ext
