// The light pattern: entries grouped by row, each row's in the order in which they were listed.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/GradMode.h>

#include <span>
#include <string>

#include "binding/calls.h"
#include "binding/device.h"
#include "binding/hand_over.h"
#include "binding/registration.h"
#include "binding/reuse.h"
#include "core/bits.h"
#include "core/sort.h"
#include "ops/grouping/kernel.h"

namespace torch_ext::ops {
namespace {

using at::Tensor;

Tensor empty_ints(const Tensor& beside, const c10::SymInt& count) {
  return at::empty_symint({count}, beside.options().dtype(at::kInt));
}

int32_t* ints_or_null(const Tensor& tensor) {
  return tensor.defined() && tensor.numel() > 0 ? tensor.mutable_data_ptr<int32_t>() : nullptr;
}

// What is to be made of a list: `out` has the arrays that are wanted.
template <typename Items>
struct Task {
  Items items;
  int64_t count;
  Pattern& out;
  // A promise, which spares a long list its sort, and is then checked.
  bool ascends = false;

  [[nodiscard]] int64_t groups() const { return out.indptr.numel() - 1; }

  [[nodiscard]] Grouping<Items> into(const Pattern& arrays) const {
    return {items,
            static_cast<int32_t>(count),
            static_cast<int32_t>(groups()),
            ints_or_null(arrays.indptr),
            ints_or_null(arrays.indices),
            ints_or_null(arrays.ids)};
  }
};

// The sort carries the ids if they are wanted, and otherwise the partners, which saves a gather.
template <typename Items, typename List>
void radix_sort(const Task<Items>& task, const List& list, StreamHandle stream) {
  Pattern& out = task.out;
  const Tensor keys = empty_ints(out.indptr, task.count);
  if (task.ascends) {
    list(task.into(out), ints_or_null(keys), stream);
    out.indptr = call_checked_index_to_ptr(keys, task.groups());
    return;
  }
  const auto like = [&](const Tensor& array) {
    return array.defined() ? empty_ints(keys, task.count) : array;
  };
  const Pattern listed{Tensor(), like(out.indices), like(out.ids)};
  list(task.into(listed), ints_or_null(keys), stream);

  const Tensor sorted_keys = like(keys);
  const auto words = [](const Tensor& array) {
    return static_cast<uint32_t*>(array.mutable_data_ptr());
  };
  const bool has_ids = out.ids.defined();
  const PairSortArgs args{static_cast<int32_t>(task.count),
                          std::max(index_bits(task.groups() + 1), 1),
                          words(keys),
                          words(has_ids ? listed.ids : listed.indices),
                          words(sorted_keys),
                          words(has_ids ? out.ids : out.indices)};
  WorkspaceBeside workspace(keys);
  TORCH_EXT_ON_GPU(launch_sort_pairs)(args, workspace, stream);
  if (has_ids && out.indices.defined()) out.indices = listed.indices.index_select(0, out.ids);
  out.indptr = call_index_to_ptr(sorted_keys, task.groups() + 1).resize_({task.groups() + 1});
}

template <typename Items, typename Count, typename List>
void run(std::span<const Task<Items>> tasks, const Count& count, const List& list) {
  CountingSort<Items> sort{};
  bool is_short = true;
  for (const Task<Items>& task : tasks) {
    sort.of[sort.count++] = task.into(task.out);
    is_short &= is_short_to_count(task.count, task.groups());
  }
  on_device_of(
      tasks[0].out.indptr, [&] { cpu::count_sort(sort); },
      [&](auto stream) {
        if (is_short) return count(sort, stream);
        for (const Task<Items>& task : tasks) radix_sort(task, list, stream);
      });
}

// Past int32, the 64-bit sort of a CSR does the work.
bool is_huge(const c10::SymInt& count, const c10::SymInt& groups) {
  return dtype_to_count(count) == at::kLong || dtype_to_count(groups + 2) == at::kLong;
}

Pattern sorted_in_64_bits(const Tensor& target, const Tensor& source, const c10::SymInt& targets,
                          const c10::SymInt& sources, bool self_loops) {
  static const auto op = find_op<std::tuple<Tensor, Tensor, Tensor>(
      const Tensor&, const Tensor&, c10::SymInt, c10::SymInt, bool)>("torch_ext::_csr_of_edges");
  const auto [indptr, indices, ids] = op.call(target, source, targets, sources, self_loops);
  return {indptr, indices, ids};
}

// The indptr and edge_ids with which the segment ops work on an index in any order.
std::tuple<Tensor, Tensor> group_index(const Tensor& any_index, c10::SymInt size) {
  constexpr OpChecks kCheck("_group_index");
  kCheck.index_list("index", any_index);
  kCheck.matrix_shape(size, 1);
  const KeptPastInference kept(any_index);
  if (is_huge(any_index.sym_numel(), size)) {
    const Pattern sorted = sorted_in_64_bits(any_index, at::zeros_like(any_index), size, 1, false);
    return {sorted.indptr, sorted.ids};
  }
  Pattern out{empty_ints(any_index, size + 1), Tensor(),
              empty_ints(any_index, any_index.sym_numel())};
  if (!any_index.is_meta()) {
    const Tensor index = any_index.contiguous();
    const Task<IndexItems> task{{{index_array(index), size.expect_int()}}, index.numel(), out};
    run(std::span(&task, 1), TORCH_EXT_ON_GPU(launch_count_index),
        TORCH_EXT_ON_GPU(launch_list_index));
  }
  return {out.indptr, out.ids};
}

// indptr, indices and ids by target, and the same by source. One that is not wanted is empty.
using Arrays = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

Arrays arrays_of(const Groupings& both) {
  const auto& [own, transpose] = both;
  const auto or_empty = [&](const Tensor& array) {
    return array.defined() ? array : empty_ints(both.own.indptr, 0);
  };
  return {own.indptr,
          own.indices,
          or_empty(own.ids),
          or_empty(transpose.indptr),
          or_empty(transpose.indices),
          or_empty(transpose.ids)};
}

// The targets are row `target_row` of edge_index. Its row `sorted_row`, if it has one, ascends.
Arrays group_edges(const Tensor& any_edges, int64_t target_row, c10::SymInt targets,
                   c10::SymInt sources, bool self_loops, bool with_ids, bool with_transpose,
                   int64_t sorted_row) {
  constexpr OpChecks kCheck("_group_edges");
  kCheck.dtype("edge_index", any_edges, kIndexDtypes);
  TORCH_EXT_REQUIRE(kCheck, any_edges.dim() == 2 && holds(any_edges.sym_size(0).sym_eq(2)),
                    "edge_index must have shape [2, edges], got ", any_edges.sym_sizes());
  TORCH_EXT_REQUIRE(kCheck, target_row == 0 || target_row == 1, "target_row must be 0 or 1, got ",
                    target_row);
  kCheck.matrix_shape(targets, sources);
  const KeptPastInference kept(any_edges);
  const c10::SymInt count = any_edges.sym_size(1) + (self_loops ? targets.min(sources) : 0);
  if (is_huge(count, targets) || is_huge(count, sources)) {
    const Pattern own = sorted_in_64_bits(any_edges[target_row], any_edges[1 - target_row], targets,
                                          sources, self_loops);
    return arrays_of({own, with_transpose ? call_transpose(own, sources) : Pattern{}});
  }

  const auto room_for = [&](const c10::SymInt& groups) {
    return Pattern{empty_ints(any_edges, groups + 1), empty_ints(any_edges, count),
                   with_ids ? empty_ints(any_edges, count) : Tensor()};
  };
  Groupings out{room_for(targets), with_transpose ? room_for(sources) : Pattern{}};
  if (any_edges.is_meta()) return arrays_of(out);

  const Tensor both = any_edges.stride(1) == 1 ? any_edges : any_edges.contiguous();
  const auto row = [&](int64_t which) {
    IndexArray ids = index_array(both);
    if (ids.data != nullptr)
      ids.data = static_cast<const char*>(ids.data) + which * both.stride(0) * both.element_size();
    return ids;
  };
  const Edges edges{row(target_row),      row(1 - target_row),  both.size(1),
                    targets.expect_int(), sources.expect_int(), self_loops};
  const Task<EdgeItems> tasks[] = {
      {{edges, false}, count.expect_int(), out.own, !self_loops && sorted_row == target_row},
      {{edges, true},
       count.expect_int(),
       out.transpose,
       !self_loops && sorted_row == 1 - target_row}};
  run(std::span(tasks, with_transpose ? 2 : 1), TORCH_EXT_ON_GPU(launch_count_edges),
      TORCH_EXT_ON_GPU(launch_list_edges));
  return arrays_of(out);
}

// The same, but once within reuse_graphs, where it may bring more than is wanted.
Arrays edge_groups(const Tensor& edges, int64_t target_row, c10::SymInt targets,
                   c10::SymInt sources, bool self_loops, bool with_ids, bool with_transpose,
                   int64_t sorted_row) {
  static const auto op = find_op<decltype(group_edges)>("torch_ext::_group_edges");
  if (!can_reuse(edges)) {
    return op.call(edges, target_row, targets, sources, self_loops, with_ids, with_transpose,
                   sorted_row);
  }
  constexpr unsigned kIds = 1;
  constexpr unsigned kTranspose = 2;
  const auto group = [&](unsigned parts) {
    const auto [indptr, indices, ids, t_indptr, t_indices, t_ids] =
        op.call(edges, target_row, targets, sources, self_loops, (parts & kIds) != 0,
                (parts & kTranspose) != 0, sorted_row);
    return Groupings{{indptr, indices, ids}, {t_indptr, t_indices, t_ids}};
  };
  // A first layer's input needs no gradient, but the next one's will.
  const bool transposes = with_transpose || c10::GradMode::is_enabled();
  const Purpose purpose{targets.expect_int(), sources.expect_int(),
                        1 + 2 * target_row + (self_loops ? 1 : 0)};
  return arrays_of(
      reused(edges, purpose, (with_ids ? kIds : 0) | (transposes ? kTranspose : 0), group));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_ext, library) {
  define_op<group_index>(library,
                         "_group_index(Tensor index, SymInt size) -> (Tensor indptr, Tensor order)")
      .no_autograd();
  const std::string of_edges =
      "(Tensor edge_index, int target_row, SymInt targets, SymInt sources, bool self_loops, "
      "bool with_ids, bool with_transpose, int sorted_row=-1) "
      "-> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)";
  define_op<group_edges>(library, "_group_edges" + of_edges).no_autograd();
  define_composite<edge_groups>(library, "_edge_groups" + of_edges);
  library.def("_reuse_graphs(bool on, bool promised=True) -> bool", set_reuse);
}

}  // namespace torch_ext::ops
