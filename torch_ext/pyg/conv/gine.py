from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

from torch_ext._library import ops
from torch_ext._ops.segment import Reduce
from torch_ext.distributed import ShardedCSR
from torch_ext.pyg.blocks import paired
from torch_ext.pyg.conv.gin import can_add_own_rows, plus_own_rows
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import (
    disputed_size,
    edge_count,
    edges_for_pyg,
    listed,
    shape_for,
    size_for_pyg,
)
from torch_ext.pyg.messages import NORMS, messages
from torch_ext.pyg.sharded import ShardedMessages

_METHODS = own_methods(nn.GINEConv)


class GINEConv(FusedLayer, nn.GINEConv):  # type: ignore[misc]
    """PyG's `GINEConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`, a `Block` or a `ShardedCSR`. It saves no message for each edge,
    so `x` and `edge_attr` must not change in place before the backward pass. Write
    `x = x + conv(x, ...)`, and not `x += conv(x, ...)`.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> x, edge_attr = torch.tensor([[1.0], [2], [4]]), torch.tensor([[10.0], [-10]])
        >>> GINEConv(torch.nn.Identity())(x, graph, edge_attr).flatten()
        tensor([ 1.,  2., 15.])
    """

    _takes_blocks = True

    def forward(
        self, x: Any, edge_index: Any, edge_attr: Tensor | None = None, size: Any = None
    ) -> Tensor:
        x, edge_index = paired(self, x, edge_index, edge_attr, size)
        source, target = (x, x) if isinstance(x, Tensor) else x
        obstacle = disputed_size(edge_index, x, size)
        if edge_attr is None or edge_attr.dim() != 2:
            obstacle = "edge_attr is not a matrix"
        reduce = fused_reduction(self, _METHODS, edge_index, x, obstacle)
        if reduce is None or edge_attr is None:
            # propagate_type: (x: OptPairTensor, edge_attr: OptTensor)
            size = size_for_pyg(edge_index, size)
            out: Tensor = super().forward(x, *edges_for_pyg(edge_index, edge_attr), size)
            return out

        edge_index, _ = listed(edge_index)
        shape = shape_for(edge_index, source, target, size)
        values = edge_attr if self.lin is None else self.lin(edge_attr)
        expected = (edge_count(edge_index), source.shape[1])
        if values.shape[1] != expected[1]:
            raise ValueError(
                f"the edges have {values.shape[1]} features and the nodes {expected[1]}. Give "
                "GINEConv an edge_dim, and an nn whose input is as wide as the nodes"
            )
        if values.shape[0] != expected[0]:
            # As in PyG, one row serves all the edges.
            values = values.expand(expected)
        if values.dtype != source.dtype:
            dtype = torch.promote_types(values.dtype, source.dtype)
            source, values = source.to(dtype), values.to(dtype)
        updated: Tensor = self.nn(self._summed(edge_index, shape, source, target, values, reduce))
        return updated

    def _summed(
        self,
        edge_index: Any,
        shape: Any,
        source: Tensor,
        target: Any,
        values: Tensor,
        reduce: Reduce,
    ) -> Tensor:
        eps = self.eps
        if isinstance(edge_index, ShardedCSR):
            options = {"combine": "add", "activation": "relu"}
            neighbours = ShardedMessages(edge_index).spmm(source, values, reduce, **options)
            return plus_own_rows(neighbours, eps, target)
        graph = messages(
            self.flow, edge_index, shape, transposed=torch.is_grad_enabled(), with_ids=True
        )
        if reduce in NORMS and can_add_own_rows(eps, source, target):
            h: Tensor = ops._combined_sum.default(
                *graph, source, values, True, True, reduce == "mean", eps
            )
            return h
        neighbours = ops._spmm.default(*graph, source, values, reduce, "add", "relu")
        return plus_own_rows(neighbours, eps, target)
