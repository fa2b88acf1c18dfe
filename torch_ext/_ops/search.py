from collections.abc import Callable

from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number

_lower_bound: Callable[..., Tensor] = ops.lower_bound.default
_upper_bound: Callable[..., Tensor] = ops.upper_bound.default
_binary_search: Callable[..., Tensor] = ops.binary_search.default
_searchsorted: Callable[..., Tensor] = ops.searchsorted.default
_bucketize: Callable[..., Tensor] = ops.bucketize.default


def lower_bound(sorted: Tensor, values: Tensor, *, out_int32: bool = False) -> Tensor:
    """For each value, the first index whose key is >= it.

    `sorted` ascends along its last dimension, with NaN last. It is 1-D, with `values` of any shape,
    or matches `values` in all but the last dimension. Any two dtypes compare exactly.
    The result has the shape of `values`, and is int64 unless `out_int32`.
    """
    return _lower_bound(sorted, values, out_int32=out_int32)


def upper_bound(sorted: Tensor, values: Tensor, *, out_int32: bool = False) -> Tensor:
    """For each value, the first index whose key is > it. Arguments as in `lower_bound`."""
    return _upper_bound(sorted, values, out_int32=out_int32)


def binary_search(sorted: Tensor, values: Tensor, *, out_int32: bool = False) -> Tensor:
    """For each value, the first index whose key equals it, or else the number of keys.

    NaN equals nothing. Arguments as in `lower_bound`.
    """
    return _binary_search(sorted, values, out_int32=out_int32)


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
    """`torch.searchsorted`, with NaN sorted last, and no rounding between two dtypes."""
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
    """`torch.bucketize`, with NaN sorted last, and no rounding between two dtypes."""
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
