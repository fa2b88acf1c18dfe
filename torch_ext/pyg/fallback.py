"""When a call has to run PyG's own message passing."""

from types import MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch_geometric import nn

from torch_ext import _compat
from torch_ext._graph.csr import CSR
from torch_ext._ops.segment import Reduce

_REDUCTIONS: dict[type, tuple[Reduce | None, Any]] = {
    nn.SumAggregation: ("sum", nn.SumAggregation.forward),
    nn.MeanAggregation: ("mean", nn.MeanAggregation.forward),
    nn.MaxAggregation: ("max", nn.MaxAggregation.forward),
    nn.MinAggregation: ("min", nn.MinAggregation.forward),
}
_REDUCE = nn.Aggregation.reduce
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


def _is_pygs(function: Any) -> bool:
    return function.__module__.startswith("torch_geometric.") and not hasattr(
        function, "__wrapped__"
    )


def own_methods(base: type) -> tuple[tuple[str, Any], ...]:
    """For `fused_reduction`. One that has been replaced already is None, and so never matches."""
    methods = ((name, getattr(base, name)) for name in (*_STEPS, *_HELPERS))
    return tuple((name, method if _is_pygs(method) else None) for name, method in methods)


def is_for_another_runtime() -> bool:
    """Whether the call is being recorded for ONNX or TorchScript, where our ops may not exist."""
    return torch.jit.is_tracing() or (  # type: ignore[attr-defined, no-untyped-call]
        torch.compiler.is_exporting() and _compat.is_in_onnx_export()
    )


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


def _method(module: Any, name: str) -> Any:
    """Read from the module and not its class, so that compiled code notices a change to either."""
    method = getattr(module, name)
    return method.__func__ if isinstance(method, MethodType) else False


def _passes_messages_as_pyg_does(layer: Any, methods: tuple[tuple[str, Any], ...]) -> bool:
    kind = type(layer)
    for name, original in _DRIVERS.items():
        driver = _method(layer, name)
        is_generated = (
            getattr(driver, "__module__", None) == f"{kind.__module__}_{kind.__name__}_{name}"
        )
        if driver is not original and (not is_generated or hasattr(driver, "__wrapped__")):
            return False
    return (
        all(_method(layer, name) is method for name, method in methods)
        and not any(name in layer.__dict__ for name in _COLLECTORS)
        and not any(getattr(layer, name) for name in _HOOKS)
        and not layer.explain
    )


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


def _is_edge_list(edge_index: Any) -> bool:
    return isinstance(edge_index, Tensor) and edge_index.layout == torch.strided


def fused_reduction(
    layer: Any, methods: tuple[tuple[str, Any], ...], edge_index: Any, x: Any
) -> Reduce | None:
    """None if this call needs PyG's own message passing."""
    if not isinstance(x, Tensor):
        # Against the flow, PyG's layers read a pair of features differently.
        if layer.flow != "source_to_target":
            return None
        x = x[0]
    is_plain = (
        (_is_edge_list(edge_index) or isinstance(edge_index, CSR))
        and isinstance(x, Tensor)
        and x.dim() == 2
        and x.device.type in ("cpu", "cuda")
        and x.is_floating_point()
        and layer.node_dim in (0, -2)
        and not is_for_another_runtime()
        and _passes_messages_as_pyg_does(layer, methods)
    )
    return _reduction_of(layer.aggr_module) if is_plain else None
