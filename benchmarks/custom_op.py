"""The forward pass of examples/custom_op, if that is installed."""

import importlib
import sys
from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.harness import Case
from benchmarks.peers import Setting, count_text, dtype_text, has_package


def custom_op_cases(setting: Setting) -> Iterator[Case]:
    if not (setting.on_gpu and has_package("fused_silu")):
        print("skipping silu_and_mul, which needs a GPU and examples/custom_op", file=sys.stderr)
        return
    silu_and_mul = importlib.import_module("fused_silu").silu_and_mul
    size = 2**28 >> setting.shrink
    for dtype in [torch.float16, torch.float32, torch.float64]:
        gate, up = torch.randn(2, size // dtype.itemsize, dtype=dtype, device=setting.device)
        yield Case(
            "silu_and_mul",
            f"{count_text(size)}B of {dtype_text(dtype)} each",
            partial(silu_and_mul, gate, up),
            setting.torch_peers(lambda g, u: torch.nn.functional.silu(g) * u, gate, up),
            torch.nn.functional.silu(gate) * up,
            3 * size,
            tolerance=8 * torch.finfo(dtype).eps,
        )
