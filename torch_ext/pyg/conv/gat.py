from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext._library import ops
from torch_ext.distributed import ShardedCSR
from torch_ext.pyg import attention
from torch_ext.pyg.attention import AttentionGraph
from torch_ext.pyg.blocks import paired
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import disputed_size, edges_for_pyg, shape_for, size_for_pyg
from torch_ext.pyg.linear import is_plain

_METHODS = own_methods(nn.GATConv)


class GATConv(FusedLayer, nn.GATConv):  # type: ignore[misc]
    """PyG's `GATConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`, a `Block` or a `ShardedCSR`. Edge features, dropout and returned
    weights are fused too. Its dropout drops other edges than PyG's for the same seed.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> layer = GATConv(4, 8, add_self_loops=False)
        >>> out, (edges, weights) = layer(torch.ones(3, 4), graph, return_attention_weights=True)
        >>> out.shape, weights.tolist()
        (torch.Size([3, 8]), [[0.5], [0.5]])
    """

    _takes_blocks = True

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        x, edge_index = paired(
            self, x, edge_index, edge_attr, size, return_attention_weights, maps_sources=True
        )
        source, target = (x, x) if isinstance(x, Tensor) else x
        obstacle = disputed_size(edge_index, x, size)
        reduce = fused_reduction(self, _METHODS, edge_index, x, obstacle, attention.REDUCTIONS)
        if reduce is None:
            # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
            # propagate_type: (x: OptPairTensor, alpha: Tensor)
            size = size_for_pyg(edge_index, size)
            return super().forward(
                x, *edges_for_pyg(edge_index, edge_attr), size, return_attention_weights
            )

        # Without edges, PyG does not look at the shape of their features.
        has_none = edge_attr is not None and edge_attr.shape == (0,) and not self.add_self_loops
        if has_none and not isinstance(edge_index, ShardedCSR):
            edge_attr = None
        with_weights = attention.asks_for_weights(return_attention_weights)
        graph = attention.attention_graph(
            self,
            edge_index,
            None if self.lin_edge is None else edge_attr,
            shape_for(edge_index, source, target, size, self.add_self_loops),
            self_loops=self.add_self_loops,
            with_weights=with_weights,
        )
        bias = self.bias
        is_one_op = target is source and self.lin is not None and reduce == "sum"
        is_one_op = is_one_op and graph.edge_attr is None and not with_weights
        if is_one_op and isinstance(graph, AttentionGraph):
            h = self.lin(source)
            is_inside = self.concat and bias is not None and bias.dtype == h.dtype
            parameters = self.att_src, self.att_dst, bias if is_inside else None
            out = ops._gat.default(
                *graph.messages, h, *parameters, self.negative_slope, *graph.dropout
            )
            if not self.concat:
                out = self._by_head(out).mean(1)
            return attention.with_residual_and_bias(self, out, target, None if is_inside else bias)

        out, weights = self._attended(graph, source, target)
        out = attention.merged_heads(self, attention.reduced(graph, out, reduce))
        out = attention.with_residual_and_bias(self, out, target, bias)
        return (out, graph.with_edges(weights)) if with_weights else out

    def _attended(
        self, graph: attention.AnyGraph, source: Tensor, target: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        values = (self.lin_src if self.lin is None else self.lin)(source)
        of_source = self._score(values, self.att_src)
        if target is None:
            assert isinstance(graph, AttentionGraph)
            of_target = of_source.new_zeros(graph.messages.indptr.shape[0] - 1, self.heads)
        elif self.lin is None:
            of_target = self._score(self.lin_dst(target), self.att_dst)
        else:
            of_target = self._score(values if target is source else self.lin(target), self.att_dst)
        of_edges = None if graph.edge_attr is None else self._score_edges(graph.edge_attr)
        operands = of_target, of_source, self._by_head(values)
        return graph.attend("gat", operands, bias=of_edges, negative_slope=self.negative_slope)

    def _by_head(self, features: Tensor) -> Tensor:
        return torch.unflatten(features, 1, (self.heads, self.out_channels))

    def _score(self, features: Tensor, vectors: Tensor) -> Tensor:
        """Each head's dot product, as one thin matrix product that reads the features once."""
        heads = torch.eye(self.heads, dtype=vectors.dtype, device=vectors.device)
        return functional.linear(features, (heads[:, :, None] * vectors).flatten(1))

    def _score_edges(self, edge_attr: Tensor) -> Tensor:
        if not is_plain(self.lin_edge) or self.lin_edge.bias is not None:
            return self._score(self.lin_edge(edge_attr).flatten(1), self.att_edge)
        # The two maps as one, so that no edge gets a whole row of features.
        weight = self._score(self.lin_edge.weight.T, self.att_edge)
        return (edge_attr @ weight).flatten(1)
