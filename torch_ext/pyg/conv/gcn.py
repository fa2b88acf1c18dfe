from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext._graph.block import Block
from torch_ext.distributed import ShardedCSR
from torch_ext.pyg import sharded
from torch_ext.pyg.blocks import normalised_sum, paired
from torch_ext.pyg.fallback import fused_reduction, own_methods
from torch_ext.pyg.graphs import for_pyg
from torch_ext.pyg.linear import is_plain
from torch_ext.pyg.messages import checked_weight
from torch_ext.pyg.normalized import CachingLayer

_METHODS = own_methods(nn.GCNConv)


class GCNConv(CachingLayer, nn.GCNConv):  # type: ignore[misc]
    """PyG's `GCNConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`, a `Block` or a `ShardedCSR`. With the last two it ignores
    `cached`. With a `Block` it normalises by the whole graph's degrees, and takes `edge_weight`
    only with `normalize=False`. Of a node's repeated self loops, the last one's weight counts, and
    only that gets a gradient.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> GCNConv(4, 8)(torch.ones(3, 4), graph).shape
        torch.Size([3, 8])
    """

    _takes_blocks = True

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if isinstance(edge_index, ShardedCSR):
            edge_index = sharded.agreed(self, x, edge_index, edge_weight, ())
        if isinstance(edge_index, ShardedCSR):
            return self._on_shard(x, edge_index, edge_weight)
        if isinstance(edge_index, Block):
            return self._on_block(x, edge_index, edge_weight)
        loop_weight = 2 if self.improved else 1
        matrix = self._adjacency(_METHODS, x, edge_index, edge_weight, loop_weight=loop_weight)
        if matrix is None:
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), edge_weight)
            return out
        return matrix.times(self.lin(x), self.bias)

    def _on_shard(self, x: Tensor, graph: ShardedCSR, edge_weight: Tensor | None) -> Tensor:
        fused_reduction(self, _METHODS, graph, x, None, ("sum",))
        weight = None if edge_weight is None else checked_weight(edge_weight, graph)
        # The narrower rows are the ones to send.
        if (
            is_plain(self.lin)
            and x.shape[1] < self.out_channels
            and (weight is None or weight.dtype == x.dtype)
        ):
            out: Tensor = self.lin(sharded.normalised_sum(self, x, graph, weight))
        else:
            out = sharded.normalised_sum(self, self.lin(x), graph, weight)
        return out if self.bias is None else out + self.bias

    def _on_block(self, x: Tensor, block: Block, edge_weight: Tensor | None) -> Tensor:
        # The sum comes first if it may, since a block has far fewer targets than sources.
        maps_first = not is_plain(self.lin)
        (source, target), block = paired(self, x, block, maps_sources=maps_first)
        obstacle = None if isinstance(x, Tensor) else "the features are a pair"
        if fused_reduction(self, _METHODS, block, source, obstacle, ("sum",)) is None:
            raise TypeError(
                "GCNConv takes a Block only as one tensor of features, with aggr='add' and no "
                "change to its message passing. Sample with pyg.NeighborLoader"
            )
        if maps_first:
            source = self.lin(source)
            target = source[: block.shape[0]]
        out = normalised_sum(self, source, target, block, edge_weight)
        out = out if maps_first else self.lin(out)
        return out if self.bias is None else out + self.bias
