"""Operators on the ranges that offsets cut a tensor's rows into."""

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
    """The sum, mean, max or min over each range of dimension 0.

    Args:
        src: `[entries, ...]` floats.
        indptr: `[ranges + 1]`, int32 or int64. Range i is rows `indptr[i]` up to `indptr[i + 1]`.
        reduce: "sum", "mean", "max" or "min". The first of tied extremes takes the gradient.
        edge_ids: a permutation. Position e of the ranges is then row `edge_ids[e]` of `src`.

    Returns:
        `[ranges, ...]`. An empty range gives 0.

    Examples:
        >>> segment_reduce(torch.tensor([4.0, 2, 1]), torch.tensor([0, 2, 2, 3]), "mean")
        tensor([3., 0., 1.])
    """
    return _reduce(src, indptr, reduce, edge_ids=edge_ids)


def segment_gather(
    src: Tensor, indptr: Tensor, size: int, *, edge_ids: Tensor | None = None
) -> Tensor:
    """Repeats row i of `src` over range i.

    Args:
        src: `[ranges, ...]` floats.
        indptr: `[ranges + 1]`, int32 or int64. Range i is rows `indptr[i]` up to `indptr[i + 1]`.
        size: the number of rows of the result.
        edge_ids: a permutation. Position e of the ranges is then row `edge_ids[e]` of the result.

    Returns:
        `[size, ...]`, with 0 outside every range.

    Examples:
        >>> segment_gather(torch.tensor([5.0, 7]), torch.tensor([0, 2, 3]), 4)
        tensor([5., 5., 7., 0.])
    """
    return _gather(src, indptr, plain_number(size), edge_ids=edge_ids)


def segment_softmax(src: Tensor, indptr: Tensor, *, edge_ids: Tensor | None = None) -> Tensor:
    """The softmax within each range of dimension 0, for each trailing position.

    Args:
        src: `[entries, ...]` floats.
        indptr: `[ranges + 1]`, int32 or int64. Range i is rows `indptr[i]` up to `indptr[i + 1]`.
        edge_ids: a permutation. Position e of the ranges is then row `edge_ids[e]` of `src`.

    Returns:
        Weights in the shape of `src`. They are 0 outside every range, and in a range of only -inf.

    Examples:
        >>> segment_softmax(torch.tensor([3.0, 3, 9]), torch.tensor([0, 2, 3]))
        tensor([0.5000, 0.5000, 1.0000])
    """
    return _softmax(src, indptr, edge_ids=edge_ids)
