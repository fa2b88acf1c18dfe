from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

from torch_ext.distributed._shard import Travelling
from torch_ext.pyg import attention
from torch_ext.pyg.blocks import paired
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import edges_for_pyg, for_pyg, shape_for
from torch_ext.pyg.linear import each_map, is_plain
from torch_ext.pyg.sharded import ShardedAttention

_METHODS = own_methods(nn.TransformerConv)


class TransformerConv(FusedLayer, nn.TransformerConv):  # type: ignore[misc]
    """PyG's `TransformerConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`, a `Block` or a `ShardedCSR`. `edge_attr` without `edge_dim` falls
    back to PyG. Its dropout drops other edges than PyG's for the same seed.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> TransformerConv(4, 8, heads=2)(torch.ones(3, 4), graph).shape
        torch.Size([3, 16])
    """

    _takes_blocks = True

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        x, edge_index = paired(
            self, x, edge_index, edge_attr, return_attention_weights, maps_sources=True
        )
        source, target = (x, x) if isinstance(x, Tensor) else x
        obstacle = "the targets have no features" if target is None else None
        if (edge_attr is None) != (self.lin_edge is None):
            obstacle = "only one of edge_attr and edge_dim is given"
        reduce = fused_reduction(self, _METHODS, edge_index, x, obstacle, attention.REDUCTIONS)
        if reduce is None:
            # propagate_type: (query: Tensor, key: Tensor, value: Tensor, edge_attr: OptTensor)
            return super().forward(
                x, *edges_for_pyg(edge_index, edge_attr), return_attention_weights
            )

        k, v, q, *own = self._mapped(source, target)
        # PyG returns the weights for False too.
        with_weights = isinstance(return_attention_weights, bool)
        graph = attention.attention_graph(
            self,
            edge_index,
            edge_attr,
            shape_for(edge_index, source, target, None),
            self_loops=False,
            with_weights=with_weights,
        )
        if isinstance(graph, ShardedAttention):
            graph = graph._replace(travelling=self._narrowest(source))
        heads = (-1, self.heads, self.out_channels)
        edge = None if graph.edge_attr is None else self.lin_edge(graph.edge_attr).view(heads)
        out, weights = graph.attend("dot", (q, k, v), edge=edge, weights="before")
        out = attention.merged_heads(self, attention.reduced(graph, out, reduce))
        if own:
            out = self._with_own_row(out, *own)
        if not with_weights:
            return out
        is_sharded = isinstance(graph, ShardedAttention)
        return out, graph.with_edges(weights) if is_sharded else (for_pyg(edge_index), weights)

    def _narrowest(self, source: Tensor) -> Travelling | None:
        """Sending a row and mapping it again is cheaper than sending its key and its value."""
        linears = [self.lin_key, self.lin_value]
        if source.shape[1] >= 2 * self.heads * self.out_channels or not all(map(is_plain, linears)):
            return None
        return Travelling(source, lambda rows: each_map(rows, linears, [self.heads] * 2))

    def _mapped(self, source: Tensor, target: Tensor) -> list[Tensor]:
        """The keys, values and queries, and with `root_weight` the targets' own rows."""
        linears, heads = [self.lin_key, self.lin_value, self.lin_query], [self.heads] * 3
        if self.root_weight:
            linears, heads = [*linears, self.lin_skip], [*heads, 0]
        if target is source:
            return each_map(source, linears, heads)
        return each_map(source, linears[:2], heads[:2]) + each_map(target, linears[2:], heads[2:])

    def _with_own_row(self, out: Tensor, own: Tensor) -> Tensor:
        if self.lin_beta is None:
            return out + own
        gate: Tensor = self.lin_beta(torch.cat([out, own, out - own], dim=-1)).sigmoid()
        return gate * own + (1 - gate) * out
