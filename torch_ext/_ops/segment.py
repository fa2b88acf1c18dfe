"""Range i is rows `indptr[i]` up to `indptr[i + 1]` of a per-entry tensor.

With `edge_ids`, a permutation, position e of the ranges is row `edge_ids[e]` of that tensor.
"""

from collections.abc import Callable
from typing import Literal

from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number

Reduce = Literal["sum", "mean", "max", "min"]

_reduce: Callable[..., Tensor] = ops.segment_reduce.default
_gather: Callable[..., Tensor] = ops.segment_gather.default
_softmax: Callable[..., Tensor] = ops.segment_softmax.default


def segment_reduce(
    src: Tensor, indptr: Tensor, reduce: Reduce = "sum", *, edge_ids: Tensor | None = None
) -> Tensor:
    """The sum, mean, max or min over each range of dimension 0. An empty range gives 0."""
    return _reduce(src, indptr, reduce, edge_ids=edge_ids)


def segment_gather(
    src: Tensor, indptr: Tensor, size: int, *, edge_ids: Tensor | None = None
) -> Tensor:
    """`size` rows, with row i of `src` repeated over range i, and 0 outside every range."""
    return _gather(src, indptr, plain_number(size), edge_ids=edge_ids)


def segment_softmax(src: Tensor, indptr: Tensor, *, edge_ids: Tensor | None = None) -> Tensor:
    """The softmax within each range of dimension 0, and 0 outside every range."""
    return _softmax(src, indptr, edge_ids=edge_ids)
