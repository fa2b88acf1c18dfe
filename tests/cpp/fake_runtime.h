// Stands in for libcudart, with H100s that can be made to fail. For one file of a program.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <functional>
#include <map>
#include <utility>

#include "torch_ext/launch/known_devices.h"
#include "torch_ext/launch/residency.h"

namespace fake {

inline std::atomic<int> queries = 0;
inline std::atomic<int> queries_to_fail = 0;
inline std::atomic<int> live_streams = 0;
inline std::atomic<int> opt_ins = 0;
inline thread_local int device = 0;  // device d has 132 - d SMs
inline thread_local int syncs = 0;
inline thread_local cudaError_t last_error = cudaSuccess;

struct Launch {
  dim3 grid;
  dim3 block;
  void** arguments;
  size_t shared_bytes;
  cudaStream_t stream;
};
inline thread_local std::function<void(const Launch&)> on_launch;

inline cudaError_t query() {
  ++queries;
  if (queries_to_fail == 0) return cudaSuccess;
  --queries_to_fail;
  return last_error = cudaErrorInvalidDevice;
}

}  // namespace fake

// NOLINTBEGIN(misc-definitions-in-headers, readability-*)
extern "C" {

const char* cudaGetErrorName(cudaError_t) { return "cudaErrorInvalidDevice"; }
const char* cudaGetErrorString(cudaError_t) { return "invalid device ordinal"; }
cudaError_t cudaGetLastError() { return std::exchange(fake::last_error, cudaSuccess); }

cudaError_t cudaGetDevice(int* device) {
  *device = fake::device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  constexpr torch_ext::DeviceLimits kGpu = torch_ext::kH100;
  const std::map<cudaDeviceAttr, int64_t> values = {
      {cudaDevAttrMultiProcessorCount, kGpu.sm_count - device},
      {cudaDevAttrWarpSize, kGpu.warp_size},
      {cudaDevAttrMaxThreadsPerBlock, kGpu.max_threads_per_block},
      {cudaDevAttrMaxBlockDimZ, kGpu.max_block_z},
      {cudaDevAttrMaxGridDimX, kGpu.max_grid[0]},
      {cudaDevAttrMaxGridDimY, kGpu.max_grid[1]},
      {cudaDevAttrMaxGridDimZ, kGpu.max_grid[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, kGpu.shared_per_block},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, kGpu.shared_per_block_opt_in}};
  *value = values.contains(attribute) ? static_cast<int>(values.at(attribute)) : 0;
  return fake::query();
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  attributes->maxThreadsPerBlock = 1024;
  return fake::query();
}

cudaError_t cudaFuncGetName(const char** name, const void*) {
  *name = "fake_kernel";
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) {
  ++fake::opt_ins;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int block,
                                                          size_t shared_bytes) {
  *blocks =
      torch_ext::resident_blocks(torch_ext::kH100, {}, block, static_cast<int64_t>(shared_bytes));
  return fake::query();
}

cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  if (fake::on_launch) fake::on_launch({grid, block, arguments, shared_bytes, stream});
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  ++fake::live_streams;
  *stream = reinterpret_cast<cudaStream_t>(new char);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  --fake::live_streams;
  delete reinterpret_cast<char*>(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  ++fake::syncs;
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(misc-definitions-in-headers, readability-*)
