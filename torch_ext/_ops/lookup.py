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
    """The position in `indices` of the first stored (row, col), or -1, as int64.

    `rows` and `cols` broadcast. With `edge_ids`, the result is `edge_ids[position]`. Each tensor is
    int32 or int64. `sorted_indices` promises that the columns ascend in every row, which makes
    long rows much faster. A row out of range is an error; a column out of range is a miss.
    `hash_index` is what the op `csr_hash_index` gave for the same pattern and `edge_ids`.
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
    """`values[csr_find(...)]`, with `fill_value` for a cell that is not stored.

    `values` may have trailing dimensions, and gets gradients of any order.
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
