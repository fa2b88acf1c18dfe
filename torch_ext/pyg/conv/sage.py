from typing import Any

from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import for_pyg, is_sized_as_pyg_would, messages, shape_for, size_for_pyg

_METHODS = own_methods(nn.SAGEConv)


class SAGEConv(FusedLayer, nn.SAGEConv):  # type: ignore[misc]
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        source, target = (x, x) if isinstance(x, Tensor) else x
        reduce = fused_reduction(self, _METHODS, edge_index, x)
        if reduce is None or not is_sized_as_pyg_would(edge_index, target, size):
            # propagate_type: (x: OptPairTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), size_for_pyg(edge_index, size))
            return out
        if self.project:
            source = self.lin(source).relu()
        shape = shape_for(edge_index, source, target, size)
        csr, _ = messages(self.flow, edge_index, shape, self_loops=False)
        out = self.lin_l(csr.spmm(source, reduce=reduce))
        if self.root_weight and target is not None:
            out = out + self.lin_r(target)
        return functional.normalize(out, dim=-1) if self.normalize else out
