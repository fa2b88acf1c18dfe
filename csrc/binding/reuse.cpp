#include "binding/reuse.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <utility>
#include <vector>

#ifdef TORCH_EXT_WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

namespace torch_ext::ops {
namespace {

// Which elements of a storage were read, when and on which stream.
struct Reading {
  at::DimVector sizes;
  at::DimVector strides;
  int64_t offset;
  at::ScalarType dtype;
  // It misses some writes, which is why the caller has to promise. But it catches most slips.
  int64_t version;
  c10::Stream stream;
  uint64_t capture;
  Purpose purpose;

  bool operator==(const Reading&) const = default;
};

struct Remembered {
  // A weak pointer keeps the address from being taken by another storage.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;
  Reading reading;
  unsigned parts;
  Groupings groupings;
};

thread_local bool is_reusing = false;
thread_local bool has_promise = false;
thread_local std::vector<Remembered> remembered;

// What one CUDA graph captured is of no use outside it. 0 if none is being captured.
uint64_t capture_on([[maybe_unused]] const c10::Stream& stream) {
#ifdef TORCH_EXT_WITH_CUDA
  if (stream.device().is_cuda()) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    C10_CUDA_CHECK(cudaStreamGetCaptureInfo(c10::cuda::CUDAStream(stream), &status, &id));
    if (status == cudaStreamCaptureStatusActive) return id + 1;
  }
#endif
  return 0;
}

}  // namespace

bool set_reuse(bool is_on, bool is_promised) {
  if (!is_reusing) has_promise = is_promised;
  if (!is_on) remembered.clear();
  return std::exchange(is_reusing, is_on);
}

bool can_reuse(const at::Tensor& index) {
  return is_reusing && !at::isTensorSubclassLike(index) && (has_promise || !index.is_inference());
}

Groupings reused(const at::Tensor& index, const Purpose& purpose, unsigned parts,
                 c10::function_ref<Groupings(unsigned parts)> group) {
  const c10::Stream stream =
      c10::impl::VirtualGuardImpl(index.device().type()).getStream(index.device());
  const Reading reading{at::DimVector(index.sizes()),
                        at::DimVector(index.strides()),
                        index.storage_offset(),
                        index.scalar_type(),
                        index.is_inference() ? 0 : index._version(),
                        stream,
                        capture_on(stream),
                        purpose};
  const auto is_same = [&,
                        storage = index.storage().unsafeGetStorageImpl()](const Remembered& one) {
    return one.storage._unsafe_get_target() == storage && one.reading == reading;
  };
  if (const auto found = std::ranges::find_if(remembered, is_same); found != remembered.end()) {
    if ((parts & ~found->parts) == 0) return found->groupings;
    parts |= found->parts;
  }
  std::erase_if(remembered,
                [&](const Remembered& one) { return one.storage.expired() || is_same(one); });
  Groupings groupings = group(parts);
  remembered.push_back({index.storage().getWeakStorageImpl(), reading, parts, groupings});
  return groupings;
}

}  // namespace torch_ext::ops
