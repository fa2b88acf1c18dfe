"""The only file that touches private torch API, so the one to read when torch is upgraded."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

__all__ = ["pytree"]

Function = TypeVar("Function", bound=Callable[..., Any])

_MODES = torch._C._TorchDispatchModeKey


def _have_no_values(tensors: tuple[Any, ...]) -> bool:
    return any(
        isinstance(tensor, FakeTensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        for tensor in tensors
        if isinstance(tensor, Tensor)
    )


def is_traced(*tensors: Any) -> bool:
    """Whether the tensors' values are out of reach, or what is made of them ends with a trace."""
    return (
        torch.compiler.is_compiling()
        or torch._C._get_dispatch_mode(_MODES.FAKE) is not None
        or torch._C._get_dispatch_mode(_MODES.PROXY) is not None
        or torch._ops._get_dispatch_mode_pre_dispatch(_MODES.PROXY) is not None
        or _have_no_values(tensors)
    )


@contextmanager
def plain_tensors() -> Iterator[None]:
    """What is kept must not be torch.export's fake, torch.func's wrapper or an inference tensor."""
    with _disable_current_modes(), torch._C._DisableFuncTorch(), torch.inference_mode(False):
        yield


@contextmanager
def _unseen_by_jit_trace() -> Iterator[None]:
    tracer = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with plain_tensors():
            yield
    finally:
        torch._C._set_tracing_state(tracer)  # type: ignore[attr-defined]


def outside_any_trace(*tensors: Tensor) -> AbstractContextManager[None]:
    """For making what is kept from tensors that were kept, if they can be reached from outside."""
    is_inside = torch.compiler.is_dynamo_compiling() or _have_no_values(tensors)
    return nullcontext() if is_inside else _unseen_by_jit_trace()


@functools.cache
def never_compile(function: Callable[..., Any]) -> None:
    """What torch.compiler.disable does, without the second that importing the compiler takes."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def outside_compiled_code(function: Function) -> Function:
    """torch.compiler.disable, which imports the compiler only when the function is first called."""
    return cast(Function, _disable_dynamo(function))


def is_in_onnx_export() -> bool:
    return torch.onnx.is_in_onnx_export()


# Dynamo would answer False. This is torch.compiler.assume_constant_result, without importing it.
is_in_onnx_export._dynamo_marked_constant = True  # type: ignore[attr-defined]


def size_in_exported_example(size: Any) -> int | None:
    """See csrc/binding/python.h."""
    hint = size.node.hint if torch.compiler.is_exporting() else None
    return None if hint is None else int(hint)


def transform_level() -> int | None:
    return torch._C._functorch.maybe_current_level()


def version_of(tensor: Tensor) -> int:
    """It grows when the tensor is changed in place. An inference tensor keeps no count."""
    return 0 if tensor.is_inference() else tensor._version


def uncoalesced_indices(sparse: Tensor) -> Tensor:
    return sparse._indices()


def has_hooks(module: Any) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def has_pre_hook(module: Any, hook: Callable[..., Any]) -> bool:
    return hook in module._forward_pre_hooks.values()


def gpu_index(device: torch.device | str | int | None) -> int:
    return torch.cuda._utils._get_device_index(device, optional=True)
