"""A training step of PyG's SchNet with its defaults, on a new batch of molecules each time."""

import copy
import importlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import SchNet

from benchmarks.harness import Case, Run, wall_time
from benchmarks.peers import Setting, has_package
from benchmarks.points import Molecules, molecule_batches
from torch_ext import cluster, pyg


class InteractionGraph(torch.nn.Module):
    """SchNet's own, on the given `radius_graph`. stand_in() would reach the peer too."""

    def __init__(self, radius_graph: Any) -> None:
        super().__init__()
        self.radius_graph = radius_graph

    def forward(self, pos: Tensor, batch: Tensor) -> tuple[Tensor, Tensor]:
        edges = self.radius_graph(pos, 10.0, batch)
        return edges, (pos[edges[0]] - pos[edges[1]]).norm(dim=-1)


def training_step(model: Any, batches: list[Molecules]) -> Run:
    """It returns the energies. A rate near 0 costs the same, and keeps them comparable."""
    optimizer, upcoming = torch.optim.Adam(model.parameters(), 1e-12), itertools.cycle(batches)

    def step() -> Tensor:
        optimizer.zero_grad()
        energies: Tensor = model(*next(upcoming))
        energies.abs().mean().backward()
        optimizer.step()
        return energies.detach()

    return step


def cases(setting: Setting) -> Iterator[Case]:
    if not has_package("torch_cluster"):
        return
    builder = InteractionGraph(importlib.import_module("torch_cluster").radius_graph)
    theirs, batches = (
        SchNet(interaction_graph=builder).to(setting.device),
        molecule_batches(setting, 8),
    )
    ours = pyg.accelerate(copy.deepcopy(theirs))
    ours.interaction_graph = InteractionGraph(cluster.radius_graph)
    peers = {"PyG": training_step(theirs, batches)}
    if setting.compile:
        compiled = copy.deepcopy(theirs)
        # Its graph builder and its pooling wait for the GPU, which would break the trace.
        for block in compiled.interactions:
            block.compile(dynamic=True)
        peers["PyG, compiled"] = training_step(compiled, batches)
    yield Case(
        "SchNet",
        "a training step",
        training_step(ours, batches),
        peers,
        theirs(*batches[0]).detach(),
        tolerance=1e-3,
        targets={"fastest": 1.5} if setting.on_gpu else {},
        clock=partial(wall_time, device=setting.device, seconds=0.1),
    )
