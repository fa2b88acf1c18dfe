"""Scatters by an index in no order, host time included."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks.graphs import edge_list, graph_names
from benchmarks.harness import Case, Run, wall_time
from benchmarks.peers import Setting, has_package
from torch_ext import scatter

GENERATED = ["rmat", "uniform"]
WIDTHS = [1, 16, 128]
FIXED_POINT_WIDTHS = [1, 4]


def atomic_sum(src: Tensor, index: Tensor, nodes: int) -> Tensor:
    return src.new_zeros(nodes, src.shape[1]).scatter_add_(0, index[:, None].expand_as(src), src)


def deterministic_sum(src: Tensor, index: Tensor, nodes: int) -> Tensor:
    torch.use_deterministic_algorithms(True)
    try:
        return atomic_sum(src, index, nodes)
    finally:
        torch.use_deterministic_algorithms(False)


def torch_max(src: Tensor, index: Tensor, nodes: int) -> Tensor:
    out = src.new_zeros(nodes, src.shape[1])
    return out.scatter_reduce_(0, index[:, None].expand_as(src), src, "amax", include_self=False)


def values_of_max(home: Any, src: Tensor, index: Tensor, nodes: int) -> Any:
    return home.scatter_max(src, index, 0, None, nodes)[0]


def timed_case(
    setting: Setting,
    name: str,
    group: str,
    ours: Run,
    peers: dict[str, Run],
    targets: dict[str, float],
) -> Case:
    expected = next(iter(peers.values()))()
    return Case(
        group,
        name,
        ours,
        peers,
        lambda result: bool(torch.dist(result, expected) <= 1e-4 * expected.norm()),
        targets=setting.targets(targets),
        clock=partial(wall_time, device=setting.device),
    )


def spread_sum_case(name: str, width: int, index: Tensor, nodes: int, setting: Setting) -> Case:
    """Nearly all terms are far below the largest, which is the slow case for fixed point."""
    src = torch.empty(len(index), width, device=setting.device).log_normal_(0, 6)
    return timed_case(
        setting,
        f"{name}, width {width}",
        "scatter_sum, terms of many sizes",
        partial(scatter.scatter_sum, src, index, 0, None, nodes),
        {"atomic": partial(atomic_sum, src, index, nodes)},
        {},
    )


def cases_of(name: str, src: Tensor, index: Tensor, nodes: int, setting: Setting) -> Iterator[Case]:
    width, arguments = src.shape[1], (src, index, nodes)
    case = partial(timed_case, setting, f"{name}, width {width}")

    our_sum = partial(scatter.scatter_sum, src, index, 0, None, nodes)
    atomic: dict[str, Run] = {"atomic": partial(atomic_sum, *arguments)}
    of_atomic = 1.9 if width == 128 and name in GENERATED else 0.45
    peers = atomic | {"deterministic": partial(deterministic_sum, *arguments)}
    yield case("scatter_sum", our_sum, peers, {"atomic": of_atomic, "deterministic": 1.6})
    if width >= 16:
        with torch_ext.reuse_graphs():
            yield case("scatter_sum, grouping reused", our_sum, atomic, {"atomic": 1.0})

    of_max: dict[str, Run] = {"torch": partial(torch_max, *arguments)}
    of_softmax: dict[str, Run] = {}
    if has_package("torch_geometric"):
        utils = importlib.import_module("torch_geometric.utils")
        of_max["PyG"] = partial(utils.scatter, src, index, 0, nodes, "max")
        of_softmax["PyG"] = partial(utils.softmax, src, index, None, nodes)
    if has_package("torch_scatter"):
        theirs = importlib.import_module("torch_scatter")
        of_max["torch_scatter"] = partial(values_of_max, theirs, *arguments)
        of_softmax["torch_scatter"] = partial(theirs.scatter_softmax, src, index, 0, nodes)
    yield case("scatter_max", partial(values_of_max, scatter, *arguments), of_max, {"fastest": 1.2})
    if of_softmax:
        ours = partial(scatter.scatter_softmax, src, index, 0, nodes)
        yield case("scatter_softmax", ours, of_softmax, {"fastest": 1.2})


def scatter_cases(setting: Setting) -> Iterator[Case]:
    for name in graph_names(setting, GENERATED):
        edges, nodes = edge_list(name, setting)
        for width in WIDTHS:
            src = torch.randn(edges.shape[1], width, device=setting.device)
            yield from cases_of(name, src, edges[1], nodes, setting)
        for width in FIXED_POINT_WIDTHS:
            yield spread_sum_case(name, width, edges[1], nodes, setting)
