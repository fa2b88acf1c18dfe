"""Dealing seed nodes out to ranks."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from torch_ext.distributed._team import Team, fingerprint


class SeedBatches:
    """This rank's batches of an epoch. No seed comes twice, and every rank has as many batches.

    The batches are as equal as can be, and so may be a little smaller than `batch_size`. One is
    empty only if there are too few seeds for each to have one. Every rank starts an epoch together.

    Args:
        seeds: 1-D, int32 or int64, and all of them, the same on every rank.
        batch_size: of one rank.
        shuffle: in a new order for each epoch, which follows the first rank's random numbers.
        drop_last: whether to leave some seeds out, so that every batch is full.
        generator: for the shuffle, on the CPU.
        group: a process group. By default, all ranks.

    Examples:
        >>> list(SeedBatches(torch.arange(5), 4))
        [tensor([0, 1, 2]), tensor([3, 4])]
    """

    def __init__(
        self,
        seeds: Tensor,
        batch_size: int,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        generator: torch.Generator | None = None,
        group: Any = None,
    ) -> None:
        def describe() -> str:
            if not isinstance(seeds, Tensor) or seeds.dtype not in (torch.int32, torch.int64):
                raise TypeError("seeds must be a tensor of int32 or int64")
            if seeds.dim() != 1 or operator.index(batch_size) < 1:
                raise ValueError(
                    f"seeds must be 1-D and batch_size positive, got shape {list(seeds.shape)} and "
                    f"{batch_size}"
                )
            return f"{fingerprint(seeds)}, {int(batch_size)}, {shuffle=}, {drop_last=}"

        self._team = Team(group)
        self._team.agree("SeedBatches", describe)
        self._seeds, self._shuffles, self._generator = seeds, shuffle, generator
        steps, rest = divmod(len(seeds), per_step := int(batch_size) * self._team.size)
        self._steps = steps + (rest > 0 and not drop_last)
        self._used = steps * per_step if drop_last else len(seeds)

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Tensor]:
        team, seeds = self._team, self._seeds
        if self._shuffles:
            drawn = int(torch.randint(2**62, (), generator=self._generator, device="cpu"))
            shared = torch.Generator().manual_seed(team.from_each(drawn)[0])
            seeds = seeds[torch.randperm(len(seeds), generator=shared, device="cpu")]
        batches = seeds[: self._used].tensor_split(self._steps * team.size) if self._steps else ()
        return iter(batches[team.rank :: team.size])
