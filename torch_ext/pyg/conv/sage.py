from typing import Any

from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext.pyg.blocks import paired, targets_lead
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import disputed_size, for_pyg, size_for_pyg
from torch_ext.pyg.linear import sum_of_maps
from torch_ext.pyg.messages import weighted_messages

_METHODS = own_methods(nn.SAGEConv)


class SAGEConv(FusedLayer, nn.SAGEConv):  # type: ignore[misc]
    """PyG's `SAGEConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`, a `Block` or a `ShardedCSR`. An `aggr` other than a sum, mean,
    max or min, such as "lstm", falls back to PyG. With a max or min, the first listed of tied edges
    takes the whole gradient.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> SAGEConv(4, 8)(torch.ones(3, 4), graph).shape
        torch.Size([3, 8])
    """

    _takes_blocks = True

    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        leads = targets_lead(x, edge_index) and not self.project
        x, edge_index = paired(self, x, edge_index, None, size, maps_sources=self.project)
        reduce = fused_reduction(self, _METHODS, edge_index, x, disputed_size(edge_index, x, size))
        if reduce is None:
            # propagate_type: (x: OptPairTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), size_for_pyg(edge_index, size))
            return out
        source, target = (x, x) if isinstance(x, Tensor) else x
        if self.project:
            source = self.lin(source).relu()
        graph, weight = weighted_messages(self.flow, edge_index, source, target, size, reduce)
        of_target = self.lin_r if self.root_weight else None
        out = sum_of_maps(graph, weight, reduce, self.lin_l, source, of_target, target, leads)
        return functional.normalize(out, dim=-1) if self.normalize else out
