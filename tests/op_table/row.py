from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from inputs import Call, assert_close, assert_same
from torch.utils._pytree import tree_leaves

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
    # Whether they sum hundreds of rounded terms, which float32's usual tolerance is too tight for.
    has_long_sums: bool = False
    # The tests of derivatives take one output. This makes one of several.
    as_one: Callable | None = None

    @property
    def name_in_errors(self):
        return self.name.split(".")[0].removeprefix("_trusted_")

    def __post_init__(self):
        object.__setattr__(self, "reference", self._with_one_output(self.reference))

    def _with_one_output(self, function):
        as_one = self.as_one
        return (lambda *args: as_one(*function(*args))) if as_one else function

    def __str__(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    def assert_equal(self, actual, expected):
        if self.has_long_sums and tree_leaves(actual)[0].dtype == torch.float32:
            options = {"rtol": 1e-4, "atol": 1e-4, "check_device": False}
            torch.testing.assert_close(actual, expected, **options)
        else:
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
        is_public = packet in torch_ext.__all__
        return self._with_one_output(getattr(torch_ext, packet) if is_public else self.overload)
