from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext.pyg.fallback import own_methods
from torch_ext.pyg.graphs import for_pyg
from torch_ext.pyg.normalized import CachingLayer

_METHODS = own_methods(nn.GCNConv)


class GCNConv(CachingLayer, nn.GCNConv):  # type: ignore[misc]
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        loop_weight = 2 if self.improved else 1
        matrix = self._adjacency(_METHODS, x, edge_index, edge_weight, loop_weight=loop_weight)
        if matrix is None:
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), edge_weight)
            return out
        return matrix.times(self.lin(x), self.bias)
