from collections.abc import Callable

from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number

_index_to_ptr: Callable[..., Tensor] = ops.index_to_ptr.default
_trusted_index_to_ptr: Callable[..., Tensor] = ops._trusted_index_to_ptr.default
_ptr_to_index: Callable[..., Tensor] = ops.ptr_to_index.default


def index_to_ptr(index: Tensor, num_rows: int, *, check: bool = True) -> Tensor:
    """Turns ascending row ids into the offsets at which the rows start.

    Args:
        index: 1-D, int32 or int64, ascending.
        num_rows: more than the largest id.
        check: False promises that the ids are good. That is faster where rows are long.
            Bad ids give wrong offsets and no error.

    Returns:
        `[num_rows + 1]`, in the dtype of `index`. The last is the number of ids.

    Raises:
        IndexError: if the ids descend or are out of range. On a GPU that is a device assert.

    Examples:
        >>> index_to_ptr(torch.tensor([0, 0, 2]), 4)
        tensor([0, 2, 2, 3, 3])
    """
    return (_index_to_ptr if check else _trusted_index_to_ptr)(index, plain_number(num_rows))


def ptr_to_index(indptr: Tensor, size: int) -> Tensor:
    """Turns offsets into the row of each entry.

    Args:
        indptr: `[rows + 1]`, int32 or int64, ascending.
        size: the number of entries.

    Returns:
        `[size]`, in the dtype of `indptr`. An entry in no row gives 0.

    Raises:
        IndexError: if the offsets descend or pass `size`. On a GPU that is a device assert.

    Examples:
        >>> ptr_to_index(torch.tensor([0, 2, 2, 3]), 3)
        tensor([0, 0, 2])
    """
    return _ptr_to_index(indptr, plain_number(size))
