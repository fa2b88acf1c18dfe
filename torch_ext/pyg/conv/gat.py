from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext._library import ops
from torch_ext._ops.segment import segment_softmax
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, is_sparse, own_methods
from torch_ext.pyg.graphs import disputed_size, for_pyg, shape_for, size_for_pyg
from torch_ext.pyg.messages import Messages, messages

_METHODS = own_methods(nn.GATConv)


class GATConv(FusedLayer, nn.GATConv):  # type: ignore[misc]
    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target = (x, x) if isinstance(x, Tensor) else x
        obstacle = disputed_size(edge_index, x, size)
        # PyG 2.6 returns the weights for False too.
        if return_attention_weights is not None:
            obstacle = "the attention weights are returned"
        elif edge_attr is not None and self.edge_dim is not None:
            obstacle = "the edges have features"
        elif is_sparse(edge_index):
            obstacle = "the graph is a sparse tensor"
        if fused_reduction(self, _METHODS, edge_index, x, obstacle, ("sum",)) is None:
            # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
            # propagate_type: (x: OptPairTensor, alpha: Tensor)
            size = size_for_pyg(edge_index, size)
            return super().forward(
                x, for_pyg(edge_index), edge_attr, size, return_attention_weights
            )

        shape = shape_for(edge_index, source, target, size, self.add_self_loops)
        is_one_op = (
            target is source and self.lin is not None and not (self.training and self.dropout)
        )
        graph = messages(
            self.flow,
            edge_index,
            shape,
            transposed=torch.is_grad_enabled(),
            self_loops=self.add_self_loops,
            ids=None if is_one_op else "any",
        )
        bias = self.bias
        if is_one_op:
            h = self.lin(source)
            is_inside = self.concat and bias is not None and bias.dtype == h.dtype
            attention = self.att_src, self.att_dst
            if attention[0].dtype != h.dtype:
                attention = attention[0].to(h.dtype), attention[1].to(h.dtype)
            out = ops._gat.default(
                *graph.without_ids(),
                h,
                *attention,
                bias if is_inside else None,
                self.negative_slope,
            )
            bias = None if is_inside else bias
        else:
            out = self._attended(graph, source, target).flatten(1)
        if not self.concat:
            out = out.unflatten(1, (self.heads, self.out_channels)).mean(1)
        if self.res is not None and target is not None:
            out = out + self.res(target)
        return out if bias is None else out + bias

    def _attended(self, graph: Messages, source: Tensor, target: Tensor | None) -> Tensor:
        """With a weight for each edge, which dropout and two sets of nodes need."""
        values = (self.lin_src if self.lin is None else self.lin)(source)
        of_source = self._score(values, self.att_src)
        if target is None:
            of_target = of_source.new_zeros(graph.indptr.shape[0] - 1, self.heads)
        elif self.lin is None:
            of_target = self._score(self.lin_dst(target), self.att_dst)
        else:
            of_target = self._score(values if target is source else self.lin(target), self.att_dst)
        scores = functional.leaky_relu(
            graph.sddmm(of_target, of_source, "add"), self.negative_slope
        )
        weights = segment_softmax(scores, graph.indptr, edge_ids=graph.ids)
        weights = functional.dropout(weights, self.dropout, self.training)
        return graph.spmm(values.unflatten(1, (self.heads, self.out_channels)), weights)

    def _score(self, features: Tensor, attention: Tensor) -> Tensor:
        """Each head's dot product, as one thin matrix product that reads the features once."""
        heads = torch.eye(self.heads, dtype=attention.dtype, device=attention.device)
        return functional.linear(features, (heads[:, :, None] * attention).flatten(1))
