"""fill_, all_true and all_finite: one pass over memory."""

import operator
from collections.abc import Iterator
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks.harness import Case
from benchmarks.peers import Setting, count_text, dtype_text

SIZES = [64 << 20, 256 << 20, 1 << 30]


def fill_case(setting: Setting, name: str, tensor: Tensor, target: dict[str, float]) -> Case:
    return Case(
        "fill_",
        name,
        partial(torch_ext.fill_, tensor, 3),
        setting.torch_peers(lambda x: x.fill_(3), tensor)
        | setting.cupy_peer(lambda _, x: x.fill(3) or x, tensor),
        torch.full_like(tensor, 3),
        tensor.nbytes,
        setting.targets(target),
        reset=tensor.zero_,
    )


def fill_cases(setting: Setting) -> Iterator[Case]:
    shapes = [(size, torch.float32) for size in SIZES] + [(SIZES[0], torch.float16)]
    for size, dtype in shapes:
        size >>= setting.shrink
        tensor = torch.empty(size // dtype.itemsize, dtype=dtype, device=setting.device)
        name = f"{count_text(size)}B of {dtype_text(dtype)}"
        yield fill_case(setting, name, tensor, {"fastest": 0.97})
    matrix = torch.empty((SIZES[1] >> setting.shrink) // 4096, 1024, device=setting.device)
    yield fill_case(setting, "half of each 4 KiB row", matrix[:, :512], {})


def all_true_cases(setting: Setting) -> Iterator[Case]:
    for size in SIZES:
        flags = torch.ones(size >> setting.shrink, dtype=torch.bool, device=setting.device)
        yield Case(
            "all_true",
            f"{count_text(flags.nbytes)}B",
            partial(torch_ext.all_true, flags),
            setting.torch_peers(lambda x: x.all(), flags)
            | setting.cupy_peer(lambda _, x: x.all(), flags),
            torch.tensor(True, device=setting.device),
            flags.nbytes,
            setting.targets({"fastest": 1.4}),
        )


def all_finite_in_torch(tensors: list[Tensor]) -> Tensor:
    verdicts = [tensor.isfinite().all() for tensor in tensors]
    return verdicts[0] if len(verdicts) == 1 else torch.stack(verdicts).all()


def all_finite_in_cupy(cupy: Any, *arrays: Any) -> Any:
    return reduce(operator.and_, (cupy.isfinite(array).all() for array in arrays))


def all_finite_cases(setting: Setting) -> Iterator[Case]:
    lists = [(size, [torch.float32]) for size in SIZES]
    lists += [(SIZES[0], [torch.float16]), (SIZES[1], [torch.float32, torch.bfloat16] * 8)]
    for size, dtypes in lists:
        size >>= setting.shrink
        tensors = [
            torch.randn(size // len(dtypes) // dtype.itemsize, dtype=dtype, device=setting.device)
            for dtype in dtypes
        ]
        kind = dtype_text(dtypes[0]) if len(dtypes) == 1 else f"{len(dtypes)} mixed tensors"
        yield Case(
            "all_finite",
            f"{count_text(size)}B of {kind}",
            partial(torch_ext.all_finite, tensors),
            setting.torch_peers(all_finite_in_torch, tensors)
            | setting.cupy_peer(all_finite_in_cupy, *tensors),
            torch.tensor(True, device=setting.device),
            size,
            setting.targets({"eager": 4, "compiled": 1}),
        )
