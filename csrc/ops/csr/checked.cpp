// The ops that build a CSR from what a user gave. They wait for the device, so that bad structure
// is an exception that names its place, and sorted input skips the sort.
#include <ATen/ops/zeros.h>

#include <optional>
#include <string>
#include <tuple>

#include "binding/device.h"
#include "binding/registration.h"
#include "ops/csr/coo.h"

#define TORCH_EXT_REQUIRE_VALUE(checks, condition, ...) \
  TORCH_CHECK_INDEX(condition, "torch_ext.", (checks).op(), ": ", __VA_ARGS__)

namespace torch_ext::ops {
namespace {

using at::Tensor;

// indptr, indices, the order if it is not the caller's, and the numbers of distinct cells in all
// and on the diagonal.
using Checked = std::tuple<Tensor, Tensor, std::optional<Tensor>, int64_t, int64_t>;

int64_t value_at(const Tensor& tensor, int64_t position) {
  return tensor[position].item<int64_t>();
}

std::optional<int64_t> first_true(const Tensor& flags) {
  if (!flags.any().item<bool>()) return std::nullopt;
  return flags.view(at::kByte).argmax().item<int64_t>();
}

// What a format calls the parts of the matrix that is checked.
struct Words {
  const char* row_ids = "row";
  const char* col_ids = "col";
  const char* rows = "rows";
  const char* cols = "columns";
};

constexpr Words kOfCsr{.col_ids = "indices"};
// It is checked as its transpose.
constexpr Words kOfCsc{.col_ids = "indices", .rows = "columns", .cols = "rows"};
constexpr Words kOfEdges{"edge_index[1]", "edge_index[0]", "target nodes", "source nodes"};

Survey survey(const Coo& any_cells) {
  const Coo cells = any_cells.contiguous();
  Survey total;
  const auto on_gpu = [&](const CellList& all, Survey* result, auto stream) {
    const Tensor bytes = at::zeros({sizeof(Survey)}, cells.row.options().dtype(at::kByte));
    TORCH_EXT_ON_GPU(launch_survey)(all, static_cast<Survey*>(bytes.mutable_data_ptr()), stream);
    *result = *static_cast<const Survey*>(bytes.cpu().const_data_ptr());
  };
  on_device_of(cells.row, cpu::survey, on_gpu, cells.list(), &total);
  return total;
}

Survey checked_survey(const OpChecks& check, const Coo& cells, const Words& words) {
  const Survey found = survey(cells);
  if (found.from_first_outside == 0) return found;
  const int64_t at = cells.row.numel() - found.from_first_outside;
  const int64_t row = value_at(cells.row, at);
  TORCH_EXT_REQUIRE_VALUE(check, row >= 0 && row < cells.num_rows, words.row_ids, "[", at, "] is ",
                          row, ", out of range for ", cells.num_rows, " ", words.rows);
  TORCH_EXT_REQUIRE_VALUE(check, false, words.col_ids, "[", at, "] is ", value_at(cells.col, at),
                          ", out of range for ", cells.num_cols, " ", words.cols);
}

Coo checked_csr(const OpChecks& check, const Tensor& indptr, const Tensor& indices,
                int64_t num_rows, int64_t num_cols, const Words& words) {
  check.pattern(indptr, indices);
  check.matrix_shape(num_rows, num_cols);
  TORCH_EXT_REQUIRE(check, indptr.numel() == num_rows + 1, "indptr must have ", num_rows + 1,
                    " offsets for ", num_rows, " ", words.rows, ", got ", indptr.numel());
  const int64_t nnz = indices.numel();
  TORCH_EXT_REQUIRE_VALUE(check, value_at(indptr, 0) == 0, "indptr[0] is ", value_at(indptr, 0),
                          ", and must be 0");
  const Tensor ends = indptr.slice(0, 1).to(at::kLong);
  const auto bad = first_true(ends.lt(indptr.slice(0, 0, -1)).logical_or_(ends.gt(nnz)));
  TORCH_EXT_REQUIRE_VALUE(check, !bad, "indptr[", *bad + 1, "] is ", value_at(ends, *bad),
                          ", and must be from ", value_at(indptr, *bad),
                          " to the number of indices, ", nnz);
  TORCH_EXT_REQUIRE_VALUE(check, value_at(indptr, -1) == nnz, "indptr[", num_rows, "] is ",
                          value_at(indptr, -1), ", and must be the number of indices, ", nnz);
  return Coo::from_csr(indptr, indices, num_cols);
}

Checked build(const OpChecks& check, const Coo& cells, const Words& words) {
  Survey found = checked_survey(check, cells, words);
  if (found.descents == 0) {
    // A copy, so that nothing the caller does later can undo the check.
    const Tensor indices = cells.col.to(cells.col_dtype(), /*non_blocking=*/false, /*copy=*/true,
                                        at::MemoryFormat::Contiguous);
    return {cells.indptr(), indices, std::nullopt, found.distinct, found.distinct_on_diagonal};
  }
  const auto [sorted, order] = cells.sorted();
  const Tensor indptr = sorted.indptr();
  found = survey(sorted);
  return {indptr, sorted.col, order, found.distinct, found.distinct_on_diagonal};
}

// `format` is "coo", "edges", "csr" or "csc". The shape of the last is that of its transpose.
Checked from_format(const std::string& caller, std::string_view format, const Tensor& first,
                    const Tensor& second, int64_t num_rows, int64_t num_cols) {
  const OpChecks check(caller.c_str());
  if (format == "csr" || format == "csc") {
    const Words& words = format == "csr" ? kOfCsr : kOfCsc;
    return build(check, checked_csr(check, first, second, num_rows, num_cols, words), words);
  }
  const Coo cells{first, second, num_rows, num_cols};
  cells.check(check);
  return build(check, cells, format == "edges" ? kOfEdges : Words{});
}

Checked from_coo(const Tensor& row, const Tensor& col, int64_t num_rows, int64_t num_cols) {
  return from_format("CSR.from_coo", "coo", row, col, num_rows, num_cols);
}

Checked from_csr(const Tensor& indptr, const Tensor& indices, int64_t num_rows, int64_t num_cols) {
  return from_format("CSR.from_csr", "csr", indptr, indices, num_rows, num_cols);
}

void check_order(const OpChecks& check, const Coo& cells, const Tensor& any_order) {
  check.index_list("order", any_order);
  check.same_device("order", any_order, "indices", cells.col);
  check.same_shape("order", any_order, "indices", cells.col);
  const Tensor order = any_order.to(at::kLong);
  auto bad = first_true(order.lt(0).logical_or_(order.ge(order.numel())));
  TORCH_EXT_REQUIRE_VALUE(check, !bad, "order[", *bad, "] is ", value_at(order, *bad),
                          ", out of range for ", order.numel(), " entries");
  const Tensor listed = at::zeros(order.sizes(), order.options().dtype(at::kBool));
  bad = first_true(listed.index_fill_(0, order, true).logical_not_());
  TORCH_EXT_REQUIRE_VALUE(check, !bad, "order lacks entry ", *bad);
  bad = first_true(
      cells.row.diff().eq(0).logical_and_(cells.col.diff().eq(0)).logical_and_(order.diff().lt(0)));
  TORCH_EXT_REQUIRE_VALUE(check, !bad, "order must ascend among duplicates, but order[", *bad + 1,
                          "] is ", value_at(order, *bad + 1));
}

// Keeps the tensors that it is given, which may be mapped from a file or shared between processes.
Checked from_saved(const Tensor& indptr, const Tensor& indices, const std::optional<Tensor>& order,
                   int64_t num_rows, int64_t num_cols) {
  constexpr OpChecks kCheck("CSR: the saved pattern is damaged");
  const Coo cells = checked_csr(kCheck, indptr, indices, num_rows, num_cols, kOfCsr);
  const Survey found = checked_survey(kCheck, cells, kOfCsr);
  TORCH_EXT_REQUIRE_VALUE(kCheck, found.descents == 0, "indices must ascend within each row");
  if (order) check_order(kCheck, cells, *order);
  return {indptr, indices, order, found.distinct, found.distinct_on_diagonal};
}

// Only for real devices. A kernel for every dispatch key would be handed tensor subclasses too,
// which have no memory to read.
template <auto Function>
void define_checked(torch::Library& library, const std::string& start) {
  OpDefinition(library,
               start + ", int num_rows, int num_cols) -> (Tensor, Tensor, Tensor?, int, int)",
               Traced::kNever)
      .kernel<Function>({c10::DispatchKey::CPU, c10::DispatchKey::CUDA})
      .no_autograd();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_checked<from_format>(library,
                              "_csr_from(str caller, str format, Tensor first, Tensor second");
  define_checked<from_coo>(library, "_csr_from_coo(Tensor row, Tensor col");
  define_checked<from_csr>(library, "_csr_from_csr(Tensor indptr, Tensor indices");
  define_checked<from_saved>(library,
                             "_csr_from_saved(Tensor indptr, Tensor indices, Tensor? order");
}

}  // namespace torch_ext::ops
