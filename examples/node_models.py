"""The models of node_classification.py. Their layers are written on CSR alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from torch_ext import CSR


@dataclass(frozen=True)
class Problem:
    graph: CSR
    edge_weight: Tensor  # normalised by the degrees of both ends
    features: CSR
    feature_values: Tensor  # normalised by row
    label: Tensor
    splits: list[Tensor]

    def project(self, weight: Tensor, dropout: float) -> Tensor:
        """features @ weight, with dropout on the features."""
        return self.features.spmm(weight, functional.dropout(self.feature_values, dropout))


def glorot(rows: int, cols: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, cols)))


class GCN(nn.Module):
    """Kipf and Welling, 2017, in their settings for Cora."""

    epochs, patience = 200, None

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = glorot(features, 16), glorot(16, classes)

    def optimizer(self) -> torch.optim.Adam:
        groups: list[dict[str, Any]] = [
            {"params": [self.first], "weight_decay": 5e-4},
            {"params": [self.second]},
        ]
        return torch.optim.Adam(groups, lr=0.01)

    def forward(self, problem: Problem) -> Tensor:
        dropout = 0.5 * self.training
        hidden = problem.graph.spmm(problem.project(self.first, dropout), problem.edge_weight)
        hidden = functional.dropout(hidden.relu(), dropout)
        return problem.graph.spmm(hidden @ self.second, problem.edge_weight)


class Attention(nn.Module):
    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.of_target, self.of_source = glorot(heads, width), glorot(heads, width)
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, graph: CSR, x: Tensor, dropout: float) -> Tensor:
        x = x.unflatten(1, self.of_source.shape)
        scores = (x * self.of_target).sum(2), (x * self.of_source).sum(2)
        out: Tensor = graph.gat(*scores, functional.dropout(x, dropout), dropout=dropout)
        return out.flatten(1) + self.bias


class GAT(nn.Module):
    """Velickovic et al., 2018, in their settings for Cora."""

    epochs, patience = 2000, 100

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = glorot(features, 64), glorot(64, classes)
        self.first_attention, self.second_attention = Attention(8, 8), Attention(1, classes)

    def optimizer(self) -> torch.optim.Adam:
        return torch.optim.Adam(self.parameters(), lr=0.005, weight_decay=5e-4)

    def forward(self, problem: Problem) -> Tensor:
        dropout = 0.6 * self.training
        hidden = self.first_attention(problem.graph, problem.project(self.first, dropout), dropout)
        hidden = functional.dropout(functional.elu(hidden), dropout)
        logits: Tensor = self.second_attention(problem.graph, hidden @ self.second, dropout)
        return logits


class GATv2Block(nn.Module):
    """Brody, Alon and Yahav, 2022."""

    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.maps, self.att = nn.Linear(heads * width, 2 * heads * width), glorot(heads, width)

    def forward(self, graph: CSR, x: Tensor, dropout: float) -> Tensor:
        of_target, of_source = self.maps(x).unflatten(1, (2, *self.att.shape)).unbind(1)
        out: Tensor = graph.gatv2(of_target, of_source, self.att, dropout=dropout)
        return out.flatten(1)


class TransformerBlock(nn.Module):
    """Shi et al., 2021."""

    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.maps, self.shape = nn.Linear(heads * width, 3 * heads * width), (3, heads, width)

    def forward(self, graph: CSR, x: Tensor, dropout: float) -> Tensor:
        q, k, v = self.maps(x).unflatten(1, self.shape).unbind(1)
        out: Tensor = graph.attention(q, k, v, dropout=dropout)
        return out.flatten(1)


class Residual(nn.Module):
    """Each node keeps its own row beside its neighbours', so that their labels may differ."""

    epochs, patience = 500, 100

    def __init__(self, block: type[nn.Module], features: int, classes: int) -> None:
        super().__init__()
        self.first, self.last = glorot(features, 64), nn.Linear(64, classes)
        self.blocks = nn.ModuleList(block(4, 16) for _ in range(3))
        self.norms = nn.ModuleList(nn.LayerNorm(64) for _ in self.blocks)
        self.updates = nn.ModuleList(nn.Linear(128, 64) for _ in self.blocks)

    def optimizer(self) -> torch.optim.Adam:
        return torch.optim.Adam(self.parameters(), lr=0.005)

    def forward(self, problem: Problem) -> Tensor:
        dropout = 0.2 * self.training
        hidden = problem.project(self.first, 0)
        for block, norm, update in zip(self.blocks, self.norms, self.updates, strict=True):
            own = norm(hidden)
            both = torch.cat([own, block(problem.graph, own, dropout)], 1)
            hidden = hidden + functional.dropout(functional.gelu(update(both)), dropout)
        logits: Tensor = self.last(hidden)
        return logits


Model = GCN | GAT | Residual
# Each takes the numbers of features and of classes.
MODELS: dict[str, Callable[[int, int], Model]] = {
    "gcn": GCN,
    "gat": GAT,
    "gatv2": partial(Residual, GATv2Block),
    "transformer": partial(Residual, TransformerBlock),
}
