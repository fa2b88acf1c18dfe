from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import disputed_size, for_pyg, size_for_pyg
from torch_ext.pyg.messages import aggregated

_METHODS = own_methods(nn.GINConv)


def updated(layer: Any, neighbours: Tensor, target: Tensor | None) -> Tensor:
    out: Tensor = layer.nn(
        neighbours if target is None else neighbours.addcmul(1 + layer.eps, target)
    )
    return out


class GINConv(FusedLayer, nn.GINConv):  # type: ignore[misc]
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        reduce = fused_reduction(self, _METHODS, edge_index, x, disputed_size(edge_index, x, size))
        if reduce is None:
            # propagate_type: (x: OptPairTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), size_for_pyg(edge_index, size))
            return out
        source, target = (x, x) if isinstance(x, Tensor) else x
        return updated(
            self, aggregated(self.flow, edge_index, source, target, size, reduce), target
        )
