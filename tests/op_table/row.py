from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from inputs import Call, assert_close, assert_same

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
    # Which arguments have a gradient.
    differentiable: tuple[int, ...] = ()
    # What tells this row from the op's others.
    variant: str = ""
    # Whether its samples are free of rounding.
    is_exact: bool = True

    def __str__(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    def assert_equal(self, actual, expected):
        (assert_same if self.is_exact else assert_close)(actual, expected)

    def floats(self, call):
        return [call.args[i] for i in self.differentiable if call.args[i] is not None]

    def of_floats(self, call, function=None):
        """(the call as a function of its differentiable arguments, those arguments)"""
        places = [i for i in self.differentiable if call.args[i] is not None]

        def with_floats(*floats):
            given = dict(zip(places, floats, strict=True))
            args = (given.get(i, arg) for i, arg in enumerate(call.args))
            return (function or self.function)(*args, **call.kwargs)

        return with_floats, tuple(self.floats(call))

    @property
    def overload(self):
        packet, _, overload = self.name.partition(".")
        return getattr(getattr(torch.ops.torch_ext, packet), overload or "default")

    @property
    def function(self):
        """As users call it."""
        packet = self.name.partition(".")[0]
        return getattr(torch_ext, packet) if packet in torch_ext.__all__ else self.overload
