"""Layers that stand in for PyG's own, and an Aggregation for any other. See docs/pyg.md.

PyG generates its message passing from the comments that end in `_type:`.
"""

from typing import Any, get_args

import torch
from torch import Tensor
from torch.nn import functional

from torch_ext import _pattern
from torch_ext._csr import CSR, MessageGraph
from torch_ext._library import ops
from torch_ext._segment import Reduce, segment_reduce

try:
    from torch_geometric import EdgeIndex, Index, nn
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("torch_ext.pyg needs PyG: pip install torch_geometric") from error

__all__ = ["Aggregation", "GATConv", "GCNConv", "SAGEConv", "to_csr"]

_REDUCTIONS: dict[type, Reduce] = {
    nn.SumAggregation: "sum",
    nn.MeanAggregation: "mean",
    nn.MaxAggregation: "max",
    nn.MinAggregation: "min",
}
# A layer that overrides or hooks one of these needs PyG to call it.
_STEPS = ("message", "aggregate", "update", "edge_update")
_HOOKS = tuple(
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate", "edge_update")
    for when in ("", "_pre")
)


def to_csr(edge_index: Tensor, size: int | tuple[int, int]) -> CSR:
    """A graph to pass in place of `edge_index`, which the layers then sort only once.

    `size` is the number of nodes, or PyG's (sources, targets). The targets become the rows.
    """
    sources, targets = size if isinstance(size, tuple | list) else (size, size)
    source, target = _ends(edge_index)
    return CSR.from_coo(target, source, (targets, sources))


class Aggregation(nn.Aggregation):  # type: ignore[misc]
    """A deterministic sum, mean, max or min, for the `aggr` of any layer."""

    def __init__(self, reduce: str = "sum") -> None:
        super().__init__()
        # PyG's base class has a method named reduce.
        self.reduction: Any = "sum" if reduce == "add" else reduce
        if self.reduction not in get_args(Reduce):
            raise ValueError(f"reduce must be 'sum', 'mean', 'max' or 'min', got {reduce!r}")

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        if not x.is_floating_point():
            out: Tensor = self.reduce(x, index, ptr, dim_size, dim, self.reduction)
            return out
        order = None
        if ptr is None:
            index = _plain(index)
            ptr, _, order = ops.csr_sort(index, torch.zeros_like(index), dim_size, 1)
        reduced = segment_reduce(x.movedim(dim, 0), _plain(ptr), self.reduction, edge_ids=order)
        return reduced.movedim(0, dim)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.reduction!r})"


class _OwnMessagePassing:
    """PyG swaps these for generated code in each class that it instantiates. Inherited from such a
    class, they would lack the step that `explain` needs."""

    propagate = nn.MessagePassing.propagate
    edge_updater = nn.MessagePassing.edge_updater


