from typing import Any

from torch import Tensor
from torch_geometric import nn

from torch_ext._library import ops
from torch_ext.pyg.blocks import paired
from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import disputed_size, for_pyg, size_for_pyg
from torch_ext.pyg.messages import NORMS, Messages, reduced, weighted_messages

_METHODS = own_methods(nn.GINConv)


def can_add_own_rows(eps: Any, source: Tensor, target: Tensor | None) -> bool:
    """Whether the kernel that sums the neighbours can also add (1 + eps) * target."""
    is_tensor = isinstance(eps, Tensor) and eps.shape == (1,)
    return target is source and is_tensor and eps.dtype == source.dtype


def plus_own_rows(neighbours: Tensor, eps: Any, target: Tensor | None) -> Tensor:
    out: Tensor = neighbours if target is None else neighbours + (1 + eps) * target
    return out


class GINConv(FusedLayer, nn.GINConv):  # type: ignore[misc]
    """PyG's `GINConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`, a `Block` or a `ShardedCSR`.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> x = torch.tensor([[1.0], [2], [4]])
        >>> GINConv(torch.nn.Identity())(x, graph).flatten()
        tensor([1., 2., 7.])
    """

    _takes_blocks = True

    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        x, edge_index = paired(self, x, edge_index, None, size)
        reduce = fused_reduction(self, _METHODS, edge_index, x, disputed_size(edge_index, x, size))
        if reduce is None:
            # propagate_type: (x: OptPairTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), size_for_pyg(edge_index, size))
            return out
        source, target = (x, x) if isinstance(x, Tensor) else x
        graph, weight = weighted_messages(self.flow, edge_index, source, target, size, reduce)
        eps = self.eps
        is_one_op = weight is None and reduce in NORMS and can_add_own_rows(eps, source, target)
        if is_one_op and isinstance(graph, Messages):
            h = ops._propagate.default(*graph.without_ids(), source, None, NORMS[reduce], None, eps)
        else:
            h = plus_own_rows(reduced(graph, source, weight, reduce), eps, target)
        updated: Tensor = self.nn(h)
        return updated
