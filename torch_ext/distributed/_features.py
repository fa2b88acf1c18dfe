"""A table whose rows are spread over ranks."""

import itertools
from typing import Any

import torch
from torch import Tensor

from torch_ext._compat import outside_compiled_code
from torch_ext._library import ops
from torch_ext.distributed._partition import Owners, Partition, Ranges, check_ids, describe_owner
from torch_ext.distributed._route import Route, inverse
from torch_ext.distributed._team import Team, form_of


class ShardedFeatures:
    """`features[ids]` gives any rows of the whole table. Every rank of the group asks together.

    A row that is asked for several times travels once. If `rows` requires grad, it gets the sum of
    the gradients of all ranks.

    Args:
        rows: those that this rank owns, in the order of their ids. They are not copied.
        owner: the rank of each id, the same on every rank. By default, rank 0 has the first rows,
            rank 1 the next, and so on.
        group: a process group. By default, all ranks.

    Examples:
        >>> ShardedFeatures(torch.zeros(100, 16)).shape  # of all ranks' rows together
        torch.Size([100, 16])
    """

    def __init__(self, rows: Tensor, *, owner: Tensor | None = None, group: Any = None) -> None:
        self._team = team = Team(group)

        def describe() -> str:
            team.require_sendable("rows", rows)
            if rows.dim() == 0 or rows.layout != torch.strided:
                raise ValueError(f"rows must be dense and not 0-d, got shape {list(rows.shape)}")
            facts = f"rows={form_of(rows)}, {describe_owner(team, owner)}"
            if owner is not None and len(rows) != (owned := int((owner == team.rank).sum())):
                raise ValueError(f"owner gives it {owned} rows, and it has {len(rows)}")
            return facts

        team.agree("ShardedFeatures", describe)
        ends = list(itertools.accumulate(team.from_each(len(rows))))
        self._partition: Partition = (
            Ranges(team, ends, rows.device) if owner is None else Owners(team, owner, rows.device)
        )
        self._rows, self._number = rows, team.serial_number()
        self.shape = torch.Size([ends[-1], *rows.shape[1:]])
        self.dtype, self.device = rows.dtype, rows.device

    @outside_compiled_code
    def __getitem__(self, ids: Tensor) -> Tensor:
        """Fetches rows from their owners. It waits for the GPU.

        Args:
            ids: int32 or int64, of any shape. Each rank passes its own, which may be none.

        Returns:
            Those rows of the whole table, on the device of `rows`.

        Raises:
            IndexError: on every rank, if one has an id out of range.

        Examples:
            >>> ShardedFeatures(torch.tensor([[1, 2], [3, 4]]))[torch.tensor([1, 1, 0])].tolist()
            [[3, 4], [3, 4], [1, 2]]
        """

        def describe() -> str:
            check_ids("ids", ids, len(self), "rows")
            return f"table {self._number}, {form_of(self._rows)}"

        self._team.agree("ShardedFeatures[ids]", describe)
        wanted, places = ids.to(self.device, torch.long).flatten().unique(return_inverse=True)
        requests, order = Route.to(self._team, self._partition.ranks_of(wanted))
        asked = self._partition.places_of(requests(wanted[order]))
        replies = requests.reversed()(_rows_of(self._rows, asked))
        return _rows_of(replies, inverse(order)[places]).view((*ids.shape, *self.shape[1:]))

    def __len__(self) -> int:
        return self.shape[0]

    # Or Python would iterate through __getitem__.
    __iter__ = None

    def __repr__(self) -> str:
        return f"ShardedFeatures(shape={tuple(self.shape)}, device='{self.device}')"


def _rows_of(table: Tensor, ids: Tensor) -> Tensor:
    """Unlike index_select's, our gather's gradient adds up repeated ids in a fixed order."""
    rows: Tensor = (
        ops._gather.default(table, ids, 0) if table.requires_grad else table.index_select(0, ids)
    )
    return rows
