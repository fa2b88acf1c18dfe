// Owning a stream, and waiting on one.
#pragma once

#include <type_traits>
#include <utility>

#include "torch_ext/launch/error.h"

namespace torch_ext {

inline void synchronize(StreamHandle stream) {
  TORCH_EXT_CUDA_CHECK(cudaStreamSynchronize(stream));
}

// A new stream on the current device, which does not wait for the default stream. Work that is
// queued when it is destroyed still runs.
class Stream {
 public:
  Stream() { TORCH_EXT_CUDA_CHECK(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking)); }

  Stream(Stream&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}

  Stream& operator=(Stream&& other) noexcept {
    Stream taken(std::move(other));
    std::swap(handle_, taken.handle_);
    return *this;
  }

  ~Stream() {
    // A destructor cannot report, and at exit the runtime may be gone.
    if (handle_ != nullptr && cudaStreamDestroy(handle_) != cudaSuccess)
      detail::forget_last_error();
  }

  operator StreamHandle() const { return handle_; }

 private:
  StreamHandle handle_ = nullptr;
};

// The value that a device address holds once the stream's earlier work is done. Blocks.
template <typename T>
T read_scalar(const T* address, StreamHandle stream) {
  static_assert(std::is_trivially_copyable_v<T>);
  unsigned char bytes[sizeof(T)];
  TORCH_EXT_CUDA_CHECK(cudaMemcpyAsync(bytes, address, sizeof(T), cudaMemcpyDeviceToHost, stream));
  synchronize(stream);
  return torch_ext::bit_cast<T>(bytes);
}

}  // namespace torch_ext
