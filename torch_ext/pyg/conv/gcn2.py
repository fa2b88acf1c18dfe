from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext.pyg.fallback import own_methods
from torch_ext.pyg.graphs import for_pyg
from torch_ext.pyg.normalized import CachingLayer

_METHODS = own_methods(nn.GCN2Conv)


class GCN2Conv(CachingLayer, nn.GCN2Conv):  # type: ignore[misc]
    """PyG's `GCN2Conv`, fused. It takes the same arguments.

    The graph may also be a `CSR`. An `aggr` other than a sum falls back to PyG.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> x = torch.ones(3, 4)
        >>> GCN2Conv(4, alpha=0.1)(x, x, graph).shape
        torch.Size([3, 4])
    """

    def forward(
        self, x: Tensor, x_0: Tensor, edge_index: Any, edge_weight: Tensor | None = None
    ) -> Tensor:
        matrix = self._adjacency(_METHODS, x, edge_index, edge_weight)
        if matrix is None:
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, x_0, for_pyg(edge_index), edge_weight)
            return out
        smoothed, initial = matrix.times(x), self.alpha * x_0[: x.shape[0]]
        if self.weight2 is None:
            return self._mixed(initial.add(smoothed, alpha=1 - self.alpha), self.weight1)
        own = self._mixed(smoothed * (1 - self.alpha), self.weight1)
        return own + self._mixed(initial, self.weight2)

    def _mixed(self, x: Tensor, weight: Tensor) -> Tensor:
        return x.addmm(x, weight, beta=1 - self.beta, alpha=self.beta)
