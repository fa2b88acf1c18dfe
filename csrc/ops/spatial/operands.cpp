#include "ops/spatial/operands.h"

#include <unistd.h>

#include <stdexcept>
#include <string_view>
#include <unordered_map>

#include "binding/device.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

int64_t total_memory([[maybe_unused]] at::Device device) {
#ifdef TORCH_EXT_WITH_CUDA
  if (device.is_cuda()) {
    const c10::cuda::CUDAGuard guard(device);
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    return static_cast<int64_t>(total);
  }
#endif
  return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE);
}

}  // namespace

void check_batch(const OpChecks& check, const char* name, const Tensor& batch,
                 const char* points_name, const Tensor& points) {
  if (!batch.defined()) return;
  check.index_list(name, batch);
  check.same_device(name, batch, points_name, points);
  // A ValueError, as in torch_cluster.
  TORCH_CHECK_VALUE(holds(batch.sym_size(0).sym_eq(points.sym_size(0))), "torch_ext.", check.op(),
                    ": ", name, " must have a graph for each of the ", points.sym_size(0),
                    " points, got ", batch.sym_size(0));
}

void check_point_count(const OpChecks& check, const char* name, const Tensor& points) {
  TORCH_EXT_REQUIRE(check, points.size(0) <= kMostPoints, name, " may have at most ", kMostPoints,
                    " points, got ", points.size(0));
}

Tensor as_matrix(const Tensor& points, at::ScalarType dtype) {
  const Tensor rows = points.dim() == 1 ? points.unsqueeze(1) : points.flatten(1);
  return (rows.scalar_type() == dtype ? rows : rows.to(dtype)).contiguous();
}

int64_t most_pairs(at::Device device, int64_t bytes_per_pair) {
  thread_local std::unordered_map<at::Device, int64_t> memories;
  int64_t& bytes = memories[device];
  if (bytes == 0) bytes = total_memory(device);
  return bytes / bytes_per_pair;
}

void require_room(const OpChecks& check, int64_t pairs, at::Device device, int64_t bytes_per_pair) {
  // No device is smaller, and so a small call need not ask.
  constexpr int64_t kSurelyFits = 1 << 22;
  TORCH_CHECK_WITH(OutOfMemoryError,
                   pairs <= kSurelyFits || pairs <= most_pairs(device, bytes_per_pair),
                   "torch_ext.", check.op(), ": the result is too large for memory: ", pairs,
                   " pairs of ", bytes_per_pair, " bytes, where ", device, " has room for ",
                   most_pairs(device, bytes_per_pair));
}

void raise_fault(const OpChecks& check, uint64_t word) {
  try {
    Faults::announce_first(word);
  } catch (const std::out_of_range& error) {
    const std::string_view message = error.what();
    const std::string text = c10::str("torch_ext.", check.op(), message.substr(message.find(':')));
    TORCH_CHECK_WITH(OutOfMemoryError, word < Faults::word_for(Fault::kTooManyPairs, 0), text);
    TORCH_CHECK_VALUE(false, text);
  }
}

RowStarts::RowStarts(const Tensor& beside, int64_t rows, bool may_wait)
    : words_(at::empty({rows + 1 + Faults::kWords}, beside.options().dtype(at::kLong))),
      rows_(rows),
      may_wait_(may_wait) {}

Faults RowStarts::faults() const {
  return {reinterpret_cast<uint64_t*>(starts() + rows_ + 1), may_wait_ || words_.is_cpu()};
}

int64_t RowStarts::total(const OpChecks& check) const {
  const Tensor on_host = words_.slice(0, rows_, rows_ + 2).cpu();
  const auto* words = on_host.const_data_ptr<int64_t>();
  raise_fault(check, words[1]);
  return words[0];
}

void RowStarts::raise_known_fault(const OpChecks& check) const {
  if (words_.is_cpu()) raise_fault(check, *faults().first);
}

}  // namespace torch_ext::ops
