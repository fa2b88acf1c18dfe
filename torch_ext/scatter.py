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
        index: int32 or int64. It is 1-D and as long as `dim`, or of any shape that broadcasts to
            `src` from the left.
        dim: the dimension whose positions `index` replaces.
        out: takes part in the reduction, and receives the result. It has the dtype of `src`.
        dim_size: the result's length in `dim`, unless `out` sets that. Without either, the call
            waits for the GPU to learn the largest index.
        reduce: "sum" or "add", "mul", "mean", "min" or "max".

    Returns:
        `src` with `dim` of length `dim_size`. An empty group is 0, or 1 in a product.

    Raises:
        IndexError: if an index is out of range. On a GPU that is a device assert.

    Examples:
        >>> scatter(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([2, 0, 5])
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
    """Each group's sum.

    Args:
        src: floats or integers.
        index: each element's group, as in `scatter`.
        dim: the dimension to reduce.
        out: has the sums added to it, in place.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        `src` with `dim` of length `dim_size`. An empty group is 0.

    Examples:
        >>> scatter_sum(torch.tensor([1.0, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([2., 0., 5.])
    """
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, "sum"))


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Another name for `scatter_sum`.

    Args:
        src: floats or integers.
        index: each element's group, as in `scatter`.
        dim: the dimension to reduce.
        out: has the sums added to it, in place.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        `src` with `dim` of length `dim_size`. An empty group is 0.

    Examples:
        >>> scatter_add(torch.tensor([1.0, 2, 4]), torch.tensor([2, 0, 2]), out=torch.ones(3))
        tensor([3., 1., 6.])
    """
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, "sum"))


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's product.

    Args:
        src: floats or integers.
        index: each element's group, as in `scatter`.
        dim: the dimension to reduce.
        out: is multiplied by the products, in place.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        `src` with `dim` of length `dim_size`. An empty group is 1.

    Examples:
        >>> scatter_mul(torch.tensor([3.0, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([ 2.,  1., 12.])
    """
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, "mul"))


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Each group's mean.

    Args:
        src: floats, or integers, whose mean is rounded down.
        index: each element's group, as in `scatter`.
        dim: the dimension to reduce.
        out: is added to each sum before the division, and receives the result.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        `src` with `dim` of length `dim_size`. An empty group is 0.

    Examples:
        >>> scatter_mean(torch.tensor([1.0, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([2.0000, 0.0000, 2.5000])
    """
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter(src, index, dim, out, dim_size, "mean"))


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each group's minimum, and where it is.

    Args:
        src: floats or integers.
        index: each element's group, as in `scatter`.
        dim: the dimension to reduce.
        out: competes with each group, and receives the values.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        `(values, positions)`, as from `scatter_max`.

    Examples:
        >>> scatter_min(torch.tensor([1.0, 2, 4]), torch.tensor([2, 0, 2]))
        (tensor([2., 0., 1.]), tensor([1, 3, 0]))
    """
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
    """Each group's maximum, and where it is.

    Args:
        src: floats or integers.
        index: each element's group, as in `scatter`.
        dim: the dimension to reduce.
        out: competes with each group, and receives the values.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        `(values, positions)`. A position is the group's first with that value. It is
        `src.size(dim)` where `out` wins, and for an empty group, whose value without `out` is 0.

    Examples:
        >>> scatter_max(torch.tensor([1.0, 2, 4]), torch.tensor([2, 0, 2]))
        (tensor([2., 0., 4.]), tensor([1, 3, 2]))
    """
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
    """Each group's standard deviation.

    Args:
        src: floats, or integers, which become the default float.
        index: each element's group, as in `scatter`.
        dim: the dimension to reduce.
        out: is added to each sum of squares, and receives the result.
        dim_size: the number of groups, as in `scatter`.
        unbiased: whether to divide by one less than the group's size. The divisor is at least 1,
            and has 1e-6 added.

    Returns:
        `src` with `dim` of length `dim_size`. A group of fewer than two is 0.

    Examples:
        >>> scatter_std(torch.tensor([1.0, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([0.0000, 0.0000, 2.1213])
    """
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
    """The logarithm of each group's sum of exponentials.

    Args:
        src: floats.
        index: each element's group, as in `scatter`.
        dim: the dimension to reduce.
        out: counts as one more element of each group, and receives the result.
        dim_size: the number of groups, as in `scatter`.
        eps: is added to each sum, once that is scaled so that its largest term is 1.

    Returns:
        `src` with `dim` of length `dim_size`. An empty group is 0, and one of only -inf is -inf.

    Examples:
        >>> scatter_logsumexp(torch.tensor([0.0, 2, 0]), torch.tensor([2, 0, 2]))
        tensor([2.0000, 0.0000, 0.6931])
    """
    dim_size = _size(index, out, dim_size)
    return _into(out, torch.ops.torch_ext._scatter_logsumexp(src, index, dim, out, dim_size, eps))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax within each group.

    Args:
        src: floats.
        index: each element's group, as in `scatter`.
        dim: the dimension that the groups lie along.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        Weights in the shape of `src`. A group of only -inf gives 0.

    Examples:
        >>> scatter_softmax(torch.tensor([3.0, 2, 3]), torch.tensor([2, 0, 2]))
        tensor([0.5000, 1.0000, 0.5000])
    """
    dim_size = _size(index, None, dim_size)
    result: Tensor = torch.ops.torch_ext._softmax(src, index, dim, dim_size)
    return result


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`.

    Args:
        src: floats.
        index: each element's group, as in `scatter`.
        dim: the dimension that the groups lie along.
        eps: as in `scatter_logsumexp`.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        Log-weights in the shape of `src`. A group of only -inf gives -inf.

    Examples:
        >>> scatter_log_softmax(torch.tensor([3.0, 2, 3]), torch.tensor([2, 0, 2]))
        tensor([-0.6931,  0.0000, -0.6931])
    """
    dim_size = _size(index, None, dim_size)
    result: Tensor = torch.ops.torch_ext._log_softmax(src, index, dim, eps, dim_size)
    return result


def gather(src: Tensor, index: Tensor, dim: int = 0) -> Tensor:
    """`src.index_select(dim, index)`, whose gradient has the same bits on every run.

    Args:
        src: what to pick from.
        index: 1-D, int32 or int64.
        dim: the dimension to pick along.

    Returns:
        `src` with `dim` as long as `index`.

    Examples:
        >>> gather(torch.tensor([1.0, 2, 4]), torch.tensor([2, 0, 2]))
        tensor([4., 1., 4.])
    """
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
    """`scatter` along the last dimension of an `index` that ascends there, which needs no sort.

    Args:
        src: floats or integers.
        index: int32 or int64. It broadcasts to `src` from the left.
        out: takes part in the reduction, and receives the result.
        dim_size: the number of groups, as in `scatter`.
        reduce: as in `scatter`.

    Returns:
        One result for each group, along that dimension. An empty group is 0, or 1 in a product.

    Examples:
        >>> segment_coo(torch.tensor([1.0, 2, 4]), torch.tensor([0, 0, 2]), reduce="max")
        tensor([2., 0., 4.])
    """
    dim_size = _size(index, out, dim_size)
    return _into(
        out, torch.ops.torch_ext._scatter(src, index, index.dim() - 1, out, dim_size, reduce, True)
    )


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The sum of each run of equal indices.

    Args:
        src: floats or integers.
        index: ascending groups, as in `segment_coo`.
        out: has the sums added to it, in place.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        The sums, along the last dimension of `index`. An empty group is 0.

    Examples:
        >>> segment_sum_coo(torch.tensor([1.0, 2, 4]), torch.tensor([0, 0, 2]))
        tensor([3., 0., 4.])
    """
    return segment_coo(src, index, out, dim_size, "sum")


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `segment_sum_coo`.

    Args:
        src: floats or integers.
        index: ascending groups, as in `segment_coo`.
        out: has the sums added to it, in place.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        The sums, along the last dimension of `index`. An empty group is 0.

    Examples:
        >>> segment_add_coo(torch.tensor([1.0, 2, 4]), torch.tensor([0, 0, 2]), dim_size=4)
        tensor([3., 0., 4., 0.])
    """
    return segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The mean of each run of equal indices.

    Args:
        src: floats, or integers, whose mean is rounded towards 0.
        index: ascending groups, as in `segment_coo`.
        out: is added to each sum before the division, and receives the result.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        The means, along the last dimension of `index`. An empty group is 0.

    Examples:
        >>> segment_mean_coo(torch.tensor([1.0, 2, 4]), torch.tensor([0, 0, 2]))
        tensor([1.5000, 0.0000, 4.0000])
    """
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The minimum of each run of equal indices, and where it is.

    Args:
        src: floats or integers.
        index: ascending groups, as in `segment_coo`.
        out: competes with each group, and receives the values.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        `(values, positions)`, as from `scatter_min`.

    Examples:
        >>> segment_min_coo(torch.tensor([1.0, 2, 4]), torch.tensor([0, 0, 2]))
        (tensor([1., 0., 4.]), tensor([0, 3, 2]))
    """
    dim_size = _size(index, out, dim_size)
    results = torch.ops.torch_ext._scatter_with_args(
        src, index, index.dim() - 1, out, dim_size, True, True
    )
    return _first_into(out, results)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The maximum of each run of equal indices, and where it is.

    Args:
        src: floats or integers.
        index: ascending groups, as in `segment_coo`.
        out: competes with each group, and receives the values.
        dim_size: the number of groups, as in `scatter`.

    Returns:
        `(values, positions)`, as from `scatter_max`.

    Examples:
        >>> segment_max_coo(torch.tensor([1.0, 2, 4]), torch.tensor([0, 0, 2]))
        (tensor([2., 0., 4.]), tensor([1, 3, 2]))
    """
    dim_size = _size(index, out, dim_size)
    results = torch.ops.torch_ext._scatter_with_args(
        src, index, index.dim() - 1, out, dim_size, False, True
    )
    return _first_into(out, results)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """What `index` picks from `src`, along the last dimension of `index`.

    Args:
        src: has an element for each group in that dimension.
        index: int32 or int64. It need not ascend.
        out: is overwritten with the result.

    Returns:
        `src` with that dimension as long as it is in `index`.

    Examples:
        >>> gather_coo(torch.tensor([1.0, 2, 4]), torch.tensor([0, 0, 2]))
        tensor([1., 1., 4.])
    """
    return _into(out, torch.ops.torch_ext._gather(src, index, index.dim() - 1, out))


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces the ranges of `src` that offsets give, along the last dimension of `indptr`.

    Args:
        src: floats or integers.
        indptr: int32 or int64. Range i is from `indptr[..., i]` up to `indptr[..., i + 1]`. Its
            other dimensions broadcast to the first ones of `src`.
        out: is overwritten with the result.
        reduce: "sum" or "add", "mean", "min" or "max".

    Returns:
        One result for each range, along that dimension. An empty range is 0.

    Examples:
        >>> segment_csr(torch.tensor([1.0, 2, 4]), torch.tensor([0, 2, 2, 3]), reduce="max")
        tensor([2., 0., 4.])
    """
    return _into(out, torch.ops.torch_ext._segment_csr(src, indptr, out, reduce))


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each range's sum.

    Args:
        src: floats or integers.
        indptr: offsets, as in `segment_csr`.
        out: is overwritten with the result.

    Returns:
        The sums, along the last dimension of `indptr`. An empty range is 0.

    Examples:
        >>> segment_sum_csr(torch.tensor([1.0, 2, 4]), torch.tensor([0, 2, 2, 3]))
        tensor([3., 0., 4.])
    """
    return segment_csr(src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`.

    Args:
        src: floats or integers.
        indptr: offsets, as in `segment_csr`.
        out: is overwritten with the result.

    Returns:
        The sums, along the last dimension of `indptr`. An empty range is 0.

    Examples:
        >>> segment_add_csr(torch.tensor([1.0, 2, 4]), torch.tensor([1, 3]))
        tensor([6.])
    """
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each range's mean.

    Args:
        src: floats, or integers, whose mean is rounded towards 0.
        indptr: offsets, as in `segment_csr`.
        out: is overwritten with the result.

    Returns:
        The means, along the last dimension of `indptr`. An empty range is 0.

    Examples:
        >>> segment_mean_csr(torch.tensor([1.0, 2, 4]), torch.tensor([0, 2, 2, 3]))
        tensor([1.5000, 0.0000, 4.0000])
    """
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each range's minimum, and where it is.

    Args:
        src: floats or integers.
        indptr: offsets, as in `segment_csr`.
        out: is overwritten with the values.

    Returns:
        `(values, positions)`, as from `scatter_min`.

    Examples:
        >>> segment_min_csr(torch.tensor([1.0, 2, 4]), torch.tensor([0, 2, 2, 3]))
        (tensor([1., 0., 4.]), tensor([0, 3, 2]))
    """
    return _first_into(out, torch.ops.torch_ext._segment_csr_with_args(src, indptr, out, True))


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Each range's maximum, and where it is.

    Args:
        src: floats or integers.
        indptr: offsets, as in `segment_csr`.
        out: is overwritten with the values.

    Returns:
        `(values, positions)`, as from `scatter_max`.

    Examples:
        >>> segment_max_csr(torch.tensor([1.0, 2, 4]), torch.tensor([0, 2, 2, 3]))
        (tensor([2., 0., 4.]), tensor([1, 3, 2]))
    """
    return _first_into(out, torch.ops.torch_ext._segment_csr_with_args(src, indptr, out, False))


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each element of `src` over its range.

    Args:
        src: has an element for each range, along the last dimension of `indptr`.
        indptr: offsets, as in `segment_csr`.
        out: sets the length, and is overwritten within the ranges. Without it, the call waits for
            the GPU.

    Returns:
        `src` with that dimension as long as the largest offset, or `out`. A position in no range is
        0, or keeps what `out` held.

    Examples:
        >>> gather_csr(torch.tensor([1.0, 2, 4]), torch.tensor([0, 2, 2, 3]))
        tensor([1., 1., 4.])
    """
    size = int(indptr.max().clamp(min=0).item()) if out is None and indptr.numel() > 0 else 0
    return _into(out, torch.ops.torch_ext._gather_csr(src, indptr, out, size))
