"""What stand_in() changes in PyG 2.6 to 2.8."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch_geometric

from torch_ext.pyg import functions


def _call_ours(*args: Any, _ours: Any, _theirs: Any, **kwargs: Any) -> Any:
    return _ours(_theirs, *args, **kwargs)


def _replace(function: Any, ours: Callable[..., Any]) -> None:
    """Changes the function itself, since any number of modules have imported it by name."""
    if function.__code__ is _call_ours.__code__:
        return
    theirs = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    functools.update_wrapper(theirs, function)
    vars(theirs).pop("__wrapped__")
    function.__code__, function.__defaults__ = _call_ours.__code__, None
    function.__kwdefaults__ = {"_ours": ours, "_theirs": theirs}
    # For its signature, and for TorchScript.
    function.__wrapped__ = theirs
    function.__prepare_scriptable__ = lambda: theirs


def reroute() -> None:
    _replace(torch_geometric.utils.scatter, functions.scatter)
    _replace(torch_geometric.utils.softmax, functions.softmax)
    _replace(torch_geometric.utils.segment, functions.segment)
