"""`silu_and_mul(gate, up)` is `silu(gate) * up`, in one kernel."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

torch.ops.load_library(str(Path(__file__).with_name("_C.abi3.so")))
silu_and_mul = torch.ops.fused_silu.silu_and_mul.default


def _save_inputs(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
    gate, up = ctx.saved_tensors
    sigmoid = gate.sigmoid()
    return grad * up * sigmoid * (1 + gate * (1 - sigmoid)), silu_and_mul(gate, grad)


torch.library.register_autograd(silu_and_mul, _backward, setup_context=_save_inputs)
