from collections.abc import Callable

from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number

_lower_bound: Callable[..., Tensor] = ops.lower_bound.default
_upper_bound: Callable[..., Tensor] = ops.upper_bound.default
_binary_search: Callable[..., Tensor] = ops.binary_search.default
_searchsorted: Callable[..., Tensor] = ops.searchsorted.default
_bucketize: Callable[..., Tensor] = ops.bucketize.default


def _search(op: Callable[..., Tensor], sorted: Tensor, values: Tensor, out_int32: bool) -> Tensor:
    # Passing a keyword through torch.ops adds a third to the time of a small call.
    return op(sorted, values) if out_int32 is False else op(sorted, values, out_int32=out_int32)


def lower_bound(sorted: Tensor, values: Tensor, *, out_int32: bool = False) -> Tensor:
    """For each value, the first index whose key is >= it.

    Args:
        sorted: the keys, which ascend along the last dimension, with NaN last.
        values: of any shape for 1-D keys, and otherwise that of `sorted` in all but the last
            dimension. Any two dtypes compare exactly.
        out_int32: whether the result is int32, and not int64.

    Returns:
        Indices from 0 to the number of keys, in the shape of `values`.

    Examples:
        >>> lower_bound(torch.tensor([1, 3, 3, 7]), torch.tensor([3, 4]))
        tensor([1, 3])
    """
    return _search(_lower_bound, sorted, values, out_int32)


def upper_bound(sorted: Tensor, values: Tensor, *, out_int32: bool = False) -> Tensor:
    """For each value, the first index whose key is > it.

    Args:
        sorted: the keys, as in `lower_bound`.
        values: what to look for, as in `lower_bound`.
        out_int32: whether the result is int32, and not int64.

    Returns:
        Indices from 0 to the number of keys, in the shape of `values`.

    Examples:
        >>> upper_bound(torch.tensor([1, 3, 3, 7]), torch.tensor([3, 4]))
        tensor([3, 3])
    """
    return _search(_upper_bound, sorted, values, out_int32)


def binary_search(sorted: Tensor, values: Tensor, *, out_int32: bool = False) -> Tensor:
    """For each value, the first index whose key equals it.

    Args:
        sorted: the keys, as in `lower_bound`.
        values: what to look for, as in `lower_bound`.
        out_int32: whether the result is int32, and not int64.

    Returns:
        Indices in the shape of `values`. A value that is not found gives the number of keys, and
        NaN is never found.

    Examples:
        >>> binary_search(torch.tensor([1, 3, 3, 7]), torch.tensor([3, 4]))
        tensor([1, 4])
    """
    return _search(_binary_search, sorted, values, out_int32)


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    out: Tensor | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """`torch.searchsorted`, with NaN sorted last, and no rounding between two dtypes.

    Args:
        sorted_sequence: the keys, which ascend along the last dimension unless there is a `sorter`.
        input: a tensor, shaped as the `values` of `lower_bound`, or for 1-D keys a number.
        out_int32: whether the result is int32, and not int64.
        right: whether to give the upper bound, and not the lower.
        side: "left" or "right", in place of `right`.
        out: receives the result. It has the result's dtype and device, and its shape or no
            elements.
        sorter: int32 or int64 indices that put the keys in order, in their shape.

    Returns:
        The number of keys below each input, or with `right` not above it, in the shape of `input`.

    Examples:
        >>> searchsorted(torch.tensor([1, 3, torch.nan]), torch.tensor([3, 9]))
        tensor([1, 2])
        >>> searchsorted(torch.tensor([1, 3, 3, 7]), 3, side="right")
        tensor(3)
    """
    if isinstance(input, Tensor):
        result = _searchsorted(sorted_sequence, input, out_int32, right, side, sorter)
    else:
        result = ops.searchsorted.Scalar(
            sorted_sequence, plain_number(input), out_int32, right, side, sorter
        )
    return result if out is None else _write_out("searchsorted", result, out)


def bucketize(
    input: Tensor | float,
    boundaries: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`torch.bucketize`, with NaN sorted last, and no rounding between two dtypes.

    Args:
        input: a tensor of any shape, or a number.
        boundaries: 1-D and ascending.
        out_int32: whether the result is int32, and not int64.
        right: whether an input on a boundary goes to the bucket after it, and not the one before.
        out: receives the result. It has the result's dtype and device, and its shape or no
            elements.

    Returns:
        Each input's bucket, from 0 to `len(boundaries)`, in the shape of `input`.

    Examples:
        >>> bucketize(torch.tensor([0.5, 3, 9]), torch.tensor([1, 3, 7]))
        tensor([0, 1, 3])
    """
    if isinstance(input, Tensor):
        result = _bucketize(input, boundaries, out_int32, right)
    else:
        result = ops.bucketize.Scalar(plain_number(input), boundaries, out_int32, right)
    return result if out is None else _write_out("bucketize", result, out)


def _write_out(op: str, result: Tensor, out: Tensor) -> Tensor:
    if out.dtype != result.dtype or out.device != result.device:
        raise RuntimeError(
            f"torch_ext.{op}: out must be {result.dtype} on {result.device}, "
            f"got {out.dtype} on {out.device}"
        )
    if out.shape != result.shape:
        # Resizing a view would write over its neighbours, which is why torch deprecates it.
        if out.numel() != 0:
            raise RuntimeError(
                f"torch_ext.{op}: out must be empty or have shape {list(result.shape)}, "
                f"got {list(out.shape)}"
            )
        out.resize_(result.shape)
    return out.copy_(result)
