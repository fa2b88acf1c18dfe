"""Changing a model in place, so that it runs on our ops."""

import threading
from functools import partial
from typing import Any, NoReturn, TypeVar

import torch
from torch_geometric import nn

from torch_ext import _compat
from torch_ext._library import ops
from torch_ext.pyg.conv.appnp import APPNP
from torch_ext.pyg.conv.cf import CFConv, SchNet
from torch_ext.pyg.conv.gat import GATConv
from torch_ext.pyg.conv.gatv2 import GATv2Conv
from torch_ext.pyg.conv.gcn import GCNConv
from torch_ext.pyg.conv.gcn2 import GCN2Conv
from torch_ext.pyg.conv.gin import GINConv
from torch_ext.pyg.conv.gine import GINEConv
from torch_ext.pyg.conv.graph import GraphConv
from torch_ext.pyg.conv.lg import LGConv
from torch_ext.pyg.conv.rgcn import RGCNConv
from torch_ext.pyg.conv.sage import SAGEConv
from torch_ext.pyg.conv.sg import SGConv
from torch_ext.pyg.conv.transformer import TransformerConv
from torch_ext.pyg.fallback import FusedLayer, forget_last_call
from torch_ext.pyg.functions import gather_for, is_for_another_runtime, reduce_for

Model = TypeVar("Model", bound=torch.nn.Module)

_LAYERS = (
    APPNP,
    CFConv,
    GATConv,
    GATv2Conv,
    GCN2Conv,
    GCNConv,
    GINConv,
    GINEConv,
    GraphConv,
    LGConv,
    RGCNConv,
    SAGEConv,
    SGConv,
    SchNet,
    TransformerConv,
)
_OURS = {layer.__bases__[-1]: layer for layer in _LAYERS}


class _Calls(threading.local):
    """The models whose calls started a reuse_graphs that is still on."""

    def __init__(self) -> None:
        self.starters: set[int] = set()


_calls = _Calls()


# Pickled models hold the names of these three functions.
def _start_reuse(model: torch.nn.Module, _inputs: Any) -> None:
    if not torch.compiler.is_compiling() and not is_for_another_runtime():
        # A KeyboardInterrupt skips the other hook.
        _end_reuse(model, None, None)
        if not ops._reuse_graphs.default(True, False):
            _calls.starters.add(id(model))


def _end_reuse(model: torch.nn.Module, _inputs: Any, _output: Any) -> None:
    if not torch.compiler.is_compiling() and id(model) in _calls.starters:
        _calls.starters.remove(id(model))
        ops._reuse_graphs.default(False)


def _refuse_to_script() -> NoReturn:
    raise TypeError(
        "torch.jit.script cannot run an accelerated model. Use torch.compile, or load the "
        "state_dict into one that is not accelerated"
    )


def _take_over(module: torch.nn.Module, base: type, name: str, function: Any) -> bool:
    """Unless the method is not PyG's own. Only this module changes, and no class."""
    is_pygs = name not in vars(module) and getattr(type(module), name) is getattr(base, name)
    if is_pygs:
        vars(module)[name] = partial(function, module)
    return is_pygs


def accelerate(model: Model) -> Model:
    """Makes a model's message passing faster and repeatable, in place.

    A layer that torch_ext can fuse becomes its fused one. Any other MessagePassing layer, and PyG's
    aggregation modules, use its gather and scatter. Each call of the model is one `reuse_graphs`.
    `report` shows what each layer did.

    Args:
        model: any module. Accelerate it before compiling it, and after `to_hetero`.

    Returns:
        The same model, with the same parameters and `state_dict` keys.

    Examples:
        >>> from torch_geometric.nn import GCN
        >>> model = accelerate(GCN(4, 8, num_layers=2))
        >>> type(model.convs[0])
        <class 'torch_ext.pyg.conv.gcn.GCNConv'>
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"accelerate takes a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        if type(module) in _OURS:
            module.__class__ = _OURS[type(module)]
        if isinstance(module, nn.Aggregation):
            _take_over(module, nn.Aggregation, "reduce", reduce_for)
        elif isinstance(module, nn.MessagePassing):
            is_new = _take_over(module, nn.MessagePassing, "_index_select", gather_for)
            if is_new and not isinstance(module, FusedLayer):
                module.register_propagate_forward_pre_hook(forget_last_call)
    if not _compat.has_pre_hook(model, _start_reuse):
        model.register_forward_pre_hook(_start_reuse)
        model.register_forward_hook(_end_reuse, always_call=True)
    vars(model)["__prepare_scriptable__"] = _refuse_to_script
    return model
