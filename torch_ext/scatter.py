"""The functions of torch_scatter 2.1, with the same bits on every run. See docs/scatter.md.

They name their ops in full, so that TorchScript can compile them.
"""

import torch
from torch import Tensor

from torch_ext import _library  # noqa: F401 (registers the ops)

__all__ = [
    "gather",
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)


def _first_into(out: Tensor | None, results: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    return _into(out, results[0]), results[1]


def _size(index: Tensor, out: Tensor | None, dim_size: int | None) -> int | None:
    """Here and not in the ops, so that a compiler sees the size come from the device."""
    if out is not None or dim_size is not None:
        return dim_size
    return int(index.max().clamp(min=-1).item()) + 1 if index.numel() > 0 else 0


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the elements of `src` that have the same `index`, along `dim`.

    Args:
        src: floats or integers.
        index: 1-D and as long as `dim`, or of any shape that broadcasts to `src` from the left.
        dim: the dimension whose positions `index` replaces.
        out: takes part in the reduction, and receives the result.
        dim_size: the result's length in `dim`. Without it or `out`, the call waits for the GPU.
        reduce: "sum" or "add", "mul", "mean", "min" or "max".

    Returns:
        `src` with `dim` of length `dim_size`. An empty group is 0, or 1 in a product.

    >>> scatter(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2])).tolist()
    [2, 0, 5]
    """
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, reduce))


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's sum. See `scatter`."""
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, "sum"))


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's sum. See `scatter`."""
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, "sum"))


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's product. See `scatter`."""
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, "mul"))


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's mean. See `scatter`."""
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, "mean"))


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's minimum, and its first position, which is `src.size(dim)` if there is none."""
    dim_size = _size(index, out, dim_size)
    return _first_into(
        out, torch.ops.torch_ext._scatter_with_args(src, index, dim, out, dim_size, True)
    )


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's maximum, and its first position, which is `src.size(dim)` if there is none."""
    dim_size = _size(index, out, dim_size)
    return _first_into(
        out, torch.ops.torch_ext._scatter_with_args(src, index, dim, out, dim_size, False)
    )


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Each group's standard deviation. What `out` holds is added to the sum of squares."""
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter_std(src, index, dim, out, dim_size, unbiased))


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of each group's sum of exponentials. An empty group is 0."""
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter_logsumexp(src, index, dim, out, dim_size, eps))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group, in the shape of `src`."""
    dim_size = _size(index, None, dim_size)
    result: Tensor = torch.ops.torch_ext._softmax(src, index, dim, dim_size)
    return result


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`."""
    dim_size = _size(index, None, dim_size)
    result: Tensor = torch.ops.torch_ext._log_softmax(src, index, dim, eps, dim_size)
    return result


def gather(src: Tensor, index: Tensor, dim: int = 0) -> Tensor:
    """`src.index_select(dim, index)`, whose gradient has the same bits on every run."""
    if index.dim() > 1:
        raise ValueError(f"torch_ext.gather: index must be 1-D, got shape {index.shape}")
    result: Tensor = torch.ops.torch_ext._gather(
        src, index if index.dim() == 1 else index[None], dim
    )
    return result


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`scatter` along the last dimension of an `index` that ascends there, which needs no sort."""
    dim_size = _size(index, out, dim_size)
    return _into(
        out, torch.ops.torch_ext._scatter(src, index, index.dim() - 1, out, dim_size, reduce, True)
    )


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each run's sum. See `segment_coo`."""
    return segment_coo(src, index, out, dim_size, "sum")


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each run's sum. See `segment_coo`."""
    return segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Each run's mean. See `segment_coo`."""
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each run's minimum and its position, as from `scatter_min`."""
    dim_size = _size(index, out, dim_size)
    results = torch.ops.torch_ext._scatter_with_args(
        src, index, index.dim() - 1, out, dim_size, True, True
    )
    return _first_into(out, results)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each run's maximum and its position, as from `scatter_max`."""
    dim_size = _size(index, out, dim_size)
    results = torch.ops.torch_ext._scatter_with_args(
        src, index, index.dim() - 1, out, dim_size, False, True
    )
    return _first_into(out, results)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """What `index` picks from `src`, along the last dimension of `index`."""
    return _into(out, torch.ops.torch_ext._gather(src, index, index.dim() - 1, out))


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces the ranges along the last dimension of `indptr`. It overwrites `out`."""
    return _into(out, torch.ops.torch_ext._segment_csr(src, indptr, out, reduce))


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each range's sum. See `segment_csr`."""
    return segment_csr(src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each range's sum. See `segment_csr`."""
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each range's mean. See `segment_csr`."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each range's minimum and its position, as from `scatter_min`."""
    return _first_into(out, torch.ops.torch_ext._segment_csr_with_args(src, indptr, out, True))


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each range's maximum and its position, as from `scatter_max`."""
    return _first_into(out, torch.ops.torch_ext._segment_csr_with_args(src, indptr, out, False))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each element of `src` over its range. Without `out`, it waits for the GPU."""
    size = int(indptr.max().clamp(min=0).item()) if out is None and indptr.numel() > 0 else 0
    return _into(out, torch.ops.torch_ext._gather_csr(src, indptr, out, size))
