from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext.pyg.blocks import paired, targets_lead
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import disputed_size, edges_for_pyg, size_for_pyg
from torch_ext.pyg.linear import sum_of_maps
from torch_ext.pyg.messages import weighted_messages

_METHODS = own_methods(nn.GraphConv)


class GraphConv(FusedLayer, nn.GraphConv):  # type: ignore[misc]
    """PyG's `GraphConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`, a `Block` or a `ShardedCSR`. With a max or min, the first listed
    of tied edges takes the whole gradient.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> GraphConv(4, 8)(torch.ones(3, 4), graph, torch.tensor([0.5, 2])).shape
        torch.Size([3, 8])
    """

    _takes_blocks = True

    def forward(
        self, x: Any, edge_index: Any, edge_weight: Tensor | None = None, size: Any = None
    ) -> Tensor:
        leads = targets_lead(x, edge_index)
        x, edge_index = paired(self, x, edge_index, edge_weight, size)
        reduce = fused_reduction(self, _METHODS, edge_index, x, disputed_size(edge_index, x, size))
        if reduce is None:
            # propagate_type: (x: OptPairTensor, edge_weight: OptTensor)
            size = size_for_pyg(edge_index, size)
            out: Tensor = super().forward(x, *edges_for_pyg(edge_index, edge_weight), size)
            return out
        source, target = (x, x) if isinstance(x, Tensor) else x
        graph, weight = weighted_messages(
            self.flow, edge_index, source, target, size, reduce, edge_weight
        )
        return sum_of_maps(
            graph, weight, reduce, self.lin_rel, source, self.lin_root, target, leads
        )
