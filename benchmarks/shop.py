"""A graph of the size of ogbn-products, the model that is trained on it, and a plain sampler."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.data import Data

from benchmarks.peers import Setting

FANOUTS = [15, 10, 5]
FEATURES, HIDDEN, CLASSES = 100, 256, 47


def make_shop(setting: Setting) -> Any:
    """Pairs that are stored both ways, each end drawn with weight rank^-0.5. Sorted by target."""
    nodes, device = 2_400_000 >> setting.shrink, setting.device
    ranks = torch.rand(2, 61_000_000 >> setting.shrink, dtype=torch.double, device=device).square()
    ends = torch.randperm(nodes, device=device)[(ranks * nodes).long()]
    edges = torch.cat([ends, ends.flip(0)], dim=1)
    x, y = torch.randn(nodes, FEATURES, device=device), torch.randint(CLASSES, (nodes,))
    return Data(x, edges[:, edges[1].argsort()], y=y.to(device))


def batch_size(setting: Setting) -> int:
    return 1024 >> max(setting.shrink - 4, 0)


class SAGE(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [FEATURES, HIDDEN, HIDDEN, CLASSES]
        self.layers = torch.nn.ModuleList(map(nn.SAGEConv, widths[:-1], widths[1:]))

    def forward(
        self, x: Tensor, graphs: Sequence[Any], targets: Sequence[int] | None = None
    ) -> Tensor:
        """A graph for each layer. With `targets`, each computes only that many first rows."""
        for i, layer in enumerate(self.layers):
            x = layer(x if targets is None else (x, x[: targets[i]]), graphs[i])
            x = x.relu() if i + 1 < len(self.layers) else x
        return x


def plain_hops(indptr: Tensor, indices: Tensor, seeds: Tensor, numbers: Tensor) -> list[Tensor]:
    """NeighborSampler's work in plain torch: each hop's offsets and sources, and the last targets.

    `numbers` has -1 for each node, and is left so. It relabels without a sort of the edges.
    """
    nodes, out = seeds, []
    for hop, k in enumerate(FANOUTS):
        first = indptr[nodes]
        lengths = (indptr[nodes + 1] - first)[:, None]
        slots = torch.arange(k, device=seeds.device)
        # Floyd's algorithm, on all rows at once. It leaves a short row's own entries.
        newest = (lengths - k).clamp(min=0) + slots
        taken = (torch.rand(newest.shape, device=seeds.device) * (newest + 1)).long()
        for i in range(1, k):
            is_taken = (taken[:, :i] == taken[:, i : i + 1]).any(1)
            torch.where(is_taken, newest[:, i], taken[:, i], out=taken[:, i])
        sources = indices[(first[:, None] + taken)[slots < lengths]]
        out.append(lengths.clamp(max=k).cumsum(0))
        if hop + 1 < len(FANOUTS):
            numbers[sources] = -2
            numbers[nodes] = 0
            nodes = torch.cat([nodes, (numbers == -2).nonzero()[:, 0]])
            numbers[nodes] = torch.arange(len(nodes), device=seeds.device)
            sources = numbers[sources]
        out.append(sources)
    numbers[nodes] = -1
    return [*out, nodes]
