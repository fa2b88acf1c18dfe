"""Runs each variant of a step in a process of its own.

stand_in() is global, and a compiled peer may crash.
"""

import importlib
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import Case, Run, wall_time
from benchmarks.peers import Setting, has_package

WARM_UP = 16

# In a worker: the step that it is timing, with its first results, by its maker and arguments.
_held: dict[tuple[str, tuple[Any, ...]], tuple[Run, list[float]]] = {}


def _start(maker: str, arguments: tuple[Any, ...]) -> list[float]:
    if (maker, arguments) not in _held:
        _held.clear()
        torch.manual_seed(0)
        try:
            step = getattr(importlib.import_module("benchmarks.steps"), maker)(*arguments)
            first = step().flatten().tolist()
        except torch.OutOfMemoryError as error:
            # Its traceback holds the tensors, whose memory the other workers need.
            error.__traceback__ = step = None
            _give_back_much_memory()
            raise
        _held[maker, arguments] = step, first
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


def _weigh() -> int:
    [(step, _)] = _held.values()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    step()
    _give_back_much_memory()
    return torch.cuda.max_memory_allocated() - before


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

    def weigh(self) -> int:
        """The most memory that the step takes, beyond its inputs."""
        return self.worker.submit(_weigh).result()


@dataclass
class Work:
    group: str
    name: str
    maker: str
    arguments: tuple[Any, ...]
    target: float | None
    # For each variant, the one of ours first, the worker that runs it.
    workers: dict[str, ProcessPoolExecutor] = field(default_factory=dict)
    most_memory: float | None = None

    def start(self, variant: str) -> Any:
        return self.workers[variant].submit(_start, self.maker, (*self.arguments, variant))

    def case(self, setting: Setting) -> Case | None:
        """None if no peer could run."""
        runs: dict[str, Run] = {}
        for variant in self.workers:
            try:
                first = torch.tensor(self.start(variant).result())
                runs[variant] = Remote(self.workers[variant], first, setting.device)
            # The compiler fails in many ways, and so can what it makes.
            except Exception as error:
                is_too_large = variant == "eager" and isinstance(error, torch.OutOfMemoryError)
                if variant != "compiled" and not is_too_large:
                    raise
                print(f"{self.name}: PyG {variant} failed: {error!s:.200}", file=sys.stderr)
        ours = runs.pop(next(iter(runs)))
        if not runs:
            return None
        expected = next(iter(runs.values()))()
        return Case(
            self.group,
            self.name,
            ours,
            runs,
            # In norm, since rounding decides a few values at the kink of a ReLU.
            lambda result: bool(torch.dist(result, expected) < 2e-3 * expected.norm()),
            targets={peer: self.target for peer in runs if self.target and peer != "captured"},
            clock=Remote.time,
            scale=Remote.weigh,
            weighs_peers=True,
            most_memory=self.most_memory,
        )


def planned_cases(
    setting: Setting, planned: Callable[[Setting, Any], Iterator[Work]]
) -> Iterator[Case]:
    """`planned` gets the setting, and a function that makes a worker."""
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
            if case := work.case(setting):
                yield case
            # GINE on rmat needs nearly all of an 80 GB GPU.
            for worker in work.workers.values():
                if last_uses[worker] is work:
                    worker.shutdown()
