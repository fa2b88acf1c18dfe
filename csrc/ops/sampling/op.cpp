// The ops that draw once. The randomness comes in as a seed tensor, which torch draws, so they are
// pure, and follow generators, torch.compile and graph replays without knowing of them.
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <tuple>

#include "binding/registration.h"
#include "ops/sampling/sampler.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

void check_list(const OpChecks& check, const char* name, const Tensor& list, const Tensor& indptr) {
  check.index_list(name, list);
  check.same_device(name, list, "indptr", indptr);
}

std::tuple<Tensor, Tensor> csr_sample_neighbors(const Tensor& indptr, const Tensor& indices,
                                                const OptionalTensor& edge_ids,
                                                c10::SymInt num_cols, const Tensor& any_rows,
                                                c10::SymInt k, const Tensor& any_seed,
                                                const OptionalTensor& weights, bool replace) {
  constexpr OpChecks kCheck("csr_sample_neighbors");
  const Graph given{{indptr, indices, tensor_of(edge_ids)}, num_cols, tensor_of(weights), {}};
  given.check(kCheck);
  check_list(kCheck, "rows", any_rows, indptr);
  kCheck.not_negative("k", k);
  kCheck.seed(any_seed, indptr);
  const Tensor cols = empty_longs(indptr, {any_rows.sym_size(0), k});
  const Tensor ids = empty_longs(indptr, cols.sym_sizes());
  if (cols.is_meta() || cols.numel() == 0) return {cols, ids};

  const Graph graph = given.contiguous();
  const Tensor rows = any_rows.contiguous();
  const Tensor seed = any_seed.contiguous();
  Draw draw{.graph = graph.population(),
            .frontier = all_of(rows),
            .fanout = {k.expect_int(), replace},
            .seed = seed.const_data_ptr<int64_t>(),
            .padding = -1};
  WorkspaceBeside workspace(indptr);
  measure_rows(draw, indptr, workspace);
  fill_slots(draw, cols, ids, workspace);
  return {cols, ids};
}

// The indptr, indices and ids of those rows. It waits to learn their size.
std::tuple<Tensor, Tensor, Tensor> select_rows(const Tensor& indptr, const Tensor& indices,
                                               const OptionalTensor& edge_ids, int64_t num_cols,
                                               const Tensor& any_rows) {
  constexpr OpChecks kCheck("_select_rows");
  const Graph given{{indptr, indices, tensor_of(edge_ids)}, num_cols, {}, {}};
  given.check(kCheck);
  check_list(kCheck, "rows", any_rows, indptr);
  const KeptPastInference kept(indptr);
  const Graph graph = given.contiguous();
  const Tensor rows = any_rows.contiguous();
  const Draw draw{.graph = graph.population(), .frontier = all_of(rows), .fanout = {Fanout::kAll}};
  const Drawn drawn = draw_hop(draw, indptr, Room::kExact, false);
  return {drawn.starts, drawn.keys, drawn.entries};
}

// The nodes, and with `WithEntries` where each step's entry is stored.
template <bool WithEntries>
auto random_walk(const Tensor& any_indptr, const Tensor& any_indices, const Tensor& any_starts,
                 c10::SymInt length, const Tensor& any_seed, double p, double q) {
  constexpr OpChecks kCheck(WithEntries ? "_walk_with_entries" : "csr_random_walk");
  kCheck.pattern(any_indptr, any_indices);
  check_list(kCheck, "starts", any_starts, any_indptr);
  kCheck.not_negative("length", length);
  kCheck.seed(any_seed, any_indptr);
  // Past this, the least of the three weights would round to 0 beside the greatest.
  const auto is_usable = [](double value) { return value >= 1e-100 && value <= 1e100; };
  TORCH_EXT_REQUIRE(kCheck, is_usable(p) && is_usable(q),
                    "p and q must be positive, from 1e-100 to 1e100, got ", p, " and ", q);
  const Tensor nodes = empty_longs(any_indptr, {any_starts.sym_size(0), length + 1});
  const Tensor entries = WithEntries ? empty_longs(nodes, {nodes.sym_size(0), length}) : Tensor();
  std::conditional_t<WithEntries, std::tuple<Tensor, Tensor>, Tensor> result;
  if constexpr (WithEntries) {
    result = {nodes, entries};
  } else {
    result = nodes;
  }
  if (nodes.is_meta()) return result;

  const Tensor indptr = any_indptr.contiguous();
  const Tensor indices = any_indices.contiguous();
  const Tensor starts = any_starts.contiguous();
  const Tensor seed = any_seed.contiguous();
  const double least = std::min({p, 1.0, q});
  const Walks walks{.offsets = offsets_of(indptr, indices.numel()),
                    .indices = index_array(indices),
                    .starts = index_array(starts),
                    .count = starts.numel(),
                    .length = length.expect_int(),
                    .back = least / p,
                    .near = least,
                    .far = least / q,
                    .seed = seed.const_data_ptr<int64_t>(),
                    .nodes = nodes.mutable_data_ptr<int64_t>(),
                    .entries = WithEntries ? entries.mutable_data_ptr<int64_t>() : nullptr};
  on_device_of(indptr, cpu::walk, TORCH_EXT_ON_GPU(launch_walks), walks);
  return result;
}

