"""Which rank owns each node."""

import torch
from torch import Tensor

from torch_ext.distributed._team import Team, fingerprint


def check_ids(name: str, ids: Tensor, limit: int, things: str) -> None:
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int32, torch.int64):
        kind = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
        raise TypeError(f"{name} must be a tensor of int32 or int64, got {kind}")
    ids = ids.flatten()
    if len(ids) > 0 and (int(ids.min()) < 0 or int(ids.max()) >= limit):
        first = int(((ids < 0) | (ids.long() >= limit)).nonzero()[0])
        raise IndexError(f"{name}[{first}] is {int(ids[first])}, out of range for {limit} {things}")


def describe_owner(team: Team, owner: Tensor | None) -> str:
    if owner is None:
        return "owner=None"
    check_ids("owner", owner, team.size, "ranks")
    if owner.dim() != 1:
        raise ValueError(f"owner must be 1-D, got shape {list(owner.shape)}")
    return f"owner={fingerprint(owner)}"


class Ranges:
    """Each rank owns consecutive nodes, so none keeps anything for the nodes of the others."""

    def __init__(self, team: Team, ends: list[int], device: torch.device) -> None:
        self._ends, self._first = torch.tensor(ends, device=device), [0, *ends][team.rank]
        self.nodes = torch.arange(self._first, ends[team.rank], device=device)

    @classmethod
    def of_equal_work(cls, team: Team, row: Tensor, nodes: int) -> "Ranges":
        """A node and an entry are each a unit. The ranks bisect for all the ends together."""
        ascending = row.sort().values
        work = nodes + int(team.reduced(len(row)))
        goals = torch.tensor(
            [work * (rank + 1) // team.size for rank in range(team.size)], device="cpu"
        )
        ends = torch.zeros_like(goals)
        for bit in reversed(range(nodes.bit_length())):
            tried = (ends + 2**bit).clamp(max=nodes)
            before = tried + team.reduced(torch.searchsorted(ascending, tried.to(row.device)))
            ends = torch.where(before <= goals, tried, ends)
        return cls(team, ends.tolist(), row.device)

    def ranks_of(self, ids: Tensor) -> Tensor:
        return torch.bucketize(ids, self._ends, right=True)

    def places_of(self, own_ids: Tensor) -> Tensor:
        return own_ids - self._first


class Owners:
    """As the caller chose."""

    def __init__(self, team: Team, owner: Tensor, device: torch.device) -> None:
        self._owner = owner.to(device, torch.int32, copy=True)
        self.nodes = (self._owner == team.rank).nonzero()[:, 0].contiguous()

    def ranks_of(self, ids: Tensor) -> Tensor:
        return self._owner[ids]

    def places_of(self, own_ids: Tensor) -> Tensor:
        return torch.searchsorted(self.nodes, own_ids)


Partition = Ranges | Owners
