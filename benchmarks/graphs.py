"""Generated graphs, as the sorted, distinct keys `row * nodes + col`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.peers import Setting


@dataclass(frozen=True)
class Graph:
    nodes: int
    keys: Tensor

    def coo(self) -> tuple[Tensor, Tensor]:
        return self.keys // self.nodes, self.keys % self.nodes

    @property
    def shape(self) -> tuple[int, int]:
        return self.nodes, self.nodes

    def csr(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        row_starts = torch.arange(self.nodes + 1, device=self.keys.device) * self.nodes
        indptr, indices = torch.searchsorted(self.keys, row_starts), self.keys % self.nodes
        return indptr.to(dtype), indices.to(dtype)


def uniform(nodes: int, draws: int, device: torch.device) -> Graph:
    return Graph(nodes, torch.randint(nodes**2, (draws,), device=device).unique())


def rmat(node_bits: int, draws: int, device: torch.device, *, shuffle: bool) -> Graph:
    """R-MAT (.57, .19, .19, .05). Without the shuffle, columns crowd towards 0."""
    row = col = torch.zeros(draws, dtype=torch.long, device=device)
    bounds = torch.tensor([0.57, 0.76, 0.95], device=device)
    for _ in range(node_bits):
        quadrant = torch.bucketize(torch.rand(draws, device=device), bounds)
        row, col = 2 * row + quadrant // 2, 2 * col + quadrant % 2
    if shuffle:
        ids = torch.randperm(2**node_bits, device=device)
        row, col = ids[row], ids[col]
    return Graph(2**node_bits, (row * 2**node_bits + col).unique())


GRAPHS = ["uniform", "rmat", "dense"]


def make_graph(name: str, shrink: int, device: torch.device, times: int = 1) -> Graph:
    draws = times * 2 ** (24 - shrink)
    if name.startswith("rmat"):
        return rmat(20 - shrink, draws, device, shuffle=name == "rmat")
    return uniform(2 ** {"uniform": 20 - shrink, "dense": 16 - shrink // 2}[name], draws, device)


def graph_names(setting: Setting, generated: list[str]) -> list[str]:
    return generated + [path.stem for path in setting.graph_files]


def edge_list(name: str, setting: Setting) -> tuple[Tensor, int]:
    """(edge_index, nodes): in a file's own order, or in a random one."""
    for path in setting.graph_files:
        if path.stem == name:
            edges = torch.stack(_read(path)).to(setting.device)
            return edges, int(edges.max()) + 1
    graph = make_graph(name, setting.shrink, setting.device)
    order = torch.randperm(len(graph.keys), device=setting.device)
    return torch.stack(graph.coo())[:, order], graph.nodes


def _read(path: Path) -> tuple[Tensor, Tensor]:
    with np.load(path, allow_pickle=False) as arrays:
        return torch.from_numpy(arrays["row"]).long(), torch.from_numpy(arrays["col"]).long()


def each_graph(setting: Setting) -> Iterator[tuple[str, Graph]]:
    for name in GRAPHS:
        yield name, make_graph(name, setting.shrink, setting.device)
    for path in setting.graph_files:
        row, col = _read(path)
        nodes = int(max(row.max(), col.max())) + 1
        yield path.stem, Graph(nodes, (row * nodes + col).unique().to(setting.device))
