"""Attention, forward and backward: the ops against turbo-gnn, and the layers against PyG."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.graphs import edge_list, graph_names
from benchmarks.harness import Case, Run, wall_time
from benchmarks.peers import Setting, has_package
from benchmarks.workers import Work, planned_cases
from torch_ext import CSR

HEADS = (4, 32)
# With those heads: the speed-up, and the most memory in bytes.
LAYER_TARGETS = {"GAT": (3, 3e9), "GATv2": (14, 3.5e9), "Transformer": (7.5, 5e9)}


def operands(method: str, nodes: int, device: torch.device) -> list[Tensor]:
    """Those of the method, and then the gradient of its result."""
    wide, by_head = (nodes, *HEADS), (nodes, HEADS[0])
    shapes: dict[str, list[tuple[int, ...]]] = {
        "attention": [wide, wide, wide],
        "gat": [by_head, by_head, wide],
        "gatv2": [wide, wide, HEADS],
    }
    return [torch.randn(shape, device=device) / 2 for shape in [*shapes[method], wide]]


def with_backward(function: Callable[..., Tensor], tensors: list[Tensor]) -> Run:
    """It returns the gradient of the second operand, which needs every sweep."""
    leaves, grad = [tensor.detach().requires_grad_() for tensor in tensors[:-1]], tensors[-1]
    return lambda: torch.autograd.grad(function(*leaves).view_as(grad), leaves, grad)[1]


def turbo_methods(edges: Tensor, nodes: int) -> dict[str, Callable[..., Tensor]]:
    if not edges.is_cuda or not has_package("turbo_gnn"):
        return {}
    turbo = importlib.import_module("turbo_gnn")
    make = turbo.AdjacencyForwardBackwardWithNodeBuckets.from_edge_list
    graph = make(edges, nodes, index_dtype=torch.int32).to(edges.device)
    return {
        # Its Q is of the sources, and its K of the targets.
        "attention": lambda q, k, v: turbo.graph_transformer_aggr(
            graph, q, k, q, v, HEADS[1] ** -0.5
        ),
        "gatv2": partial(turbo.gatv2_aggr, graph),
    }


def is_near(expected: Tensor, tolerance: float, result: Tensor) -> bool:
    return bool(torch.dist(result.float(), expected) < tolerance * expected.norm())


def attention_cases(setting: Setting) -> Iterator[Case]:
    clock = partial(wall_time, device=setting.device)
    for name in graph_names(setting, ["uniform", "rmat"]):
        edges, nodes = edge_list(name, setting)
        graph = CSR.from_coo(edges[1], edges[0], (nodes, nodes))
        turbo = turbo_methods(edges, nodes)
        for method in ["attention", "gatv2", "gat"]:
            tensors = operands(method, nodes, setting.device)
            ours = with_backward(getattr(graph, method), tensors)
            expected = ours()
            if method in turbo:
                yield Case(
                    "attention against turbo-gnn",
                    f"{method}, {name}",
                    ours,
                    {"turbo-gnn": with_backward(turbo[method], tensors)},
                    partial(is_near, expected, 1e-3),
                    targets={"turbo-gnn": 1.8},
                    clock=clock,
                )
            yield Case(
                "attention in bfloat16",
                f"{method}, {name}",
                with_backward(getattr(graph, method), [one.bfloat16() for one in tensors]),
                {"float32": ours},
                # Rounding moves some sums across the kink of a leaky ReLU.
                partial(is_near, expected, 0.1),
                targets={"float32": 1.6} if name == "uniform" and setting.on_gpu else {},
                clock=clock,
            )


def planned(shapes: list[tuple[int, int]], setting: Setting, worker: Any) -> Iterator[Work]:
    ours, eager = worker(), worker()
    for heads in shapes:
        for kind, targets in LAYER_TARGETS.items():
            speedup, memory = targets if heads == HEADS and setting.on_gpu else (None, None)
            yield Work(
                "an attention layer on rmat",
                f"{kind}, {heads[0]} x {heads[1]}",
                "attention_step",
                (kind, heads, setting),
                speedup,
                {"ours": ours, "eager": eager}
                | ({"compiled": worker()} if setting.compile else {}),
                memory,
            )


def attention_layer_cases(setting: Setting) -> Iterator[Case]:
    # Apart, since eager PyG needs the memory that more waiting workers would hold.
    for shapes in [[HEADS], [(8, 8), (1, 256)]]:
        yield from planned_cases(setting, partial(planned, shapes))