// table[ids], but from `cache` where rows.h says that it has the row.
Tensor read_rows(const Tensor& any_table, const Tensor& any_ids, const Tensor& any_cache,
                 const OptionalTensor& any_places) {
  constexpr OpChecks kCheck("_read_rows");
  kCheck.not_0d("table", any_table);
  kCheck.index_list("ids", any_ids);
  kCheck.same_device("ids", any_ids, "table", any_table);
  kCheck.same_device("cache", any_cache, "table", any_table);
  kCheck.same_dtype("cache", any_cache, "table", any_table);
  kCheck.same_features("cache", any_cache, "table", any_table);
  if (any_places) {
    kCheck.index_list("places", *any_places);
    kCheck.same_device("places", *any_places, "table", any_table);
    kCheck.row_count("places", *any_places, any_table.sym_size(0), "rows");
  }
  c10::SymDimVector shape(any_table.sym_sizes());
  shape[0] = any_ids.sym_size(0);
  Tensor out = at::empty_symint(shape, any_table.options());
  if (out.is_meta() || out.numel() == 0) return out;

  const Tensor table = any_table.contiguous();
  const Tensor ids = any_ids.contiguous();
  const Tensor cache = any_cache.contiguous();
  const Tensor places = contiguous_if_given(tensor_of(any_places));
  const RowReads reads{.table = static_cast<const char*>(table.const_data_ptr()),
                       .table_rows = table.size(0),
                       .row_bytes = out.numel() / ids.numel() * out.element_size(),
                       .cache = static_cast<const char*>(cache.const_data_ptr()),
                       .cache_rows = cache.size(0),
                       .places = index_array(places),
                       .ids = index_array(ids),
                       .count = ids.numel(),
                       .out = static_cast<char*>(out.mutable_data_ptr())};
  on_device_of(table, cpu::read_rows, TORCH_EXT_ON_GPU(launch_row_reads), reads);
  return out;
}

// A tensor of that GPU whose memory is the pinned tensor's. Kernels read it over the bus.
Tensor view_on_gpu([[maybe_unused]] const Tensor& pinned, [[maybe_unused]] at::Device device) {
  constexpr OpChecks kCheck("_view_on_gpu");
#ifdef TORCH_EXT_WITH_CUDA
  TORCH_EXT_REQUIRE(kCheck, device.is_cuda() && device.has_index(),
                    "device must be a GPU with a number, got ", device);
  if (pinned.numel() == 0) return pinned.to(device);
  TORCH_EXT_REQUIRE(kCheck, pinned.is_pinned(), "the tensor must be in pinned memory");
  const c10::cuda::CUDAGuard guard(device);
  void* address = nullptr;
  C10_CUDA_CHECK(cudaHostGetDevicePointer(&address, pinned.data_ptr(), 0));
  // PyTorch would reuse the memory while kernels still read it. A capture begins with none running.
  const auto release = [pinned, index = device.index()](void* /*address*/) {
    int current = 0;
    if (cudaGetDevice(&current) != cudaSuccess) return;  // the process is ending
    const c10::cuda::CUDAGuard there(index);
    auto status = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(c10::cuda::getCurrentCUDAStream(), &status);
    if (status == cudaStreamCaptureStatusNone) cudaDeviceSynchronize();
  };
  return at::for_blob(address, pinned.sizes())
      .strides(pinned.strides())
      .deleter(release)
      .options(at::TensorOptions(device).dtype(pinned.dtype()))
      .target_device(device)
      .make_tensor();
#else
  TORCH_EXT_REQUIRE(kCheck, false, "built without CUDA. `python -m torch_ext` says why");
#endif
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  using c10::DispatchKey;
  define_op<csr_sample_neighbors>(
      library,
      "csr_sample_neighbors(Tensor indptr, Tensor indices, Tensor? edge_ids, SymInt num_cols, "
      "Tensor rows, SymInt k, Tensor seed, Tensor? weights=None, *, bool replace=False) "
      "-> (Tensor cols, Tensor ids)")
      .no_autograd();
  const std::string walks =
      "(Tensor indptr, Tensor indices, Tensor starts, SymInt length, Tensor seed, *, float p=1, "
      "float q=1) -> ";
  define_op<random_walk<false>>(library, "csr_random_walk" + walks + "Tensor").no_autograd();
  define_op<random_walk<true>>(library, "_walk_with_entries" + walks + "(Tensor, Tensor)")
      .no_autograd();
  define_op<read_rows>(
      library, "_read_rows(Tensor table, Tensor ids, Tensor cache, Tensor? places) -> Tensor")
      .no_autograd();
  OpDefinition(library,
               "_select_rows(Tensor indptr, Tensor indices, Tensor? edge_ids, int num_cols, "
               "Tensor rows) -> (Tensor, Tensor, Tensor)",
               Traced::kNever)
      .kernel<select_rows>({DispatchKey::CPU, DispatchKey::CUDA})
      .no_autograd();
  OpDefinition(library, "_view_on_gpu(Tensor pinned, Device device) -> Tensor", Traced::kNever)
      .kernel<view_on_gpu>({DispatchKey::CPU})
      .no_autograd();
}

}  // namespace torch_ext::ops
