from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import for_pyg
from torch_ext.pyg.messages import needs_gradient
from torch_ext.pyg.normalized import adjacency

_METHODS = own_methods(nn.SGConv)


class SGConv(FusedLayer, nn.SGConv):  # type: ignore[misc]
    """PyG's `SGConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`. An `aggr` other than a sum falls back to PyG.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> SGConv(4, 8, K=2)(torch.ones(3, 4), graph).shape
        torch.Size([3, 8])
    """

    _cached_x: Tensor | None

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if self._cached_x is not None:
            x = self._cached_x.detach()
        elif fused_reduction(self, _METHODS, edge_index, x, None, ("sum",)) is None:
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), edge_weight)
            return out
        else:
            matrix = adjacency(
                self.flow,
                edge_index,
                edge_weight,
                x,
                self_loops=self.add_self_loops,
                transposed=needs_gradient(x),
            )
            for _ in range(self.K):
                x = matrix.times(x)
            if self.cached and self.K > 0:
                self._cached_x = x
        mapped: Tensor = self.lin(x)
        return mapped
