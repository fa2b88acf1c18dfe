"""SchNet's continuous-filter convolution (Schütt and others, 2017)."""

import math
import threading
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn.models import schnet

from torch_ext import _compat
from torch_ext._library import ops
from torch_ext.pyg.fallback import FusedLayer, Unscriptable, fused_reduction, own_methods
from torch_ext.pyg.graphs import edge_count, edges_for_pyg, listed, shape_for
from torch_ext.pyg.linear import is_plain
from torch_ext.pyg.messages import messages

_METHODS = own_methods(schnet.CFConv)
_FILTER_NETWORK = [torch.nn.Linear, schnet.ShiftedSoftplus, torch.nn.Linear]
# Past this many elements of all the filters, the arithmetic sets the pace, and not the calls.
_MOST_TO_SHARE = {"cpu": 2**18, "cuda": 2**26}


class _Sharing(threading.local):
    """The layers of the SchNet that is being called, and once they are made, their filters."""

    def __init__(self) -> None:
        self.layers: list[Any] = []
        self.inputs: tuple[Any, ...] = ()
        self.filters: dict[int, Tensor] = {}


_sharing = _Sharing()


def _envelope(lengths: Tensor, cutoff: float) -> Tensor:
    return (0.5 * (torch.cos(lengths * math.pi / cutoff) + 1)).view(-1, 1)


def _form_of(layer: Any) -> Any:
    """What two layers must agree in to have their filters made together, or None."""
    if not is_plain(layer, CFConv) or not is_plain(network := layer.nn, torch.nn.Sequential):
        return None
    parts = list(network)
    if len(parts) != len(_FILTER_NETWORK) or not all(map(is_plain, parts, _FILTER_NETWORK)):
        return None
    first, activation, second = parts
    if first.bias is None or second.bias is None:
        return None
    return layer.cutoff, activation.shift, first.weight.shape, second.weight.shape


def _all_filters(layers: list[Any], lengths: Tensor, features: Tensor) -> dict[int, Tensor]:
    """They depend on no layer's result, so a few calls make them all."""
    forms = set(map(_form_of, layers))
    if len(forms) != 1 or None in forms:
        return {}
    cutoff, shift, first_shape, _ = forms.pop()
    if len(layers) * len(features) * first_shape[0] > _MOST_TO_SHARE[features.device.type]:
        return {}
    firsts, _, seconds = zip(*(layer.nn for layer in layers), strict=True)
    weight = torch.cat([first.weight for first in firsts])
    hidden = functional.linear(features, weight, torch.cat([first.bias for first in firsts]))
    hidden = (functional.softplus(hidden) - shift).unflatten(1, (len(layers), -1))
    filters = torch.baddbmm(
        torch.stack([second.bias for second in seconds])[:, None],
        hidden.transpose(0, 1),
        torch.stack([second.weight for second in seconds]).mT,
    )
    return dict(zip(map(id, layers), filters * _envelope(lengths, cutoff), strict=True))


class CFConv(FusedLayer, schnet.CFConv):  # type: ignore[misc]
    def forward(self, x: Tensor, edge_index: Any, edge_weight: Tensor, edge_attr: Tensor) -> Tensor:
        obstacle = None if edge_attr.dim() == 2 else "edge_attr is not a matrix"
        reduce = fused_reduction(self, _METHODS, edge_index, x, obstacle)
        if reduce is None:
            # propagate_type: (x: Tensor, W: Tensor)
            out: Tensor = super().forward(x, *edges_for_pyg(edge_index, edge_weight), edge_attr)
            return out

        edge_index, _ = listed(edge_index)
        filters, x = self._filters(edge_weight, edge_attr), self.lin1(x)
        shape = shape_for(edge_index, x, x, None)
        graph = messages(
            self.flow, edge_index, shape, transposed=torch.is_grad_enabled(), with_ids=True
        )
        if filters.dtype != x.dtype:
            dtype = torch.promote_types(filters.dtype, x.dtype)
            x, filters = x.to(dtype), filters.to(dtype)
        if filters.shape != (per_edge := (edge_count(edge_index), x.shape[1])):
            filters = filters.expand(per_edge)
        updated: Tensor = self.lin2(ops._spmm.default(*graph, x, filters, reduce, "mul", None))
        return updated

    def _filters(self, lengths: Tensor, features: Tensor) -> Tensor:
        if not torch.compiler.is_compiling() and _sharing.layers:
            inputs = lengths, features, *map(_compat.version_of, (lengths, features))
            if not _sharing.inputs:
                _sharing.inputs = inputs
                _sharing.filters = _all_filters(_sharing.layers, lengths, features)
            kept = _sharing.inputs
            is_same = lengths is kept[0] and features is kept[1] and inputs[2:] == kept[2:]
            if is_same and id(self) in _sharing.filters:
                return _sharing.filters[id(self)]
        filters: Tensor = self.nn(features) * _envelope(lengths, self.cutoff)
        return filters


class SchNet(Unscriptable, schnet.SchNet):  # type: ignore[misc]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        # Without gradients, each layer's filters are freed before the next are made.
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return super().forward(*args, **kwargs)
        # Anything else might checkpoint a block, or fetch its weights only when it is called.
        if all(is_plain(block, schnet.InteractionBlock) for block in self.interactions):
            _sharing.layers = [block.conv for block in self.interactions]
        try:
            return super().forward(*args, **kwargs)
        finally:
            _Sharing.__init__(_sharing)
