"""Graphs for distributed_training.py, of which each process takes only a share."""

import importlib.util
from pathlib import Path
from typing import NamedTuple

import torch
from graph_data import GraphError, read_labelled_graph
from torch import Tensor


class Nodes(NamedTuple):
    x: Tensor
    label: Tensor
    # 0 to train on, 1 to validate on, 2 to test on, and -1 for none of them.
    split: Tensor


class GeneratedGraph:
    """Communities of consecutive nodes. It is the same graph for any number of processes."""

    classes, features, degree, community = 7, 32, 8, 256

    def __init__(self, nodes: int) -> None:
        self.nodes = nodes
        self.centres = torch.randn(self.classes, self.features, generator=self._drawing(-1)) / 4

    @staticmethod
    def _drawing(number: int) -> torch.Generator:
        return torch.Generator().manual_seed(number + 1)

    def edges(self, share: int, shares: int) -> Tensor:
        """Both ways. Nine in ten stay inside a community."""
        parts = [torch.empty(2, 0, dtype=torch.long)]
        for first in range(share * self.community, self.nodes, shares * self.community):
            draws, end = self._drawing(2 * first), min(first + self.community, self.nodes)
            shape = ((end - first) * self.degree // 2,)
            source, inside = torch.randint(first, end, (2, *shape), generator=draws)
            anywhere = torch.randint(self.nodes, shape, generator=draws)
            target = torch.where(torch.rand(shape, generator=draws) < 0.9, inside, anywhere)
            parts += [torch.stack([source, target]), torch.stack([target, source])]
        return torch.cat(parts, dim=1)

    def at(self, ids: Tensor) -> Nodes:
        """A node's features are a faint sign of its class, which its neighbours make clear."""
        label = ids // self.community % self.classes
        noise = [torch.empty(0, self.features)]
        numbers, counts = (ids // self.community).unique_consecutive(return_counts=True)
        for number, members in zip(numbers.tolist(), ids.split(counts.tolist()), strict=True):
            draws = self._drawing(2 * number * self.community + 1)
            whole = torch.randn(self.community, self.features, generator=draws)
            noise.append(whole[members % self.community])
        return Nodes(self.centres[label] + torch.cat(noise), label, (ids % 5).clamp(max=2))


class GraphFile:
    """Each process reads the whole file into host memory."""

    def __init__(self, path: Path) -> None:
        self.data = read_labelled_graph(path)
        self.nodes, self.features = self.data.features.shape
        self.classes = int(self.data.label.max()) + 1

    def edges(self, share: int, shares: int) -> Tensor:
        """Both ways, and without duplicates."""
        ends = torch.stack([self.data.edges.row, self.data.edges.col])
        both_ways: Tensor = torch.cat([ends, ends.flip(0)], dim=1).unique(dim=1)
        return both_ways[:, share::shares]

    def at(self, ids: Tensor) -> Nodes:
        features, split = self.data.features, torch.full((self.nodes,), -1)
        for number, members in reversed(list(enumerate(self.data.splits))):
            split[members] = number
        is_own = torch.isin(features.row, ids)
        cells = torch.searchsorted(ids, features.row[is_own]), features.col[is_own]
        x = torch.zeros(len(ids), self.features)
        x.index_put_(cells, self.data.feature_values[is_own], accumulate=True)
        return Nodes(x, self.data.label[ids], split[ids])


def metis_owner(graph: GeneratedGraph | GraphFile, parts: int) -> Tensor:
    """METIS needs the whole graph on one machine, both ways and without loops or duplicates."""
    if importlib.util.find_spec("pymetis") is None:
        raise GraphError("--metis needs pymetis: pip install pymetis")
    pymetis = importlib.import_module("pymetis")
    edges = graph.edges(0, 1).unique(dim=1)
    row, col = edges[:, edges[0] != edges[1]]
    starts = torch.searchsorted(row, torch.arange(graph.nodes + 1))
    adjacency = pymetis.CSRAdjacency(starts.numpy(), col.numpy())
    return torch.tensor(pymetis.part_graph(parts, adjacency)[1])
