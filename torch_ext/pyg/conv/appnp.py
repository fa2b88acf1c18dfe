from typing import Any

from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext.pyg.fallback import own_methods
from torch_ext.pyg.graphs import for_pyg
from torch_ext.pyg.normalized import Adjacency, CachingLayer

_METHODS = own_methods(nn.APPNP)


class APPNP(CachingLayer, nn.APPNP):  # type: ignore[misc]
    """PyG's `APPNP`, fused. It takes the same arguments.

    The graph may also be a `CSR`. An `aggr` other than a sum falls back to PyG. Its dropout drops
    other edges than PyG's for the same seed.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> x = torch.tensor([[1.0], [2], [4]])
        >>> APPNP(K=1, alpha=0.5, normalize=False)(x, graph).flatten()
        tensor([0.5000, 1.0000, 3.5000])
    """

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
