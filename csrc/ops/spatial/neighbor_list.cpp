#include <tuple>

#include "binding/device.h"
#include "binding/registration.h"
#include "ops/spatial/cell_list.h"
#include "ops/spatial/operands.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;
using Pairs = std::tuple<Tensor, Tensor, Tensor, Tensor>;

constexpr OpChecks kCheck("neighbor_list");
constexpr int64_t kBytesPerPair = 2 * sizeof(int64_t) + sizeof(Image);

struct Systems {
  Tensor pos;
  double cutoff;
  Tensor batch;
  Tensor cell;
  Tensor pbc;

  void check() const {
    kCheck.dtype("pos", pos, kCoordinateDtypes);
    kCheck.rank("pos", pos, 2);
    kCheck.shape("pos", pos, {pos.sym_size(0), 3});
    TORCH_EXT_REQUIRE(kCheck, cutoff >= 0, "cutoff must not be negative or NaN, got ", cutoff);
    check_batch(kCheck, "batch", batch, "pos", pos);
    TORCH_EXT_REQUIRE(kCheck, cell.defined() || !pbc.defined(), "pbc needs a cell");
    if (!cell.defined()) return;
    kCheck.dtype("cell", cell, kCoordinateDtypes);
    check_one_or_each("cell", cell, {3, 3});
    if (!pbc.defined()) return;
    kCheck.dtype("pbc", pbc, DtypeSet("bool", {at::kBool}));
    check_one_or_each("pbc", pbc, {3});
    if (cell.dim() == 3 && pbc.dim() == 2) kCheck.row_count("pbc", pbc, cell.sym_size(0), "cells");
  }

  void check_one_or_each(const char* name, const Tensor& tensor, c10::SymDimVector shape) const {
    kCheck.same_device(name, tensor, "pos", pos);
    if (std::cmp_greater(tensor.dim(), shape.size())) {
      shape.insert(shape.begin(), tensor.sym_size(0));
    }
    kCheck.shape(name, tensor, shape);
  }

  [[nodiscard]] Pairs empty_pairs(const c10::SymInt& capacity) const {
    const auto longs = pos.options().dtype(at::kLong);
    return {at::empty_symint({capacity}, longs), at::empty_symint({capacity}, longs),
            at::empty_symint({capacity, 3}, longs.dtype(at::kInt)), at::empty({}, longs)};
  }
};

// Without a capacity, it waits to learn how many pairs there are.
Pairs find_pairs(const Systems& given, std::optional<int64_t> capacity) {
  const at::AutoDispatchBelowAutograd no_gradients;
  const at::Device device = given.pos.device();
  const int64_t count = given.pos.size(0);
  check_point_count(kCheck, "pos", given.pos);
  if (capacity) require_room(kCheck, *capacity, device, kBytesPerPair);
  if (count == 0) {
    TORCH_EXT_REQUIRE(kCheck, capacity.value_or(0) == 0,
                      "with no points, there is none to pad with, so capacity must be 0");
    Pairs none = given.empty_pairs(0);
    std::get<3>(none).zero_();
    return none;
  }

  const bool has_cell = given.cell.defined();
  at::ScalarType dtype = dtype_for_distances(given.pos.scalar_type());
  if (has_cell && given.cell.scalar_type() != dtype) dtype = at::kDouble;
  const Tensor pos = as_matrix(given.pos, dtype);
  const Tensor batch = contiguous_if_given(given.batch);
  const Tensor cell = has_cell ? as_matrix(given.cell, dtype) : Tensor();
  const Tensor pbc = contiguous_if_given(given.pbc);
  const int64_t cell_count = has_cell ? cell.numel() / 9 : 1;
  const int64_t pbc_count = pbc.defined() ? pbc.numel() / 3 : 1;
  TORCH_EXT_REQUIRE(kCheck, cell_count > 0 && pbc_count > 0,
                    "there are points, but cell or pbc is for no graphs");
  TORCH_EXT_REQUIRE(kCheck, batch.defined() || std::max(cell_count, pbc_count) == 1,
                    "cell or pbc is for ", std::max(cell_count, pbc_count),
                    " graphs, which needs a batch");

  const RowStarts rows(pos, count, !capacity);
  CellList list{.dtype = dtype_of(dtype),
                .points = points_of(pos, batch),
                .cutoff = given.cutoff,
                .cells = const_data_or_null(cell),
                .cell_count = cell_count,
                .pbc = static_cast<const bool*>(const_data_or_null(pbc)),
                .pbc_count = pbc_count,
                .has_lattice_per_graph =
                    (has_cell && given.cell.dim() == 3) || (pbc.defined() && pbc.dim() == 2),
                .faults = rows.faults(),
                .most_pairs = capacity ? INT64_MAX : most_pairs(device, kBytesPerPair),
                .starts = rows.starts()};
  WorkspaceBeside workspace(pos);
  on_device_of(pos, cpu::count_pairs, TORCH_EXT_ON_GPU(launch_count_pairs), list, workspace);
  rows.raise_known_fault(kCheck);
  const int64_t known = capacity ? 0 : rows.total(kCheck);
  require_room(kCheck, known, device, kBytesPerPair);

  Pairs pairs = given.empty_pairs(capacity.value_or(known));
  const auto& [row, col, shift, total] = pairs;
  const PairList out{row.numel(), row.mutable_data_ptr<int64_t>(), col.mutable_data_ptr<int64_t>(),
                     static_cast<Image*>(shift.mutable_data_ptr()),
                     total.mutable_data_ptr<int64_t>()};
  on_device_of(pos, cpu::write_pairs, TORCH_EXT_ON_GPU(launch_write_pairs), list, out, known,
               workspace);
  return pairs;
}

Pairs neighbor_list(const Tensor& pos, double cutoff, const OptionalTensor& batch,
                    const OptionalTensor& cell, const OptionalTensor& pbc,
                    std::optional<c10::SymInt> capacity) {
  const Systems systems{pos, cutoff, tensor_of(batch), tensor_of(cell), tensor_of(pbc)};
  systems.check();
  if (capacity) kCheck.not_negative("capacity", *capacity);
  if (!pos.is_meta()) {
    return find_pairs(systems, capacity ? std::optional(capacity->expect_int()) : std::nullopt);
  }
  TORCH_EXT_REQUIRE(kCheck, capacity.has_value(),
                    "only the function torch_ext.neighbor_list can be traced without a capacity");
  return systems.empty_pairs(*capacity);
}

Pairs unpadded(const Tensor& pos, double cutoff, const OptionalTensor& batch,
               const OptionalTensor& cell, const OptionalTensor& pbc) {
  return neighbor_list(pos, cutoff, batch, cell, pbc, std::nullopt);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  const std::string systems =
      "(Tensor pos, float cutoff, *, Tensor? batch=None, Tensor? cell=None, Tensor? pbc=None";
  const std::string pairs = ") -> (Tensor row, Tensor col, Tensor shift, Tensor count)";
  define_op<neighbor_list>(library, "neighbor_list" + systems + ", SymInt? capacity=None" + pairs)
      .no_autograd();
  OpDefinition(library, "_unpadded_neighbor_list" + systems + pairs, Traced::kButWaits)
      .kernel<unpadded>({c10::DispatchKey::CPU, c10::DispatchKey::CUDA})
      .no_autograd();
}

}  // namespace torch_ext::ops
