from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext.pyg import attention
from torch_ext.pyg.blocks import paired
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import edges_for_pyg, shape_for
from torch_ext.pyg.linear import each_map

_METHODS = own_methods(nn.GATv2Conv)


class GATv2Conv(FusedLayer, nn.GATv2Conv):  # type: ignore[misc]
    """PyG's `GATv2Conv`, fused. It takes the same arguments.

    The graph may also be a `CSR`, a `Block` or a `ShardedCSR`. Only `edge_attr` makes a row of
    features for each edge. Its dropout drops other edges than PyG's for the same seed.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> GATv2Conv(4, 8, heads=2)(torch.ones(3, 4), graph).shape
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
        is_refused = target is None or (edge_attr is not None and self.lin_edge is None)
        obstacle = "PyG refuses the arguments" if is_refused else None
        reduce = fused_reduction(self, _METHODS, edge_index, x, obstacle, attention.REDUCTIONS)
        if reduce is None:
            # edge_updater_type: (x: PairTensor, edge_attr: OptTensor)
            # propagate_type: (x: PairTensor, alpha: Tensor)
            return super().forward(
                x, *edges_for_pyg(edge_index, edge_attr), return_attention_weights
            )

        with_weights = attention.asks_for_weights(return_attention_weights)
        graph = attention.attention_graph(
            self,
            edge_index,
            edge_attr,
            shape_for(edge_index, source, target, None),
            self_loops=self.add_self_loops,
            with_weights=with_weights,
        )
        heads = (-1, self.heads, self.out_channels)
        if target is not source:
            x_col, x_row = self.lin_l(source).view(heads), self.lin_r(target).view(heads)
        elif self.share_weights:
            x_col = x_row = self.lin_l(source).view(heads)
        else:
            x_col, x_row = each_map(source, [self.lin_l, self.lin_r], [self.heads] * 2)
        edge = None if graph.edge_attr is None else self.lin_edge(graph.edge_attr).view(heads)
        operands = x_row, x_col, self.att.squeeze(0)
        out, weights = graph.attend(
            "gatv2", operands, edge=edge, negative_slope=self.negative_slope
        )
        out = attention.merged_heads(self, attention.reduced(graph, out, reduce))
        out = attention.with_residual_and_bias(self, out, target, self.bias)
        return (out, graph.with_edges(weights)) if with_weights else out
