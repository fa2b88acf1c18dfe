from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.functions import plain
from torch_ext.pyg.graphs import (
    check_edges,
    for_pyg,
    listed,
)
from torch_ext.pyg.messages import reduced, weighted_messages
from torch_ext.scatter import gather

_METHODS = own_methods(nn.RGCNConv)

# Elements of the aggregates of all relations. Without gradients, PyG holds only one relation's.
_MOST_WITHOUT_GRADIENTS = 2**28


class RGCNConv(FusedLayer, nn.RGCNConv):  # type: ignore[misc]
    """PyG's `RGCNConv`, fused. It takes the same arguments.

    The graph may also be a `CSR`. An `edge_type` out of range is an error.

    Each pair of a target and a relation is a row, so one sum serves all the relations. Without
    gradients, a call whose sums would have over 2**28 elements falls back to PyG, which then needs
    less memory.

    Examples:
        >>> graph = to_csr(torch.tensor([[0, 1], [2, 2]]), 3)
        >>> RGCNConv(4, 8, num_relations=2)(torch.ones(3, 4), graph, torch.tensor([0, 1])).shape
        torch.Size([3, 8])
    """

    def forward(self, x: Any, edge_index: Any, edge_type: Tensor | None = None) -> Tensor:
        source, target = x if isinstance(x, tuple) else (x, x)
        if source is None:
            source = torch.arange(self.in_channels_l, device=self.weight.device)
            target = target if isinstance(x, tuple) else source
        has_features = target.is_floating_point()
        features = source if has_features else self.weight[0]
        obstacle = self._obstacle(source, target, edge_type)
        pair = (features, target) if isinstance(x, tuple) else features
        reduce = fused_reduction(self, _METHODS, edge_index, pair, obstacle)
        if reduce is None or edge_type is None:
            # propagate_type: (x: Tensor, edge_type_ptr: OptTensor)
            out: Tensor = super().forward(x, for_pyg(edge_index), edge_type)
            return out

        relations, nodes, weight = self.num_relations, target.shape[0], self.weight
        if self.num_bases is not None:
            weight = torch.tensordot(self.comp, weight, 1)
        rows, cols, types = self._typed_edges(edge_index, edge_type, source.shape[0], nodes)
        if not has_features:
            # A source is then its row in its relation's matrix.
            ids = gather(torch.arange(self.in_channels_l, device=source.device), source)
            cols = types * self.in_channels_l + ids[cols]
            features = weight.flatten(0, 1)
        size = (features.shape[0], nodes * relations)
        edges = torch.stack([cols, rows])
        graph, _ = weighted_messages("source_to_target", edges, features, None, size, reduce)
        sums = reduced(graph, features, None, reduce).unflatten(0, (nodes, relations))
        if not has_features:
            out = sums.sum(1)
        elif self.num_blocks is None:
            out = sums.flatten(1) @ weight.flatten(0, 1)
        else:
            out = torch.einsum(
                "nrbi,rbio->nbo", sums.unflatten(2, weight.shape[1:3]), weight
            ).flatten(1)
        # PyG adds into zeros of the default dtype.
        out = out.to(torch.promote_types(out.dtype, torch.get_default_dtype()))
        if self.root is not None:
            out = out + (target @ self.root if has_features else gather(self.root, target))
        return out if self.bias is None else out + self.bias

    def _obstacle(self, source: Tensor, target: Tensor, edge_type: Tensor | None) -> str | None:
        if edge_type is None:
            return "edge_type is missing"
        has_features = target.is_floating_point()
        if not has_features and (source.is_floating_point() or self.num_blocks is not None):
            return "node ids come with features or with blocks"
        if torch.is_grad_enabled() or torch.compiler.is_compiling():
            return None
        width = self.in_channels_l if has_features else self.out_channels
        is_large = target.shape[0] * self.num_relations * width > _MOST_WITHOUT_GRADIENTS
        return "the aggregates of all relations would take too much memory" if is_large else None

    def _typed_edges(
        self, edge_index: Any, edge_type: Tensor, sources: int, targets: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(row, source, relation)."""
        edges = plain(for_pyg(listed(edge_index)[0]))
        check_edges(edges)
        if edge_type.shape != edges.shape[1:]:
            raise ValueError(
                f"edge_type must have shape [{edges.shape[1]}], got {list(edge_type.shape)}"
            )
        source, target = edges if self.flow == "source_to_target" else edges.flip(0)
        # Each is gathered, so that one out of range is an error and not another node's row.
        counts = (sources, source), (targets, target), (self.num_relations, edge_type.long())
        source, target, types = (
            gather(torch.arange(count, device=edges.device), ids) for count, ids in counts
        )
        return target * self.num_relations + types, source, types
