from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number

_fill = ops.fill_.default


def fill_(tensor: Tensor, value: float) -> Tensor:
    """Sets every element of a tensor, in place.

    Args:
        tensor: of any real dtype or bool, with any strides. One that requires grad is refused while
            grad mode is on.
        value: a Python or NumPy number. One that overflows the dtype is refused.

    Returns:
        `tensor` itself.

    Examples:
        >>> x = torch.zeros(4)
        >>> fill_(x[::2], 7)
        tensor([7., 7.])
        >>> x
        tensor([7., 0., 7., 0.])
    """
    _fill(tensor, plain_number(value))
    return tensor