class GCNConv(_OwnMessagePassing, nn.GCNConv):  # type: ignore[misc]
    # Holds for as long as PyG's own cache does, which users clear.
    _cached_graph: tuple[CSR, Tensor] | None = None
    _cached_edge_index: tuple[Tensor, Tensor] | None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if self._cached_graph is not None and self._cached_edge_index is None:
            self._cached_graph = None
        is_cached_by_pyg = self._cached_graph is None and self._cached_edge_index is not None
        if (
            is_cached_by_pyg
            or not isinstance(x, Tensor)
            or _reduction(self, nn.GCNConv, edge_index, x) != "sum"
        ):
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, _for_pyg(edge_index), edge_weight)
            return out
        weight: Tensor | None
        if self._cached_graph is not None:
            csr, weight = self._cached_graph
        else:
            csr, weight = self._weighted(edge_index, edge_weight, x)
        x = self.lin(x)
        out = csr.spmm(x, None if weight is None else weight.to(x.dtype))
        return out if self.bias is None else out + self.bias

    def _weighted(
        self, edge_index: Any, weight: Tensor | None, x: Tensor
    ) -> tuple[CSR, Tensor | None]:
        csr, edge, is_replaced = _messages(self, edge_index, x, x, None, self.add_self_loops)
        # Half precision cannot count a large degree.
        exact = torch.promote_types(x.dtype, torch.float32)
        if weight is not None:
            weight = _checked_weight(weight, edge_index)
            if self.add_self_loops:
                weight = functional.pad(weight, (0, 1), value=2 if self.improved else 1)
            weight = (weight if edge is None else weight.index_select(0, edge)).to(exact)
        if not self.normalize:
            return csr, weight

        if weight is None:
            weight = torch.ones(csr.nnz, dtype=exact, device=x.device)
        if is_replaced is not None:
            weight = weight.masked_fill(is_replaced, 0)
        degree = segment_reduce(weight, csr._pattern.indptr)[:, None]
        scale = degree.masked_fill(degree == 0, torch.inf).rsqrt()
        weight = weight * csr.sddmm(scale, scale)
        if self.cached:
            self._cached_graph = csr, weight
            self._cached_edge_index = (
                _for_pyg(csr if self.flow == "source_to_target" else csr.T),
                weight.to(x.dtype),
            )
        return csr, weight


class SAGEConv(_OwnMessagePassing, nn.SAGEConv):  # type: ignore[misc]
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        source, target = (x, x) if isinstance(x, Tensor) else x
        reduce = _reduction(self, nn.SAGEConv, edge_index, x)
        if reduce is None:
            # propagate_type: (x: OptPairTensor)
            out: Tensor = super().forward(x, _for_pyg(edge_index), _size_for_pyg(edge_index, size))
            return out
        if self.project:
            source = self.lin(source).relu()
        csr = _messages(self, edge_index, source, target, size, self_loops=False).csr
        out = self.lin_l(csr.spmm(source, reduce=reduce))
        if self.root_weight and target is not None:
            out = out + self.lin_r(target)
        return functional.normalize(out, dim=-1) if self.normalize else out


class GATConv(_OwnMessagePassing, nn.GATConv):  # type: ignore[misc]
    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target = (x, x) if isinstance(x, Tensor) else x
        # PyG 2.6 returns the weights for False too.
        needs_edges = return_attention_weights is not None or (
            edge_attr is not None and self.edge_dim is not None
        )
        if needs_edges or _reduction(self, nn.GATConv, edge_index, x) != "sum":
            # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
            # propagate_type: (x: OptPairTensor, alpha: Tensor)
            size = _size_for_pyg(edge_index, size)
            return super().forward(
                x, _for_pyg(edge_index), edge_attr, size, return_attention_weights
            )

        csr, _, is_replaced = _messages(self, edge_index, source, target, size, self.add_self_loops)
        values = (self.lin_src if self.lin is None else self.lin)(source)
        of_source = self._score(values, self.att_src)
        if target is None:
            of_target = of_source.new_zeros(csr.shape[0], self.heads)
        elif self.lin is None:
            of_target = self._score(self.lin_dst(target), self.att_dst)
        else:
            of_target = self._score(values if target is source else self.lin(target), self.att_dst)

        scores = functional.leaky_relu(csr.sddmm(of_target, of_source, "add"), self.negative_slope)
        if is_replaced is not None:
            scores = scores.masked_fill(is_replaced[:, None], -torch.inf)
        attention = functional.dropout(csr.softmax(scores), self.dropout, self.training)
        out = csr.spmm(values.unflatten(1, (self.heads, self.out_channels)), attention)
        out = out.flatten(1) if self.concat else out.mean(1)
        if self.res is not None and target is not None:
            out = out + self.res(target)
        return out if self.bias is None else out + self.bias

    def _score(self, features: Tensor, attention: Tensor) -> Tensor:
        """Each head's dot product, as one thin matrix product that reads the features once."""
        heads = torch.eye(self.heads, dtype=attention.dtype, device=attention.device)
        return functional.linear(features, (heads[:, :, None] * attention).flatten(1))


