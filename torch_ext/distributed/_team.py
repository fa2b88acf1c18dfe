"""The ranks of a process group, and how they fail together."""

import hashlib
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, distributed

_KINDS_OF_ERROR = (IndexError, TypeError, ValueError, RuntimeError)
_serial_numbers = itertools.count()


def form_of(tensor: Tensor) -> str:
    """All that ranks must agree on about a tensor, which leaves out its number of rows."""
    shape = ", ".join(["*", *map(str, tensor.shape[1:])])
    gradient = " with a gradient" if tensor.requires_grad and torch.is_grad_enabled() else ""
    return f"[{shape}] of {tensor.dtype} on {tensor.device.type}{gradient}"


def fingerprint(ids: Tensor) -> str:
    """To tell whether ranks have the same list of integers."""
    factors = torch.arange(1, ids.numel() + 1, device=ids.device) * 0x2545F4914F6CDD1D
    total = int(((factors ^ (factors >> 29) | 1) * ids.flatten()).sum())
    return f"{ids.numel()} ids with the checksum {total % 2**64:x}"


class Team:
    """Its small messages go through host memory if the group can, and then wait for no GPU."""

    def __init__(self, group: Any) -> None:
        if not distributed.is_initialized():
            raise RuntimeError(
                "torch_ext.distributed: call torch.distributed.init_process_group first, in a "
                "program that torchrun starts"
            )
        self.group = group
        self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)
        if self.rank < 0:
            raise ValueError("torch_ext.distributed: this rank is not in the group")
        backends = distributed.get_backend_config(group).split(",")
        self._device_types = [backend.partition(":")[0] for backend in backends]
        self._device = "cpu" if "cpu" in self._device_types else "cuda"

    def require_sendable(self, name: str, tensor: Tensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
        if tensor.device.type not in self._device_types:
            raise ValueError(
                f"{name} is on {tensor.device}, and the process group has a backend only for "
                f"{' and '.join(self._device_types)}"
            )

    def reduced(self, numbers: Any, op: Any = distributed.ReduceOp.SUM) -> Tensor:
        """Integers, summed over the ranks, on the CPU."""
        copy = torch.asarray(numbers, dtype=torch.long, device=self._device, copy=True)
        distributed.all_reduce(copy, op, self.group)
        return copy.cpu()

    def from_each(self, number: int) -> list[int]:
        return self.reduced([number * (rank == self.rank) for rank in range(self.size)]).tolist()

    def serial_number(self) -> int:
        """For a new sharded object, so that ranks can tell whether they are using the same one."""
        return self.from_each(next(_serial_numbers))[0]

    def swapped(self, numbers: list[int]) -> list[int]:
        """Given a number for each rank, the one that each has for this."""
        sent = torch.tensor(numbers, device=self._device)
        distributed.all_to_all_single(received := torch.empty_like(sent), sent, group=self.group)
        return received.tolist()

    def agree(self, caller: str, describe: Callable[[], str]) -> None:
        """Raises on every rank if `describe` raises on one, or their descriptions differ."""
        error, digest = None, -1
        try:
            facts = f"{caller}({describe()})"
            digest = int.from_bytes(hashlib.sha256(facts.encode()).digest()[:7], "big")
        # Whatever it is, the other ranks are about to wait for this one.
        except Exception as raised:
            error, facts = raised, str(raised)
        extremes = [digest, -digest]
        if self.size > 1:
            extremes = self.reduced(extremes, distributed.ReduceOp.MAX).tolist()
        if error is not None or extremes != [digest, -digest]:
            self._fail_together(caller, error, facts)

    def _fail_together(self, caller: str, error: Exception | None, facts: str) -> NoReturn:
        kinds = (kind for kind in _KINDS_OF_ERROR if isinstance(error, kind))
        reports: list[Any] = [None] * self.size
        distributed.all_gather_object(
            reports, (error and next(kinds, RuntimeError), facts), self.group
        )
        for rank, (kind, text) in enumerate(reports):
            if kind is not None:
                raise kind(f"torch_ext.{caller}: on rank {rank}: {text}") from error
        first = reports[0][1]
        rank, text = next((rank, text) for rank, (_, text) in enumerate(reports) if text != first)
        raise ValueError(
            f"torch_ext.{caller}: the ranks disagree. "
            f"Rank 0 has {first}, and rank {rank} has {text}"
        )

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            "what is sharded belongs to its process group, and cannot be copied or saved. Save the "
            "tensors that it was made from"
        )
