"""When a call has to run PyG's own message passing."""

from functools import partial
from types import MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch_geometric import nn

from torch_ext import _compat
from torch_ext._graph.block import Block
from torch_ext._graph.csr import CSR
from torch_ext._ops.segment import Reduce
from torch_ext.distributed import ShardedCSR
from torch_ext.pyg.functions import are_floats, gather_for, is_for_another_runtime, note, reduce_for

_REDUCTIONS: dict[type, tuple[Reduce | None, Any]] = {
    nn.SumAggregation: ("sum", nn.SumAggregation.forward),
    nn.MeanAggregation: ("mean", nn.MeanAggregation.forward),
    nn.MaxAggregation: ("max", nn.MaxAggregation.forward),
    nn.MinAggregation: ("min", nn.MinAggregation.forward),
}
_REDUCE = nn.Aggregation.reduce
# What `accelerate` puts in a module in place of a method, which changes no result.
_STAND_INS = {"_index_select": gather_for, "reduce": reduce_for}
# What a fused layer never calls. If one is not PyG's own, or has a hook, it needs PyG to call it.
_STEPS = ("message", "aggregate", "message_and_aggregate", "update", "edge_update")
_HELPERS = ("_check_input", "_set_size", "_collect", "_lift", "_index_select", "_index_select_safe")
_HOOKS = tuple(
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
    for when in ("", "_pre")
)
# PyG replaces these with generated code, in a class or in one layer, and that calls a collector.
_DRIVERS = {name: getattr(nn.MessagePassing, name) for name in ("propagate", "edge_updater")}
_COLLECTORS = ("collect", "edge_collect")

Methods = tuple[tuple[str, Any], ...]


def _is_pygs(function: Any) -> bool:
    return function.__module__.startswith("torch_geometric.") and not hasattr(
        function, "__wrapped__"
    )


def own_methods(base: type) -> Methods:
    """For `fused_reduction`. One that has been replaced already is None, and so never matches."""
    methods = ((name, getattr(base, name)) for name in (*_STEPS, *_HELPERS))
    return tuple((name, method if _is_pygs(method) else None) for name, method in methods)


class Unscriptable:
    def __prepare_scriptable__(self) -> NoReturn:
        raise TypeError(
            f"torch.jit.script cannot run torch_ext's {type(self).__name__}. Use torch.compile, or "
            "load the state_dict into PyG's own layers and pass them an edge_index tensor"
        )


class FusedLayer(Unscriptable):
    """Goes before PyG's layer among the bases."""

    # PyG swaps these for generated code in each class that it instantiates. Inherited from such a
    # class, they would lack the step that `explain` needs.
    propagate = _DRIVERS["propagate"]
    edge_updater = _DRIVERS["edge_updater"]
    # And a ShardedCSR.
    _takes_blocks = False


def _method(module: Any, name: str) -> Any:
    """Read from the module and not its class, so that compiled code notices a change to either."""
    method = getattr(module, name)
    if isinstance(method, MethodType):
        return method.__func__
    is_stand_in = isinstance(method, partial) and method.func is _STAND_INS.get(name)
    return getattr(type(module), name) if is_stand_in else False


def _is_generated(driver: Any, name: str, kind: type) -> bool:
    home = getattr(driver, "__module__", None)
    for base in kind.__mro__:
        if home == f"{base.__module__}_{base.__name__}_{name}":
            return not hasattr(driver, "__wrapped__")
    return False


def _change_to_message_passing(layer: Any, methods: Methods) -> str | None:
    if layer.explain:
        return "it is being explained"
    for name, original in _DRIVERS.items():
        driver = _method(layer, name)
        if driver is not original and not _is_generated(driver, name, type(layer)):
            return f"{name} is not PyG's own"
    for name, method in methods:
        if _method(layer, name) is not method:
            return f"{name} is not PyG's own"
    for name in _COLLECTORS:
        if name in layer.__dict__:
            return f"{name} is not PyG's own"
    return "a step of message passing has a hook" if has_hook_on_a_step(layer) else None


