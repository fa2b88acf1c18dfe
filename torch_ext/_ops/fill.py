from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number

_fill = ops.fill_.default


def fill_(tensor: Tensor, value: float) -> Tensor:
    """Sets every element to `value`, in place, and returns `tensor`.

    Takes any real dtype or bool, and any strides. A tensor that requires grad is refused while
    grad mode is on.
    """
    _fill(tensor, plain_number(value))
    return tensor
