"""What stand_in() changes in PyG 2.6 to 2.8. All that differs between those versions is here."""

import functools
import importlib
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch_geometric import typing as flags

from torch_ext import cluster
from torch_ext._companions import define_missing_ops
from torch_ext.pyg import functions

_LAYERS_WITH_KNN = ["nn.conv.edge_conv", "nn.conv.gravnet_conv", "nn.conv.x_conv"]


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


def _set(module: str, **names: Any) -> None:
    vars(importlib.import_module(f"torch_geometric.{module}")).update(names)


def reroute_scatters() -> None:
    _replace(torch_geometric.utils.scatter, functions.scatter)
    _replace(torch_geometric.utils.softmax, functions.softmax)
    _replace(torch_geometric.utils.segment, functions.segment)


def reroute_points(torch_cluster: ModuleType) -> None:
    if hasattr(flags, "WITH_KNN"):
        _stand_in_for_pyg_lib()
    else:
        _stand_in_for_torch_cluster(torch_cluster)


def _stand_in_for_torch_cluster(torch_cluster: ModuleType) -> None:
    """Up to 2.7, these modules looked for it when they were imported."""
    _set("typing", WITH_TORCH_CLUSTER=True, WITH_TORCH_CLUSTER_BATCH_SIZE=True)
    for module in ["typing", "nn.pool"]:
        _set(module, torch_cluster=torch_cluster)
    for module in _LAYERS_WITH_KNN:
        _set(module, knn=cluster.knn, knn_graph=cluster.knn_graph)
    _set("nn.pool.graclus", graclus_cluster=cluster.graclus_cluster)
    _set("nn.pool.voxel_grid", grid_cluster=cluster.grid_cluster)
    _set("nn.models.node2vec", WITH_TORCH_CLUSTER=True)


def _stand_in_for_pyg_lib() -> None:
    """From 2.8, it calls pyg-lib's ops. WITH_PYG_LIB stays, since it also reroutes its sampler."""
    define_missing_ops("pyg")
    for name in ["FPS", "GRACLUS", "GRID_CLUSTER", "KNN", "NEAREST", "RADIUS"]:
        setattr(flags, f"WITH_{name}", True)
    _set("nn.models.node2vec", WITH_PYG_LIB=True)
    _set(
        "utils.dropout", torch_geometric=SimpleNamespace(typing=SimpleNamespace(WITH_PYG_LIB=True))
    )
    # On the way to those ops, PyG turns a batch into offsets. That waits for the GPU, and takes an
    # unsorted batch without a word.
    for module in _LAYERS_WITH_KNN:
        _set(module, index2ptr=_checked_offsets)
    pool = torch_geometric.nn.pool
    _replace(pool.fps, lambda _, x, *args, **kwargs: cluster.fps(x, *args, **kwargs))
    _replace(pool.knn, lambda _, *args, **kwargs: cluster.knn(*args, **kwargs))
    _replace(pool.radius, lambda _, *args, **kwargs: cluster.radius(*args, **kwargs))
    _replace(pool.nearest, lambda _, *args, **kwargs: cluster.nearest(*args, **kwargs))
    _replace(pool.knn_graph, _knn_graph)
    _replace(pool.radius_graph, _radius_graph)


def _checked_offsets(batch: Tensor) -> Tensor:
    graphs = int(batch.max()) + 1 if batch.numel() > 0 else 0
    offsets: Tensor = torch.ops.torch_ext.index_to_ptr(batch, graphs)
    return offsets


# PyG takes a batch from another device in these two.
def _knn_graph(_: Any, x: Tensor, k: int, batch: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    return cluster.knn_graph(x, k, batch if batch is None else batch.to(x.device), *args, **kwargs)


def _radius_graph(
    _: Any, x: Tensor, r: float, batch: Any = None, *args: Any, **kwargs: Any
) -> Tensor:
    batch = batch if batch is None else batch.to(x.device)
    return cluster.radius_graph(x, r, batch, *args, **kwargs)