def has_hook_on_a_step(layer: Any) -> bool:
    for name in _HOOKS:  # noqa: SIM110 (every call of a layer pays for this)
        if getattr(layer, name):
            return True
    return False


def fuse_as_its_reduction(kind: Any) -> None:
    """Marks an aggregation whose `reduction` a layer may do itself. Its subclasses are not."""
    _REDUCTIONS[kind] = None, kind.forward


def _reduction_of(aggregation: Any) -> Reduce | None:
    if type(aggregation) not in _REDUCTIONS or _compat.has_hooks(aggregation):
        return None
    reduction, forward = _REDUCTIONS[type(aggregation)]
    is_own = (
        _method(aggregation, "forward") is forward and _method(aggregation, "reduce") is _REDUCE
    )
    return (reduction or aggregation.reduction) if is_own else None


def is_sparse(edge_index: Any) -> bool:
    return isinstance(edge_index, Tensor) and edge_index.layout != torch.strided


def _obstacle_in_graph(layer: Any, edge_index: Any) -> str | None:
    if not isinstance(edge_index, Tensor):
        return (
            None
            if isinstance(edge_index, (CSR, Block, ShardedCSR))
            else "the graph is neither a tensor nor a CSR"
        )
    if edge_index.layout == torch.strided:
        return None
    is_matrix = edge_index.dim() == 2 and edge_index.dense_dim() == 0
    is_by_row = edge_index.layout == torch.sparse_csr or (
        edge_index.layout == torch.sparse_coo and edge_index.is_coalesced()
    )
    if not is_matrix or not is_by_row:
        return "the sparse tensor is not a CSR or coalesced COO matrix"
    # PyG then refuses it, or ignores its values.
    if layer.flow != "source_to_target" or not (layer.fuse or layer.aggr in ("add", "sum", "mean")):
        return "a sparse tensor comes with another flow or an aggregation module"
    return None


def _obstacle_in_features(layer: Any, x: Any) -> str | None:
    if isinstance(x, (tuple, list)):
        # Against the flow, PyG's layers read a pair of features differently.
        if layer.flow != "source_to_target":
            return "a pair of features comes with flow='target_to_source'"
        x = x[0]
    if not are_floats(x) or x.dim() != 2 or layer.node_dim not in (0, -2):
        return "the features are not a matrix of floats on a CPU or a CUDA device"
    return None


def fused_reduction(
    layer: Any,
    methods: Methods,
    edge_index: Any,
    x: Any,
    obstacle: str | None = None,
    reductions: tuple[Reduce, ...] = ("sum", "mean", "max", "min"),
) -> Reduce | None:
    """None if this call needs PyG's own message passing. `obstacle` is the layer's own reason."""
    if isinstance(edge_index, Block) and not layer._takes_blocks:
        raise TypeError(
            f"{type(layer).__name__} does not take a Block. Sample with pyg.NeighborLoader"
        )
    reason = (
        ("it is recorded for ONNX or TorchScript" if is_for_another_runtime() else obstacle)
        or _obstacle_in_graph(layer, edge_index)
        or _obstacle_in_features(layer, x)
        or _change_to_message_passing(layer, methods)
    )
    reduction = None if reason else _reduction_of(layer.aggr_module)
    if reason is None and reduction not in reductions:
        reduction, reason = None, "the aggregation is not one that this layer fuses"
    if isinstance(edge_index, ShardedCSR) and (reason is not None or not layer._takes_blocks):
        why = f", since {reason}" if layer._takes_blocks else ""
        raise TypeError(f"this {type(layer).__name__} cannot take a ShardedCSR{why}")
    note(layer, "_fell_back_because", reason)
    if reason is not None:
        forget_last_call(layer)
    return reduction


def forget_last_call(layer: Any, _inputs: Any = None) -> None:
    note(layer, "_used_our_gather", False)
    if isinstance(layer.aggr_module, torch.nn.Module):
        for module in layer.aggr_module.modules():
            note(module, "_used_our_scatter", False)
