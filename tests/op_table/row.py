from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from inputs import Call

import torch_ext


@dataclass(frozen=True)
class Op:
    name: str
    reference: Callable
    # A typical call, all of whose sizes grow with n.
    sized: Callable[[int], Call]
    # Calls that cover the op's dtypes, shapes and options.
    samples: Callable[[], Iterable[Call]]
    # Calls that must be refused, each with a pattern for the message.
    bad: Callable[[], Iterable[tuple[Call, str]]]
    # Which argument has a gradient.
    differentiable: int | None = None

    @property
    def overload(self):
        packet, _, overload = self.name.partition(".")
        return getattr(getattr(torch.ops.torch_ext, packet), overload or "default")

    @property
    def function(self):
        """As users call it."""
        packet = self.name.partition(".")[0]
        return getattr(torch_ext, packet) if packet in torch_ext.__all__ else self.overload
