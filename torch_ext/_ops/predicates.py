from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from torch_ext._library import ops

_all_true: Callable[..., Tensor] = ops.all_true.default
_all_finite: Callable[..., Tensor] = ops.all_finite.default


def all_true(flags: Tensor) -> Tensor:
    """Whether every bool, int8 or uint8 element is non-zero, as a 0-d bool on the same device.

    True for an empty tensor.
    """
    return _all_true(flags)


def all_finite(tensors: Tensor | Iterable[Tensor]) -> Tensor:
    """Whether no float tensor holds an inf or a NaN, as a 0-d bool on their device.

    The tensors share a device and may differ in dtype. No tensors give true, on the CPU.
    """
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    # torch.compile cannot trace an op that has no tensor argument.
    return _all_finite(listed) if listed else torch.tensor(True, device="cpu")
