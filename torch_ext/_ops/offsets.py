from collections.abc import Callable

from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number

_index_to_ptr: Callable[..., Tensor] = ops.index_to_ptr.default
_ptr_to_index: Callable[..., Tensor] = ops.ptr_to_index.default


def index_to_ptr(index: Tensor, num_rows: int) -> Tensor:
    """The `num_rows + 1` offsets at which the rows start in ascending row ids, in their dtype."""
    return _index_to_ptr(index, plain_number(num_rows))


def ptr_to_index(indptr: Tensor, size: int) -> Tensor:
    """The row of each of `size` entries, in the dtype of `indptr`. An entry in no row gives 0."""
    return _ptr_to_index(indptr, plain_number(size))
