"""Graphs from points. torch_cluster and vesin-torch are peers where they are installed."""

import importlib
import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from benchmarks.harness import Case, Run, wall_time
from benchmarks.peers import Setting, count_text, has_package
from torch_ext import cluster, neighbor_list

Molecules = tuple[Tensor, Tensor, Tensor]


def molecule_batches(setting: Setting, count: int) -> list[Molecules]:
    """(z, pos, batch) of 128 each. Generated ones have about the size and density of QM9's."""
    size = max(128 >> setting.shrink // 2, 2)
    if setting.molecule_file is None:
        sizes = torch.randint(9, 28, (size * count,))
        z, pos = torch.randint(1, 10, (int(sizes.sum()),)), 1.4 * torch.randn(int(sizes.sum()), 3)
    else:
        with np.load(setting.molecule_file) as arrays:
            ptr, z, pos = (torch.from_numpy(arrays[name]) for name in ["ptr", "z", "pos"])
        sizes = ptr.diff().long()[: size * count]
    parts = sizes.split(size)
    ends = [0, *itertools.accumulate(int(part.sum()) for part in parts)]
    device = setting.device
    return [
        (
            z[a:b].long().to(device),
            pos[a:b].float().to(device),
            torch.repeat_interleave(part).to(device),
        )
        for (a, b), part in zip(itertools.pairwise(ends), parts, strict=True)
    ]


def of_torch_cluster(name: str, *args: Any, **kwargs: Any) -> dict[str, Run]:
    if not has_package("torch_cluster"):
        return {}
    function = getattr(importlib.import_module("torch_cluster"), name)
    return {"torch_cluster": partial(function, *args, **kwargs)}


def has_pairs(count: int) -> Callable[[Any], bool]:
    """Peers order pairs in their own ways, and may round a few differently."""
    return lambda pairs: abs(len(pairs[0]) - count) <= 1e-4 * count


def has_lengths_of(x: Tensor, edges: Tensor) -> Callable[[Tensor], bool]:
    def total(edges: Tensor) -> float:
        return float((x[edges[0]] - x[edges[1]]).norm(dim=1).double().sum())

    expected = total(edges)
    return lambda found: math.isclose(total(found), expected, rel_tol=1e-4)


def knn_by_cdist(clouds: Tensor, k: int) -> Tensor:
    count, size, _ = clouds.shape
    nearest = torch.cdist(clouds, clouds).topk(k + 1, largest=False).indices[..., 1:]
    ids = torch.arange(count * size, device=clouds.device).view(count, size, 1)
    return torch.stack([nearest + ids[:, :1], ids.expand_as(nearest)]).flatten(1)


def radius_by_cdist(x: Tensor, r: float, batch: Tensor) -> Tensor:
    is_close = (torch.cdist(x, x) < r) & (batch[:, None] == batch)
    return is_close.fill_diagonal_(False).nonzero().T


def molecule_case(setting: Setting) -> Case:
    ((_, pos, batch),) = molecule_batches(setting, 1)
    by_cdist = partial(radius_by_cdist, pos, 5.0, batch)
    return Case(
        "radius_graph",
        f"{int(batch[-1]) + 1} molecules",
        partial(cluster.radius_graph, pos, 5.0, batch),
        {"cdist": by_cdist, **of_torch_cluster("radius_graph", pos, 5.0, batch)},
        has_pairs(by_cdist().shape[1]),
        targets={"fastest": 2} if setting.on_gpu else {},
    )


def periodic_case(setting: Setting, atoms: int) -> Case:
    """A cutoff of 1, and 50 neighbours each."""
    side = (atoms * 4 / 3 * math.pi / 50) ** (1 / 3)
    pos = side * torch.rand(atoms, 3, dtype=torch.double, device=setting.device)
    cell = side * torch.eye(3, dtype=torch.double, device=setting.device)
    finder = importlib.import_module("vesin_torch").NeighborList(cutoff=1.0, full_list=True)
    flags = torch.ones(3, dtype=torch.bool, device=setting.device)
    peers: dict[str, Run] = {
        "vesin": partial(finder.compute, pos, cell, True, "ijS", copy=False),
        "vesin, flags on the device": partial(finder.compute, pos, cell, flags, "ijS", copy=False),
    }
    return Case(
        "neighbor_list",
        f"{atoms:,} atoms, periodic",
        partial(neighbor_list, pos, 1.0, cell=cell),
        peers,
        has_pairs(len(peers["vesin"]()[0])),
        targets={"fastest": 1.5} if setting.on_gpu else {},
    )


def cloud(kind: str, count: int, device: torch.device) -> Tensor:
    """Clustered points are in 100 Gaussians, whose densities differ up to a thousand times."""
    if kind == "uniform":
        return torch.rand(count, 3, device=device)
    centres, widths = torch.rand(100, 3, device=device), 0.03 * 0.1 ** torch.rand(100, 1)
    which = torch.randint(100, (count,), device=device)
    return centres[which] + widths.to(device)[which] * torch.randn(count, 3, device=device)


def large_cloud_cases(setting: Setting, kind: str) -> Iterator[Case]:
    """torch_cluster takes seconds, and so is timed once."""
    x = cloud(kind, 10**6 >> setting.shrink, setting.device)
    sample = x[:: max(len(x) // 100, 1)]
    distances = torch.cdist(sample.double(), x.double()).topk(17, largest=False).values
    # The median point has 16 neighbours.
    r = float(distances[:, 16].median()) * 1.001
    targets = {"torch_cluster": 200.0} if setting.on_gpu else {}

    def has_the_samples_distances(within: float) -> Callable[[Tensor], bool]:
        def check(edges: Tensor) -> bool:
            edges = edges[:, edges[1] % max(len(x) // 100, 1) == 0]
            lengths = (x[edges[0]] - x[edges[1]]).norm(dim=1)
            ranks = torch.arange(len(lengths), device=x.device)
            ranks -= torch.searchsorted(edges[1].contiguous(), edges[1].contiguous())
            expected = distances[:, 1:][distances[:, 1:] < within]
            return math.isclose(
                float(lengths[ranks < 16].sum()), float(expected.sum()), rel_tol=1e-3
            )

        return check

    for name, size, within in [("radius_graph", r, r), ("knn_graph", 16, math.inf)]:
        yield Case(
            name,
            f"{len(x):,} points, {kind}",
            partial(getattr(cluster, name), x, size),
            {},
            has_the_samples_distances(within),
            targets=targets,
            slow_peers=of_torch_cluster(name, x, size),
        )


def batch_of(clouds: Tensor) -> tuple[Tensor, Tensor]:
    graphs = torch.arange(len(clouds), device=clouds.device)
    return clouds.flatten(0, 1), graphs.repeat_interleave(clouds.shape[1])


def feature_case(setting: Setting) -> Case:
    clouds = torch.randn(max(32 >> setting.shrink, 1), 2048, 64, device=setting.device)
    (x, batch), by_cdist = batch_of(clouds), partial(knn_by_cdist, clouds, 20)
    return Case(
        "knn_graph",
        f"{len(clouds)} clouds of 2 Ki points, 64-D",
        partial(cluster.knn_graph, x, 20, batch),
        {"cdist": by_cdist, **of_torch_cluster("knn_graph", x, 20, batch)},
        has_lengths_of(x, by_cdist()),
        targets={"fastest": 2} if setting.on_gpu else {},
    )


def fps_case(setting: Setting) -> Case:
    size = 16384 >> setting.shrink // 2
    clouds = torch.rand(max(32 >> setting.shrink, 1), size, 3, device=setting.device)
    x, batch = batch_of(clouds)
    peers = of_torch_cluster("fps", x, batch, 0.25, False)
    # One near tie changes the order of all later picks.
    first_picks = peers["torch_cluster"]().view(len(clouds), -1)[:, :16]
    return Case(
        "fps",
        f"{len(clouds)} clouds of {count_text(size)} points",
        partial(cluster.fps, x, batch, 0.25, False),
        peers,
        lambda picks: bool(picks.view(len(clouds), size // 4)[:, :16].equal(first_picks)),
        targets={"fastest": 8} if setting.on_gpu else {},
    )


def scipy_case(setting: Setting, kind: str) -> Case:
    x = cloud(kind, min(10**5, 1_600_000 >> setting.shrink), torch.device("cpu"))

    def by_scipy() -> Tensor:
        ids = KDTree(x).query(x, 17, workers=torch.get_num_threads())[1]
        return torch.stack(
            [torch.from_numpy(ids[:, 1:]), torch.arange(len(x))[:, None].expand(-1, 16)]
        ).flatten(1)

    return Case(
        "knn_graph",
        f"{len(x):,} points, {kind}, on the CPU",
        partial(cluster.knn_graph, x, 16),
        {"SciPy": by_scipy},
        has_lengths_of(x, by_scipy()),
        targets={"SciPy": 1.0},
    )


def all_cases(setting: Setting) -> Iterator[Case]:
    yield molecule_case(setting)
    if has_package("vesin_torch"):
        yield from (periodic_case(setting, max(10**n >> setting.shrink, 100)) for n in [4, 5, 6])
    yield feature_case(setting)
    if has_package("torch_cluster"):
        yield fps_case(setting)
    for kind in ["uniform", "clustered"]:
        yield scipy_case(setting, kind)
        if has_package("torch_cluster"):
            yield from large_cloud_cases(setting, kind)


def point_cases(setting: Setting) -> Iterator[Case]:
    for case in all_cases(setting):
        case.clock = partial(wall_time, device=setting.device)
        yield case
