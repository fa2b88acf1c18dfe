from collections.abc import Callable

from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number

_csr_find: Callable[..., Tensor] = ops.csr_find.default
_csr_lookup: Callable[..., Tensor] = ops.csr_lookup.default


def csr_find(
    indptr: Tensor,
    indices: Tensor,
    rows: Tensor,
    cols: Tensor,
    edge_ids: Tensor | None = None,
    *,
    sorted_indices: bool = False,
    hash_index: Tensor | None = None,
) -> Tensor:
    """Where each (row, col) is stored in a CSR matrix.

    Args:
        indptr: `[num_rows + 1]` offsets into `indices`. Each index tensor is int32 or int64.
        indices: `[nnz]`, each entry's column.
        rows: the rows to look in, of any shape. One out of range is an error.
        cols: the columns to look for, which broadcast with `rows`. One out of range is a miss.
        edge_ids: `[nnz]` ids, none negative, to give in place of the positions.
        sorted_indices: a promise that the columns ascend in every row, which makes long rows much
            faster. If it is false, a stored cell may be missed.
        hash_index: what the op `csr_hash_index` gave for the same pattern and `edge_ids`.

    Returns:
        The first such position in `indices`, or its edge id, and -1 for a miss. It is int64, in the
        shape that `rows` and `cols` broadcast to.

    Examples:
        >>> indptr, indices = torch.tensor([0, 2, 3]), torch.tensor([4, 1, 0])
        >>> csr_find(indptr, indices, torch.tensor([0, 1, 1]), torch.tensor([1, 0, 4]))
        tensor([ 1,  2, -1])
    """
    return _csr_find(
        indptr, indices, rows, cols, edge_ids, sorted_indices=sorted_indices, hash_index=hash_index
    )


def csr_lookup(
    indptr: Tensor,
    indices: Tensor,
    values: Tensor,
    rows: Tensor,
    cols: Tensor,
    edge_ids: Tensor | None = None,
    *,
    fill_value: float = 0,
    sorted_indices: bool = False,
    hash_index: Tensor | None = None,
) -> Tensor:
    """The value at each (row, col) of a CSR matrix.

    `values` gets gradients of any order, which have the same bits on every run.

    Args:
        indptr: `[num_rows + 1]` offsets into `indices`. Each index tensor is int32 or int64.
        indices: `[nnz]`, each entry's column.
        values: `[nnz, ...]`, of any real dtype or bool. With `edge_ids`, it has a row for each id.
        rows: the rows to look in, of any shape. One out of range is an error.
        cols: the columns to look for, which broadcast with `rows`. One out of range is a miss.
        edge_ids: `[nnz]`, each entry's row in `values`.
        fill_value: the value of a cell that is not stored.
        sorted_indices: as in `csr_find`.
        hash_index: as in `csr_find`.

    Returns:
        `values[csr_find(...)]`, with `fill_value` for each miss.

    Examples:
        >>> indptr, indices = torch.tensor([0, 2, 3]), torch.tensor([4, 1, 0])
        >>> values = torch.tensor([10, 20, 30])
        >>> csr_lookup(indptr, indices, values, torch.tensor([0, 1]), torch.tensor([1, 1]))
        tensor([20,  0])
    """
    return _csr_lookup(
        indptr,
        indices,
        values,
        rows,
        cols,
        edge_ids,
        fill_value=plain_number(fill_value),
        sorted_indices=sorted_indices,
        hash_index=hash_index,
    )
