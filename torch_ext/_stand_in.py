"""Answering to the names of torch_scatter and torch_cluster."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from torch import Tensor

from torch_ext import cluster, scatter
from torch_ext._companions import define_missing_ops

_OF_SCATTER = [
    "utils",
    "scatter",
    "segment_coo",
    "segment_csr",
    "composite",
    "composite.std",
    "composite.softmax",
    "composite.logsumexp",
]
_OF_CLUSTER = ["fps", "graclus", "grid", "knn", "nearest", "radius", "rw"]


def _broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """torch_scatter.utils.broadcast, which other packages import."""
    before = dim % other.dim() if src.dim() == 1 else 0
    after = other.dim() - src.dim() - before
    return src.reshape([1] * before + list(src.shape) + [1] * after).expand_as(other)


def _module(name: str, members: dict[str, Any]) -> ModuleType:
    module = importlib.util.module_from_spec(ModuleSpec(name, None, is_package=True))
    vars(module).update(members)
    sys.modules[name] = module
    return module


def _package(
    package: str, version: str, ours: ModuleType, submodules: list[str], **helpers: Any
) -> ModuleType:
    """`version` is the release whose functions ours are."""
    functions = {name: getattr(ours, name) for name in ours.__all__}
    if any(getattr(sys.modules.get(package), name, None) is not f for name, f in functions.items()):
        _module(package, {"__version__": version, "__all__": list(functions), **functions})
        for path in submodules:
            parent, _, name = f"{package}.{path}".rpartition(".")
            module = _module(f"{parent}.{name}", {**helpers, **functions})
            # As in the real one, a function hides the module of its name.
            vars(sys.modules[parent]).setdefault(name, module)
    return sys.modules[package]


def stand_in() -> None:
    """Makes `import torch_scatter` and `torch_cluster` give our functions, and PyG's own use them.

    It lasts for the whole process, and works whether PyG was imported before or after. Names that
    were already imported from the real packages stay as they are.

    Examples:
        >>> stand_in()
        >>> import torch_scatter
        >>> torch_scatter.scatter_sum.__module__
        'torch_ext.scatter'
    """
    # First, so that PyG does not take ours for the real ones: what it scripts would need our ops.
    has_pyg = importlib.util.find_spec("torch_geometric") is not None
    rerouting = importlib.import_module("torch_ext.pyg.rerouting") if has_pyg else None
    _package("torch_scatter", "2.1.2", scatter, _OF_SCATTER, broadcast=_broadcast)
    torch_cluster = _package("torch_cluster", "1.6.3", cluster, _OF_CLUSTER)
    define_missing_ops("torch_cluster")
    if rerouting is not None:
        rerouting.reroute_scatters()
        rerouting.reroute_points(torch_cluster)
