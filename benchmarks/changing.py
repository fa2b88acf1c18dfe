"""Whole steps on graphs that change, against PyG eager and compiled.

Each variant runs in a process of its own: stand_in() is global, and a compiled peer may crash.
"""

import importlib
import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.graphs import graph_names
from benchmarks.harness import Case, Run, wall_time
from benchmarks.peers import Setting, has_package

# PyG's GCNConv and GATConv wait for the GPU when they add self loops.
CAPTURABLE = ["SAGE", "GIN", "GINE"]
WARM_UP = 16

# In a worker: the step that it is timing, with its first results, by its maker and arguments.
_held: dict[tuple[str, tuple[Any, ...]], tuple[Run, list[float]]] = {}


def _start(maker: str, arguments: tuple[Any, ...]) -> list[float]:
    if (maker, arguments) not in _held:
        _held.clear()
        torch.manual_seed(0)
        step = getattr(importlib.import_module("benchmarks.steps"), maker)(*arguments)
        _held[maker, arguments] = step, step().flatten().tolist()
        for _ in range(WARM_UP if maker == "molecule_step" else 1):
            step()
        _give_back_much_memory()
    return _held[maker, arguments][1]


def _give_back_much_memory() -> None:
    """The variants of a large step would not fit together. A small step keeps its memory, since
    getting it again would take longer than the step.
    """
    if torch.cuda.memory_reserved() > 2**31:
        torch.cuda.empty_cache()


def _time(device: torch.device) -> float:
    [(step, _)] = _held.values()
    step()
    microseconds = wall_time(step, device, seconds=0.1)
    _give_back_much_memory()
    return microseconds


@dataclass
class Remote:
    """A step in a worker. Calling it gives its first result."""

    worker: ProcessPoolExecutor
    first: Tensor
    device: torch.device

    def __call__(self) -> Tensor:
        return self.first

    def time(self) -> float:
        return self.worker.submit(_time, self.device).result()


@dataclass
class Work:
    group: str
    name: str
    maker: str
    arguments: tuple[Any, ...]
    target: float | None
    # For each variant, the one of ours first, the worker that runs it.
    workers: dict[str, ProcessPoolExecutor] = field(default_factory=dict)

    def start(self, variant: str) -> Any:
        return self.workers[variant].submit(_start, self.maker, (*self.arguments, variant))

    def case(self, setting: Setting) -> Case:
        runs: dict[str, Run] = {}
        for variant in self.workers:
            try:
                first = torch.tensor(self.start(variant).result())
                runs[variant] = Remote(self.workers[variant], first, setting.device)
            # The compiler fails in many ways, and so can what it makes.
            except Exception as error:
                if variant != "compiled":
                    raise
                print(f"{self.name}: PyG compiled failed: {error!s:.200}", file=sys.stderr)
        ours, expected = runs.pop(next(iter(runs))), runs["eager"]()
        return Case(
            self.group,
            self.name,
            ours,
            runs,
            # In norm, since rounding decides a few values at the kink of a ReLU.
            lambda result: bool(torch.dist(result, expected) < 2e-3 * expected.norm()),
            targets={peer: self.target for peer in runs if self.target and peer != "captured"},
            clock=Remote.time,
        )


def planned(setting: Setting, worker: Any) -> Iterator[Work]:
    ours, eager, captured = worker(), worker(), worker()

    def peers() -> dict[str, ProcessPoolExecutor]:
        return {"eager": eager} | ({"compiled": worker()} if setting.compile else {})

    for kind in ["GCN", "GAT", *CAPTURABLE]:
        on_cpu = 1.1 if kind in ("GCN", "SAGE") else None
        on_gpu = 1.25 if kind in CAPTURABLE else 2.0
        step, theirs = ("molecule_step", (kind, setting)), peers()
        yield Work(
            "molecules", kind, *step, on_gpu if setting.on_gpu else on_cpu, {"ours": ours} | theirs
        )
        if setting.on_gpu:
            theirs = theirs | ({"captured": captured} if kind in CAPTURABLE else {})
            yield Work(
                "molecules in a CUDA graph", kind, *step, 5, {"ours captured": ours} | theirs
            )
    for graph in graph_names(setting, ["rmat"]):
        for kind in ["GCN", "SAGE", "GAT"] + ["GINE"] * (graph == "rmat"):
            on_cpu = 1.1 if kind in ("GCN", "SAGE") and graph != "rmat" else None
            on_gpu = 1.3 if graph != "rmat" else 1.7 if kind == "GINE" else 2.0
            yield Work(
                "a layer given edge_index",
                f"{kind}, {graph}",
                "layer_step",
                (kind, graph, setting),
                on_gpu if setting.on_gpu else on_cpu,
                {"ours": ours} | peers(),
            )


def changing_cases(setting: Setting) -> Iterator[Case]:
    if not has_package("torch_geometric"):
        return
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        plan = list(planned(setting, lambda: stack.enter_context(ProcessPoolExecutor(1, context))))
        # Side by side and before any timing, since a worker takes long to start and to compile.
        first_uses = {
            worker: partial(work.start, variant)
            for work in reversed(plan)
            for variant, worker in work.workers.items()
            if setting.on_gpu
        }
        wait([start() for start in first_uses.values()])
        last_uses = {worker: work for work in plan for worker in work.workers.values()}
        for work in plan:
            yield work.case(setting)
            # GINE on rmat needs nearly all of an 80 GB GPU.
            for worker in work.workers.values():
                if last_uses[worker] is work:
                    worker.shutdown()
