from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext import _compat
from torch_ext._graph.csr import CSR
from torch_ext._ops.segment import segment_reduce
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import for_pyg, messages, old_self_loops, plain, sorted_by_target

_METHODS = own_methods(nn.GCNConv)


class _Sorted(NamedTuple):
    """PyG's cache in the form that we use. PyG's is the one that counts, and that users clear."""

    csr: CSR
    weight: Tensor
    # The weights in PyG's cache, by which this is known to be of that.
    listed_weight: Tensor
    # Whether PyG's still has the self loops that new ones replaced. Dropping those takes a sync.
    has_old_loops: bool


class GCNConv(FusedLayer, nn.GCNConv):  # type: ignore[misc]
    _cached_edge_index: tuple[Tensor, Tensor] | None
    _sorted: _Sorted | None = None
    # The first release saved its cache sorted, in an order that no mask has.
    _has_lost_edge_order = False

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        cache = self._cached_edge_index if self.normalize else None
        if self._sorted is not None and (
            cache is None or cache[1] is not self._sorted.listed_weight
        ):
            self._sorted = None
        graph = edge_index if cache is None or not self._is_cacheable(edge_index) else cache[0]
        if not isinstance(x, Tensor) or fused_reduction(self, _METHODS, graph, x) != "sum":
            self._hand_cache_to_pyg()
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), edge_weight)
            return out

        if cache is None:
            csr, weight = self._weighted(edge_index, edge_weight, x)
        else:
            csr, weight = self._from_cache(*cache, x.shape[0])
            edge_weight = cache[1]
        x = self.lin(x)
        # As in PyG. Features in half precision stay so, as they do under autocast.
        if edge_weight is not None and edge_weight.dtype == torch.float64:
            x = x.double()
        out = csr.spmm(x, None if weight is None else weight.to(x.dtype))
        return out if self.bias is None else out + self.bias

    @staticmethod
    def _is_cacheable(edge_index: Any) -> bool:
        """Whether PyG would go by its cache in place of this graph."""
        return isinstance(edge_index, (Tensor, CSR))

    def _weighted(
        self, edge_index: Any, given: Tensor | None, x: Tensor
    ) -> tuple[CSR, Tensor | None]:
        nodes, self_loops = x.shape[0], self.normalize and self.add_self_loops
        csr, order = messages(self.flow, edge_index, (nodes, nodes), self_loops)
        dtype = x.dtype if given is None or not given.is_floating_point() else given.dtype
        # Half precision cannot count a large degree.
        exact = torch.promote_types(torch.promote_types(x.dtype, dtype), torch.float32)
        weight = None
        if given is not None:
            weight = _checked_weight(given, edge_index)
            if self_loops:
                # As in PyG, a new loop takes the weight of the last that its node had.
                choices = functional.pad(weight, (1, 0), value=2 if self.improved else 1)
                inherited = choices.index_select(0, old_self_loops(edge_index, nodes) + 1)
                weight = torch.cat([weight, inherited])
            weight = (weight if order is None else weight.index_select(0, order)).to(exact)
        if not self.normalize:
            return csr, weight

        if weight is None:
            weight = torch.ones(csr.nnz, dtype=exact, device=x.device)
        degree = segment_reduce(weight, csr._pattern.indptr)[:, None]
        scale = degree.masked_fill(degree == 0, torch.inf).rsqrt()
        weight = weight * csr.sddmm(scale, scale)
        if self.cached:
            edges = plain(for_pyg(edge_index))
            loops = torch.arange(nodes if self_loops else 0, device=x.device).expand(2, -1)
            listed = (weight if order is None else weight.scatter(0, order.long(), weight)).to(
                dtype
            )
            self._cached_edge_index = torch.cat([edges, loops], dim=1), listed
            self._sorted = _Sorted(csr, weight, listed, self_loops)
        return csr, weight

    def _from_cache(self, edges: Tensor, weight: Tensor, nodes: int) -> tuple[CSR, Tensor]:
        if self._sorted is None:
            with _compat.outside_any_trace(edges):
                csr = sorted_by_target(self.flow, edges, (nodes, nodes))
            self._sorted = _Sorted(csr, weight, weight, False)
        return self._sorted.csr, self._sorted.weight

    def _hand_cache_to_pyg(self) -> None:
        """Makes it what PyG itself would have kept, to which masks and hooks are matched."""
        if self._has_lost_edge_order and self.explain:
            self._cached_edge_index, self._sorted, self._has_lost_edge_order = None, None, False
        cache, kept = self._cached_edge_index, self._sorted
        if cache is not None and kept and kept.has_old_loops and cache[1] is kept.listed_weight:
            edges, weight = cache
            with _compat.outside_any_trace(edges, weight):
                first_loop = weight.shape[0] - kept.csr.shape[0]
                is_new = torch.arange(weight.shape[0], device=edges.device) >= first_loop
                stays = (edges[0] != edges[1]) | is_new
                self._cached_edge_index = edges[:, stays], weight[stays]
            self._sorted = _Sorted(kept.csr, kept.weight, self._cached_edge_index[1], False)

    def __getstate__(self) -> dict[str, Any]:
        self._hand_cache_to_pyg()
        return {name: value for name, value in super().__getstate__().items() if name != "_sorted"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.pop("_cached_graph", None) is not None and state["_cached_edge_index"] is not None:
            edges, weight = state["_cached_edge_index"]
            # It had the replaced self loops, with a weight of 0.
            with _compat.outside_any_trace(edges, weight):
                stays = (edges[0] != edges[1]) | (weight != 0)
                state["_cached_edge_index"] = edges[:, stays], weight[stays]
            state["_has_lost_edge_order"] = True
        super().__setstate__(state)


def _checked_weight(weight: Tensor, edge_index: Any) -> Tensor:
    edges = edge_index.nnz if isinstance(edge_index, CSR) else edge_index.shape[1]
    if weight.numel() != edges:
        raise ValueError(f"edge_weight must have shape [{edges}], got {list(weight.shape)}")
    return weight.flatten()
