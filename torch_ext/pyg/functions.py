"""PyG's gather, scatter, softmax and segment on our ops. What ours cannot do goes to PyG's own."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from torch_ext import _compat
from torch_ext._library import ops
from torch_ext._ops.segment import segment_softmax
from torch_ext.scatter import scatter as our_scatter
from torch_ext.scatter import scatter_softmax, segment_csr

_REDUCTIONS = {name: name for name in ("sum", "add", "mean", "mul", "min", "max")}
_REDUCTIONS |= {"amin": "min", "amax": "max"}
_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def is_for_another_runtime() -> bool:
    """Whether the call is being recorded for ONNX or TorchScript, where our ops may not exist."""
    return torch.jit.is_tracing() or (  # type: ignore[attr-defined, no-untyped-call]
        torch.compiler.is_exporting() and _compat.is_in_onnx_export()
    )


def plain(tensor: Any) -> Tensor:
    unwrapped: Tensor = tensor.as_tensor() if isinstance(tensor, (EdgeIndex, Index)) else tensor
    return unwrapped


def are_floats(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in _FLOATS and (x.is_cuda or x.is_cpu)


def are_integers(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in _INTEGERS and (x.is_cuda or x.is_cpu)


def can_take(src: Any, index: Any, integers_too: bool = False) -> bool:
    """Integers are usually left to PyG, whose results for them do not vary."""
    return (
        (are_floats(src) or (integers_too and are_integers(src)))
        and src.layout == torch.strided
        and isinstance(index, Tensor)
        and index.dim() == 1
        and index.dtype in (torch.int64, torch.int32)
        and index.device == src.device
        and not is_for_another_runtime()
    )


def note(module: Any, fact: str, value: object) -> None:
    """Records for `report` how a call went. Compiled code records nothing."""
    if not torch.compiler.is_compiling():
        module.__dict__[fact] = value


def gather_for(layer: Any, src: Tensor, index: Tensor) -> Tensor:
    """A layer's `_index_select`."""
    is_ours = can_take(src, index)
    note(layer, "_used_our_gather", is_ours)
    out: Tensor = (
        ops._gather.default(src, plain(index), layer.node_dim)
        if is_ours
        else type(layer)._index_select(layer, src, index)
    )
    return out


def reduce_for(
    aggregation: Any,
    x: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    dim_size: int | None = None,
    dim: int = -2,
    reduce: str = "sum",
) -> Tensor:
    """An aggregation module's `reduce`."""
    ours = _REDUCTIONS.get(reduce)
    by_offsets = ours != "mul" and can_take(x, ptr)
    is_ours = ours is not None and (by_offsets or can_take(x, index))
    note(aggregation, "_used_our_scatter", is_ours)
    if ours is None or not is_ours:
        out: Tensor = type(aggregation).reduce(aggregation, x, index, ptr, dim_size, dim, reduce)
        return out
    if by_offsets:
        return segment_csr(x.movedim(dim, 0), plain(ptr), None, ours).movedim(0, dim).contiguous()
    return our_scatter(x, plain(index), dim, None, dim_size, ours)


def scatter(
    theirs: Callable[..., Tensor],
    src: Tensor,
    index: Tensor,
    dim: int = 0,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    if reduce not in _REDUCTIONS or not can_take(src, index) or not -src.dim() <= dim < src.dim():
        return theirs(src, index, dim, dim_size, reduce)
    return our_scatter(src, plain(index), dim, None, dim_size, _REDUCTIONS[reduce])


def softmax(
    theirs: Callable[..., Tensor],
    src: Tensor,
    index: Tensor | None = None,
    ptr: Tensor | None = None,
    num_nodes: int | None = None,
    dim: int = 0,
) -> Tensor:
    if can_take(src, ptr):
        return segment_softmax(src.movedim(dim, 0), plain(ptr)).movedim(0, dim).contiguous()
    if not can_take(src, index):
        return theirs(src, index, ptr, num_nodes, dim)
    return scatter_softmax(src, plain(index), dim, num_nodes)


def segment(theirs: Callable[..., Tensor], src: Tensor, ptr: Tensor, reduce: str = "sum") -> Tensor:
    ours = _REDUCTIONS.get(reduce)
    offsets = ptr.flatten() if isinstance(ptr, Tensor) else ptr
    # PyG's own needs torch_scatter for integers.
    if ours is None or ours == "mul" or not can_take(src, offsets, integers_too=True):
        return theirs(src, ptr, reduce)
    return segment_csr(src, plain(ptr), None, ours)
