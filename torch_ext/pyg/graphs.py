"""The forms in which a layer may be given its graph."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import EdgeIndex

from torch_ext._graph.block import Block
from torch_ext._graph.csr import CSR
from torch_ext._graph.formats import Listing
from torch_ext._graph.pattern import last_self_loops
from torch_ext._library import ops
from torch_ext.distributed import ShardedCSR
from torch_ext.pyg.fallback import is_sparse
from torch_ext.pyg.functions import is_for_another_runtime, plain


def to_csr(edge_index: Tensor, size: int | tuple[int, int]) -> CSR:
    """A graph to pass in place of `edge_index`, which the layers then sort only once.

    Args:
        edge_index: `[2, edges]`, int32 or int64, with the sources in row 0.
        size: the number of nodes, or `(sources, targets)`.

    Returns:
        A pattern whose rows are the targets, and whose entries are in the order of the edges.

    Examples:
        >>> to_csr(torch.tensor([[0, 1], [2, 2]]), 3).degree()
        tensor([0, 0, 2])
    """
    sources, targets = size if isinstance(size, tuple | list) else (size, size)
    source, target = _ends(edge_index)
    return CSR._from(Listing("edges", target, source, (targets, sources)), "pyg.to_csr")


def check_edges(edge_index: Tensor) -> None:
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape [2, edges], got {list(edge_index.shape)}")
    if edge_index.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"edge_index must be int32 or int64, got {edge_index.dtype}")


def _ends(edge_index: Tensor) -> tuple[Tensor, Tensor]:
    check_edges(edge_index)
    return plain(edge_index)[0], plain(edge_index)[1]


def edge_count(edge_index: Any) -> int:
    is_ours = isinstance(edge_index, (CSR, Block, ShardedCSR))
    count: int = edge_index.nnz if is_ours else edge_index.shape[1]
    return count


def listed(edge_index: Any, weight: Tensor | None = None) -> tuple[Any, Tensor | None]:
    """A sparse tensor as edges and their weights. Any other graph stays, with these weights."""
    if not is_sparse(edge_index):
        return edge_index, weight
    values = edge_index.values()
    if edge_index.layout == torch.sparse_coo:
        edges = edge_index.indices().flip(0)
    else:
        targets = ops.ptr_to_index(edge_index.crow_indices(), values.shape[0])
        edges = torch.stack([edge_index.col_indices(), targets])
    return EdgeIndex(edges, sparse_size=tuple(edge_index.shape)[::-1], sort_order="col"), values


def disputed_size(edge_index: Any, x: Any, size: Any) -> str | None:
    """An obstacle to fusing, since PyG has its own rules there."""
    if size is None or not isinstance(edge_index, EdgeIndex) or isinstance(x, Tensor):
        return None
    agree = x[1] is not None or edge_index.sparse_size()[1] == size[1]
    return None if agree else "the EdgeIndex and size disagree on the targets"


def shape_for(
    edge_index: Any, source: Tensor, target: Tensor | None, size: Any, self_loops: bool = False
) -> tuple[int, int]:
    """(targets, sources)"""
    sources = source.shape[0]
    targets: int | None = None if size is None else size[1]
    if target is not None:
        targets = target.shape[0]
    elif targets is None and isinstance(edge_index, (CSR, Block)):
        targets = edge_index.shape[0]
    elif targets is None and isinstance(edge_index, EdgeIndex):
        targets = edge_index.sparse_size()[1]
        # PyG then gives every source a loop, which makes it a target.
        targets = max(targets, sources) if self_loops and targets is not None else targets
    counts = (sources, sources if targets is None else targets)
    if size is not None and any(
        given is not None and given != count for given, count in zip(size, counts, strict=True)
    ):
        raise ValueError(f"size is {size}, but the features are for {counts} nodes")
    return counts[1], counts[0]


def old_self_loops(edge_index: Any, nodes: int) -> Tensor:
    """For each node, the last edge that is a self loop of it, or -1."""
    if not isinstance(edge_index, CSR):
        return last_self_loops(*_ends(edge_index), nodes)
    derived = edge_index._with_caches()._derived
    if derived is None:
        return last_self_loops(*edge_index.coo(), nodes)
    return derived.last_self_loops.value


def with_loop_weights(weight: Tensor, old_loops: Tensor, default: int) -> Tensor:
    """With one for each new loop: as in PyG, that of the last loop that its node had."""
    choices = functional.pad(weight, (1, 0), value=default)
    return torch.cat([weight, choices.index_select(0, old_loops + 1)])


def for_pyg(edge_index: Any) -> Any:
    if isinstance(edge_index, Block):
        return edge_index.edge_index()
    if not isinstance(edge_index, CSR):
        # Given int32, PyG's own layers get wrong gradients on the CPU with torch 2.14.
        is_narrow = type(edge_index) in (Tensor, EdgeIndex) and edge_index.dtype == torch.int32
        return edge_index.long() if is_narrow and edge_index.layout == torch.strided else edge_index
    if not is_for_another_runtime():
        return torch.stack(edge_index.coo()[::-1])
    indptr, indices, order, _ = edge_index._pattern
    starts = indptr[1:].long()
    steps = starts.new_zeros(indices.shape[0] + 1).scatter_add(0, starts, torch.ones_like(starts))
    edges = torch.stack([indices.long(), steps.cumsum(0)[:-1]])
    return edges if order is None else edges.scatter(1, order.long().expand(2, -1), edges)


def size_for_pyg(edge_index: Any, size: Any) -> Any:
    knows_its_size = isinstance(edge_index, (CSR, Block))
    return edge_index.shape[::-1] if size is None and knows_its_size else size


def edges_for_pyg(edge_index: Any, per_edge: Tensor | None) -> tuple[Any, Tensor | None]:
    """The graph and a tensor with a row for each edge, both without a block's padding."""
    edges = for_pyg(edge_index)
    if isinstance(edge_index, Block) and per_edge is not None:
        is_per_slot = per_edge.shape[:1] == (edge_index.nnz,)
        per_edge = per_edge[: edges.shape[1]] if is_per_slot else per_edge
    return edges, per_edge
