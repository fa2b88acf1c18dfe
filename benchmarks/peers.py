"""Other ways to run the same job."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.harness import Run


@dataclass(frozen=True)
class Setting:
    device: torch.device
    # Sizes shrink by 2 ** shrink from those meant for a large GPU.
    shrink: int
    compile: bool
    # Graphs to run beside the generated ones.
    graph_files: tuple[Path, ...] = ()
    molecule_file: Path | None = None

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def targets(self, on_gpu: dict[str, float], on_cpu: float = 1.0) -> dict[str, float]:
        if not self.on_gpu:
            return {"fastest": on_cpu}
        return {peer: ratio for peer, ratio in on_gpu.items() if self.compile or peer != "compiled"}

    def torch_peers(self, function: Callable[..., Any], *args: Any) -> dict[str, Run]:
        """The function run eagerly, and compiled for exactly these sizes."""
        peers: dict[str, Run] = {"eager": partial(function, *args)}
        if self.compile:
            torch.compiler.reset()
            peers["compiled"] = partial(torch.compile(function, dynamic=False), *args)
        return peers

    def cupy_peer(self, function: Callable[..., Any], *tensors: torch.Tensor) -> dict[str, Run]:
        """function(cupy, *arrays) on the tensors' own memory, if CuPy can run it."""
        has_dtypes = all(tensor.dtype != torch.bfloat16 for tensor in tensors)
        if not (self.on_gpu and has_dtypes and has_package("cupy")):
            return {}
        cupy = importlib.import_module("cupy")
        return {"CuPy": partial(function, cupy, *map(cupy.from_dlpack, tensors))}


def has_package(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def count_text(count: int) -> str:
    for unit, suffix in [(2**30, " Gi"), (2**20, " Mi"), (2**10, " Ki")]:
        if count % unit == 0:
            return f"{count // unit}{suffix}"
    return f"{count:,}"


def dtype_text(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
