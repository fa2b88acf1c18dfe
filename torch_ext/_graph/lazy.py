"""Tensors that are built on first use and then kept, whatever that use is."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from torch_ext import _compat

Value = TypeVar("Value")


class Lazy(Generic[Value]):
    """`value` is what `build` returns, or `known` for as long as something else keeps that alive.

    torch.compile traces a Python property, which would put the build into the graph and run it on
    every call. A property whose getter is a builtin it reads from the live object, as it does any
    input. So the getter is `next`, and the build stays outside every graph.
    """

    def __init__(
        self, build: Callable[[], Value], device: torch.device, known: Value | None = None
    ) -> None:
        self._build = build
        self._device = device
        self._known = None if known is None else weakref.ref(known)
        self._built: Value | None = None
        self._written: torch.cuda.Event | None = None
        # One for each process: a fork would inherit a lock that is held, but not its holder.
        self._locks: dict[int, threading.Lock] = {}
        # A compiled function calls the getter before its graph, and must not compile it too.
        _compat.never_compile(Lazy.__next__)

    def __next__(self) -> Value:
        if self._known is not None and (known := self._known()) is not None:
            return known
        if self._built is not None and self._written is None:
            return self._built
        with self._locks.setdefault(os.getpid(), threading.Lock()), _compat.plain_tensors():
            if self._device.type == "cuda":
                with torch.cuda.device(self._device):
                    return self._on_current_stream()
            if self._built is None:
                self._built = self._build()
            return self._built

    def _on_current_stream(self) -> Value:
        if torch.cuda.is_current_stream_capturing():
            # What is built now holds nothing until the graph is replayed, so it cannot be kept.
            return self._build() if self._built is None else self._built
        if self._built is None:
            built = self._build()
            self._written = torch.cuda.current_stream().record_event()
            self._built = built
        elif self._written is not None:
            torch.cuda.current_stream().wait_event(self._written)
            if self._written.query():
                self._written = None
        return self._built

    value: Value = property(next)  # type: ignore[assignment]
