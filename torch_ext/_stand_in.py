"""Answering to the name of torch_scatter."""

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from torch import Tensor

from torch_ext import scatter

# The release whose functions these are.
_VERSION = "2.1.2"
_SUBMODULES = [
    "utils",
    "scatter",
    "segment_coo",
    "segment_csr",
    "composite",
    "composite.std",
    "composite.softmax",
    "composite.logsumexp",
]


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


def stand_in() -> None:
    """Makes `import torch_scatter` give torch_ext's functions, and PyG's own use them.

    It lasts for the whole process, and works whether PyG was imported before or after. Names that
    were already imported from a real torch_scatter stay as they are.
    """
    # First, so that PyG does not take ours for the real one: what it scripts would need our ops.
    if importlib.util.find_spec("torch_geometric") is not None:
        importlib.import_module("torch_ext.pyg.rerouting").reroute()
    functions = {name: getattr(scatter, name) for name in scatter.__all__}
    if getattr(sys.modules.get("torch_scatter"), "scatter", None) is not scatter.scatter:
        _module("torch_scatter", {"__version__": _VERSION, "__all__": list(functions), **functions})
        for path in _SUBMODULES:
            parent, _, name = f"torch_scatter.{path}".rpartition(".")
            module = _module(f"{parent}.{name}", {"broadcast": _broadcast, **functions})
            # As in the real one, a function hides the module of its name.
            vars(sys.modules[parent]).setdefault(name, module)
