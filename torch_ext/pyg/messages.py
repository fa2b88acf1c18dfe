"""A graph's edges grouped by target and by source, and the sums over them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from torch_ext._graph.block import Block
from torch_ext._graph.csr import CSR
from torch_ext._library import ops
from torch_ext._ops.segment import Reduce
from torch_ext.distributed import ShardedCSR
from torch_ext.pyg.graphs import check_edges, edge_count, listed, shape_for
from torch_ext.pyg.sharded import ShardedMessages

# The reductions that need no weights, each as the `norm` of `Messages.propagate`.
NORMS = {"sum": "none", "mean": "rows"}


class Messages(NamedTuple):
    indptr: Tensor
    indices: Tensor
    # Where each entry is in per-entry tensors: among the edges, and then the new loops.
    ids: Tensor | None
    # Only for gradients. A backward pass that lacks them makes them.
    t_indptr: Tensor | None
    t_indices: Tensor | None
    t_ids: Tensor | None

    def without_ids(self) -> tuple[Tensor | None, ...]:
        return self.indptr, self.indices, self.t_indptr, self.t_indices

    def propagate(self, x: Tensor, norm: str, bias: Tensor | None = None) -> Tensor:
        """The sum of the sources' rows, divided by degrees as csrc/ops/propagate/op.cpp says."""
        is_inside = bias is None or bias.dtype == x.dtype
        out: Tensor = ops._propagate.default(
            *self.without_ids(), x, bias if is_inside else None, norm
        )
        return out if is_inside or bias is None else out + bias

    def spmm(self, x: Tensor, weight: Tensor | None, reduce: Reduce = "sum") -> Tensor:
        values = None if weight is None else weight.to(x.dtype)
        out: Tensor = ops.csr_spmm.default(*self[:3], x, values, reduce, *self[3:])
        return out

    def sddmm(self, by_target: Tensor, by_source: Tensor, op: str) -> Tensor:
        out: Tensor = ops.csr_sddmm.default(*self[:3], by_target, by_source, op, *self[3:])
        return out


def needs_gradient(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def messages(
    flow: str,
    edge_index: Any,
    shape: tuple[int, int],
    *,
    transposed: bool,
    self_loops: bool = False,
    with_ids: bool = False,
) -> Messages:
    """It never syncs. With `self_loops`, the loops that the graph had are in no row."""
    if isinstance(edge_index, Block):
        assert not self_loops
        return Messages(edge_index._indptr, edge_index._indices, None, None, None, None)
    if isinstance(edge_index, CSR):
        csr = edge_index if flow == "source_to_target" else edge_index.T
        return _of_csr(csr, shape, transposed, self_loops, with_ids)
    check_edges(edge_index)
    sorted_row = -1
    if isinstance(edge_index, EdgeIndex):
        sorted_row = {"row": 0, "col": 1, None: -1}[edge_index.sort_order]
        edge_index = edge_index.as_tensor()
    target_row = int(flow == "source_to_target")
    indptr, indices, own_ids, t_indptr, t_indices, t_ids = ops._edge_groups.default(
        edge_index, target_row, *shape, self_loops, with_ids, transposed, sorted_row
    )
    if not with_ids:
        own_ids = t_ids = None
    if not transposed:
        t_indptr = t_indices = t_ids = None
    return Messages(indptr, indices, own_ids, t_indptr, t_indices, t_ids)


def _of_csr(
    csr: CSR, shape: tuple[int, int], transposed: bool, self_loops: bool, with_ids: bool
) -> Messages:
    if csr.shape != shape:
        raise ValueError(
            f"the CSR has {csr.shape[1]} sources and {csr.shape[0]} targets, and the layer was "
            f"given {shape[1]} and {shape[0]}"
        )
    # As it is stored, per-entry tensors are read in order.
    order = None
    if self_loops:
        derived = csr._with_caches()._derived
        if derived is None:
            pattern = csr._pattern.with_self_loops()
            csr, order = CSR(pattern.as_stored()), pattern.order
        else:
            csr, order = derived.with_self_loops.value
    indptr, indices, own_ids, _ = csr._pattern
    t_indptr, t_indices, t_ids = csr.T._pattern[:3] if transposed else (None, None, None)
    if order is not None and with_ids:
        own_ids, t_ids = order, None if t_ids is None else order.index_select(0, t_ids)
    return Messages(indptr, indices, own_ids, t_indptr, t_indices, t_ids)


def checked_weight(weight: Tensor, edge_index: Any) -> Tensor:
    edges = edge_count(edge_index)
    if weight.numel() != edges:
        # As in PyG, one weight serves all the edges.
        if weight.numel() == 1:
            return weight.reshape(1).expand(edges)
        raise ValueError(f"edge_weight must have shape [{edges}], got {list(weight.shape)}")
    return weight.flatten()


def reduced(
    graph: Messages | ShardedMessages, x: Tensor, weight: Tensor | None, reduce: Reduce
) -> Tensor:
    """For each target, the reduction of its sources' rows, each times its edge's weight."""
    if weight is None and reduce in NORMS:
        return graph.propagate(x, NORMS[reduce])
    # As in PyG. Features in half precision stay so, as they do under autocast.
    widens = weight is not None and weight.dtype == torch.float64
    return graph.spmm(x.double() if widens else x, weight, reduce)


def weighted_messages(
    flow: str,
    edge_index: Any,
    source: Tensor,
    target: Tensor | None,
    size: Any,
    reduce: Reduce,
    weight: Tensor | None = None,
) -> tuple[Messages | ShardedMessages, Tensor | None]:
    """The graph and the weights that `reduced` takes."""
    edge_index, weight = listed(edge_index, weight)
    if weight is not None:
        weight = checked_weight(weight, edge_index)
    with_ids = weight is not None or reduce not in NORMS
    shape = shape_for(edge_index, source, target, size)
    if isinstance(edge_index, ShardedCSR):
        return ShardedMessages(edge_index), weight
    graph = messages(flow, edge_index, shape, transposed=needs_gradient(source), with_ids=with_ids)
    return graph, weight
