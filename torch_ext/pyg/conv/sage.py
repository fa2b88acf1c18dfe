from typing import Any

from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import disputed_size, for_pyg, size_for_pyg
from torch_ext.pyg.linear import sum_of_maps
from torch_ext.pyg.messages import aggregated

_METHODS = own_methods(nn.SAGEConv)


class SAGEConv(FusedLayer, nn.SAGEConv):  # type: ignore[misc]
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        reduce = fused_reduction(self, _METHODS, edge_index, x, disputed_size(edge_index, x, size))
        if reduce is None:
            # propagate_type: (x: OptPairTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), size_for_pyg(edge_index, size))
            return out
        source, target = (x, x) if isinstance(x, Tensor) else x
        if self.project:
            source = self.lin(source).relu()
        out = aggregated(self.flow, edge_index, source, target, size, reduce)
        if self.root_weight and target is not None:
            out = sum_of_maps(self.lin_l, out, self.lin_r, target)
        else:
            out = self.lin_l(out)
        return functional.normalize(out, dim=-1) if self.normalize else out
