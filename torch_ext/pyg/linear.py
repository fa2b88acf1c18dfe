"""Adding up two linear maps."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

from torch_ext import _compat


def _is_plain(linear: Any) -> bool:
    return (
        type(linear) is nn.Linear
        and not _compat.has_hooks(linear)
        and "forward" not in vars(linear)
    )


def sum_of_maps(first: Any, x: Tensor, second: Any, y: Tensor) -> Tensor:
    """first(x) + second(y). Where nothing could tell, the second product adds into the first."""
    out: Tensor = first(x)
    adds_in_place = (
        not torch.compiler.is_compiling()
        and _is_plain(first)
        and _is_plain(second)
        and second.bias is None
        and type(y) is Tensor
        and y.layout == torch.strided
        and y.dtype == out.dtype == second.weight.dtype
        and y.shape[:-1] == out.shape[:-1]
        and _compat.transform_level() is None
    )
    return out.addmm_(y, second.weight.t()) if adds_in_place else out + second(y)