def _reduction(layer: Any, base: type, edge_index: Any, x: Any) -> Reduce | None:
    """None if this call needs PyG's own message passing."""
    if not isinstance(x, Tensor):
        # Against the flow, PyG's layers read a pair of features differently.
        if layer.flow != "source_to_target":
            return None
        x = x[0]
    is_edge_list = isinstance(edge_index, Tensor) and edge_index.layout == torch.strided
    is_plain = (
        (is_edge_list or isinstance(edge_index, CSR))
        and isinstance(x, Tensor)
        and x.dim() == 2
        and x.device.type in ("cpu", "cuda")
        and x.is_floating_point()
        and layer.node_dim in (0, -2)
        and not layer.explain
        and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        and not any(getattr(layer, name) for name in _HOOKS)
        and all(getattr(type(layer), step) is getattr(base, step) for step in _STEPS)
    )
    if not is_plain:
        return None
    aggregation = layer.aggr_module
    return (
        aggregation.reduction
        if type(aggregation) is Aggregation
        else _REDUCTIONS.get(type(aggregation))
    )


def _messages(
    layer: Any, edge_index: Any, source: Tensor, target: Tensor | None, size: Any, self_loops: bool
) -> MessageGraph:
    is_forward = layer.flow == "source_to_target"
    rows = _target_count(edge_index, target, size)
    shape = (source.shape[0] if rows is None else rows, source.shape[0])
    if size is not None and any(
        given not in (None, count) for given, count in zip(size, shape[::-1], strict=True)
    ):
        raise ValueError(f"size is {size}, but the features are for {shape[::-1]} nodes")
    if isinstance(edge_index, CSR):
        csr = edge_index if is_forward else edge_index.T
        if csr.shape != shape:
            raise ValueError(
                f"the CSR has {csr.shape[1]} sources and {csr.shape[0]} targets, and the layer was "
                f"given {shape[1]} and {shape[0]}"
            )
        return csr._message_graph(self_loops)
    col, row = _ends(edge_index) if is_forward else _ends(edge_index)[::-1]
    if self_loops:
        return MessageGraph.with_self_loops(row, col, shape)
    pattern = _pattern.sort(row, col, shape)
    return MessageGraph(CSR(pattern.as_stored()), pattern.order)


def _target_count(edge_index: Any, target: Tensor | None, size: Any) -> int | None:
    if target is not None:
        return target.shape[0]
    count: int | None = None if size is None else size[1]
    if count is None and isinstance(edge_index, CSR):
        return edge_index.shape[0]
    if count is None and isinstance(edge_index, EdgeIndex):
        count = edge_index.sparse_size()[1]
    return count


def _plain(tensor: Any) -> Tensor:
    plain: Tensor = tensor.as_tensor() if isinstance(tensor, (EdgeIndex, Index)) else tensor
    return plain


def _ends(edge_index: Tensor) -> tuple[Tensor, Tensor]:
    if edge_index.dim() != 2 or edge_index.shape[0] != 2:
        raise ValueError(f"edge_index must have shape [2, edges], got {list(edge_index.shape)}")
    return _plain(edge_index)[0], _plain(edge_index)[1]


def _checked_weight(weight: Tensor, edge_index: Any) -> Tensor:
    edges = edge_index.nnz if isinstance(edge_index, CSR) else edge_index.shape[1]
    if weight.numel() != edges:
        raise ValueError(f"edge_weight must have shape [{edges}], got {list(weight.shape)}")
    return weight.flatten()


def _for_pyg(edge_index: Any) -> Any:
    return torch.stack(edge_index.coo()[::-1]) if isinstance(edge_index, CSR) else edge_index


def _size_for_pyg(edge_index: Any, size: Any) -> Any:
    return edge_index.shape[::-1] if size is None and isinstance(edge_index, CSR) else size
