from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import for_pyg
from torch_ext.pyg.messages import needs_gradient
from torch_ext.pyg.normalized import adjacency

_METHODS = own_methods(nn.LGConv)


class LGConv(FusedLayer, nn.LGConv):  # type: ignore[misc]
    """PyG's `LGConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`. An `aggr` other than a sum falls back to PyG.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> x = torch.tensor([[1.0], [2], [4]])
        >>> LGConv(normalize=False)(x, graph).flatten()
        tensor([0., 0., 3.])
    """

    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        obstacle = None if isinstance(x, Tensor) else "the features are a pair"
        if fused_reduction(self, _METHODS, edge_index, x, obstacle, ("sum",)) is None:
            # propagate_type: (x: Tensor, edge_weight: OptTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), edge_weight)
            return out
        return adjacency(
            self.flow,
            edge_index,
            edge_weight,
            x,
            normalize=self.normalize,
            transposed=needs_gradient(x),
        ).times(x)
