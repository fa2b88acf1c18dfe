from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from torch_ext._library import ops

_all_true: Callable[..., Tensor] = ops.all_true.default
_all_finite: Callable[..., Tensor] = ops.all_finite.default


def all_true(flags: Tensor) -> Tensor:
    """Whether every element is non-zero, without waiting for the GPU.

    Args:
        flags: bool, int8 or uint8, of any shape.

    Returns:
        A 0-d bool on the same device. True for an empty tensor.

    Examples:
        >>> all_true(torch.tensor([True, False]))
        tensor(False)
    """
    return _all_true(flags)


def all_finite(tensors: Tensor | Iterable[Tensor]) -> Tensor:
    """Whether no tensor holds an inf or a NaN, without waiting for the GPU.

    Args:
        tensors: one or several, on one device. Each is float16, bfloat16, float32 or float64.

    Returns:
        A 0-d bool on their device. No tensors give true, on the CPU.

    Examples:
        >>> all_finite([torch.ones(2).half(), torch.tensor([1, torch.inf])])
        tensor(False)
    """
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    # torch.compile cannot trace an op that has no tensor argument.
    return _all_finite(listed) if listed else torch.tensor(True, device="cpu")
