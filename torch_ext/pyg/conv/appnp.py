from typing import Any

from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext.pyg.fallback import own_methods
from torch_ext.pyg.graphs import for_pyg
from torch_ext.pyg.normalized import Adjacency, CachingLayer

_METHODS = own_methods(nn.APPNP)


class APPNP(CachingLayer, nn.APPNP):  # type: ignore[misc]
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        drops = self.training and self.dropout > 0
        matrix = self._adjacency(_METHODS, x, edge_index, edge_weight, with_weights=drops)
        if matrix is None:
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), edge_weight)
            return out
        restart = self.alpha * x
        for _ in range(self.K):
            if drops:
                assert matrix.weight is not None
                # As in PyG, an edge that one step drops stays dropped.
                weight = functional.dropout(matrix.weight, self.dropout)
                matrix = Adjacency(matrix.graph, weight, None, matrix.widens)
            x = restart.add(matrix.times(x), alpha=1 - self.alpha)
        return x
