"""The normalised adjacency matrix of GCNConv and its relatives, and the cache that some keep."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from torch_ext import _compat
from torch_ext._graph.csr import CSR
from torch_ext._ops.segment import segment_reduce
from torch_ext.pyg.fallback import FusedLayer, Methods, fused_reduction, is_sparse
from torch_ext.pyg.functions import plain
from torch_ext.pyg.graphs import for_pyg, listed, old_self_loops, with_loop_weights
from torch_ext.pyg.messages import Messages, checked_weight, messages


class Adjacency(NamedTuple):
    graph: Messages
    # For the edges and then the new loops.
    weight: Tensor | None
    # How the kernel can work the weights out from the degrees. None if they have to be read.
    norm: str | None
    # Whether float64 weights were given, which widen the result as in PyG.
    widens: bool = False

    def times(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.norm is not None:
            return self.graph.propagate(x, self.norm, bias)
        out = self.graph.spmm(x.double() if self.widens else x, self.weight)
        return out if bias is None else out + bias


def adjacency(
    flow: str,
    edge_index: Any,
    given: Tensor | None,
    x: Tensor,
    *,
    normalize: bool = True,
    self_loops: bool = False,
    loop_weight: int = 1,
    with_weights: bool = False,
    transposed: bool,
) -> Adjacency:
    """PyG's gcn_norm. Without `with_weights`, a graph that has none gets no tensor of them."""
    nodes = x.shape[0]
    self_loops = self_loops and normalize
    if is_sparse(edge_index):
        edge_index, given = listed(edge_index)
        if self_loops and given is not None:
            # Those that a matrix has stay.
            loops = torch.arange(nodes, device=x.device).expand(2, -1)
            edge_index = torch.cat([plain(edge_index), loops], dim=1)
            given, self_loops = functional.pad(given, (0, nodes), value=loop_weight), False
    has_weights = with_weights or given is not None
    graph = messages(
        flow,
        edge_index,
        (nodes, nodes),
        transposed=transposed,
        self_loops=self_loops,
        with_ids=has_weights,
    )
    norm = None if given is not None else "both" if normalize else "none"
    if not has_weights:
        return Adjacency(graph, None, norm)

    # Half precision cannot count a large degree.
    exact = torch.promote_types(x.dtype, torch.float32)
    if given is None:
        weight = torch.ones(graph.indices.shape[0], dtype=exact, device=x.device)
    else:
        weight = checked_weight(given, edge_index)
        if self_loops:
            weight = with_loop_weights(weight, old_self_loops(edge_index, nodes), loop_weight)
        weight = weight.to(torch.promote_types(exact, weight.dtype))
    if normalize:
        degree = segment_reduce(weight, graph.indptr, edge_ids=graph.ids)[:, None]
        scale = degree.masked_fill(degree == 0, torch.inf).rsqrt()
        weight = weight * graph.sddmm(scale, scale, "dot")
    return Adjacency(graph, weight, norm, given is not None and given.dtype == torch.float64)


class _Grouped(NamedTuple):
    """PyG's cache in the form that we use. PyG's is the one that counts, and that users clear."""

    matrix: Adjacency
    # The weights in PyG's cache, by which this is known to be of that.
    listed_weight: Tensor
    # Whether PyG's still has the self loops that new ones replaced. Dropping those takes a sync.
    has_old_loops: bool


class CachingLayer(FusedLayer):
    """For a layer with the options `normalize`, `add_self_loops` and `cached`."""

    _cached_edge_index: tuple[Tensor, Tensor] | None
    _grouped: _Grouped | None = None
    # The first release saved its cache sorted, in an order that no mask has.
    _has_lost_edge_order = False

    def _adjacency(
        self: Any,
        methods: Methods,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None,
        *,
        loop_weight: int = 1,
        with_weights: bool = False,
    ) -> Adjacency | None:
        """None if this call needs PyG's own message passing."""
        cache = self._cached_edge_index if self.normalize else None
        if self._grouped is not None and (
            cache is None or cache[1] is not self._grouped.listed_weight
        ):
            self._grouped = None
        # PyG goes by its cache in place of such a graph.
        graph = (
            cache[0] if cache is not None and isinstance(edge_index, (Tensor, CSR)) else edge_index
        )
        obstacle = None
        if not isinstance(x, Tensor):
            obstacle = "the features are a pair"
        elif self.cached and is_sparse(graph):
            obstacle = "a sparse tensor is cached"
        if fused_reduction(self, methods, graph, x, obstacle, ("sum",)) is None:
            self._hand_cache_to_pyg()
            return None
        if cache is not None:
            kept: Adjacency = self._from_cache(*cache, x.shape[0])
            return kept

        caches = self.cached and self.normalize
        matrix = adjacency(
            self.flow,
            edge_index,
            edge_weight,
            x,
            normalize=self.normalize,
            self_loops=self.add_self_loops,
            loop_weight=loop_weight,
            with_weights=with_weights or caches,
            transposed=caches or torch.is_grad_enabled(),
        )
        if caches:
            # A copy of the layer has only the weights, and is to give the same bits.
            matrix = Adjacency(matrix.graph, matrix.weight, None, matrix.widens)
            is_float = edge_weight is not None and edge_weight.is_floating_point()
            assert matrix.weight is not None
            weight = matrix.weight.to(edge_weight if is_float else x)
            loops = torch.arange(x.shape[0] if self.add_self_loops else 0, device=x.device)
            edges = torch.cat([plain(for_pyg(edge_index)), loops.expand(2, -1)], dim=1)
            self._cached_edge_index = edges, weight
            self._grouped = _Grouped(matrix, weight, self.add_self_loops)
        return matrix

    def _from_cache(self: Any, edges: Tensor, weight: Tensor, nodes: int) -> Adjacency:
        if self._grouped is None:
            with _compat.outside_any_trace(edges):
                graph = messages(self.flow, edges, (nodes, nodes), transposed=True, with_ids=True)
            matrix = Adjacency(graph, weight, None, weight.dtype == torch.float64)
            self._grouped = _Grouped(matrix, weight, False)
        kept: Adjacency = self._grouped.matrix
        return kept

    def _hand_cache_to_pyg(self: Any) -> None:
        """Makes it what PyG itself would have kept, to which masks and hooks are matched."""
        if self._has_lost_edge_order and self.explain:
            self._cached_edge_index, self._grouped, self._has_lost_edge_order = None, None, False
        cache, kept = self._cached_edge_index, self._grouped
        if cache is not None and kept and kept.has_old_loops and cache[1] is kept.listed_weight:
            edges, weight = cache
            with _compat.outside_any_trace(edges, weight):
                first_loop = weight.shape[0] - (kept.matrix.graph.indptr.shape[0] - 1)
                is_new = torch.arange(weight.shape[0], device=edges.device) >= first_loop
                stays = (edges[0] != edges[1]) | is_new
                self._cached_edge_index = edges[:, stays], weight[stays]
            self._grouped = _Grouped(kept.matrix, self._cached_edge_index[1], False)

    def __getstate__(self) -> dict[str, Any]:
        self._hand_cache_to_pyg()
        state: Any = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_grouped"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("_cached_graph", None) is not None and state["_cached_edge_index"] is not None:
            edges, weight = state["_cached_edge_index"]
            # It had the replaced self loops, with a weight of 0.
            with _compat.outside_any_trace(edges, weight):
                stays = (edges[0] != edges[1]) | (weight != 0)
                state["_cached_edge_index"] = edges[:, stays], weight[stays]
            state["_has_lost_edge_order"] = True
        super().__setstate__(state)  # type: ignore[misc]
