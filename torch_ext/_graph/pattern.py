"""The arrays inside a CSR, and how they are rearranged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number


class Census(NamedTuple):
    """How many different cells are stored."""

    cells: int
    on_diagonal: int


class Pattern(NamedTuple):
    """Entries sorted by row, then by column, then by the order in which the caller listed them."""

    indptr: Tensor
    indices: Tensor
    # Where the caller listed each entry. None if that is where it is.
    order: Tensor | None
    # Has no elements, and a row for each column. As a size, that number can vary in a trace.
    extent: Tensor

    @staticmethod
    def of(arrays: Sequence[Any], num_cols: int) -> "Pattern":
        """From (indptr, indices, order)."""
        return Pattern(arrays[0], arrays[1], arrays[2], arrays[0].new_empty(num_cols, 0))

    @property
    def shape(self) -> tuple[int, int]:
        return self.indptr.shape[0] - 1, self.extent.shape[0]

    def coo(self) -> tuple[Tensor, Tensor]:
        row = ops.ptr_to_index(self.indptr.long(), self.indices.shape[0])
        col = self.indices.to(torch.long, copy=True)
        if self.order is None:
            return row, col
        order = self.order.long()
        return torch.empty_like(row).scatter_(0, order, row), col.scatter(0, order, col)

    def transposed(self) -> "Pattern":
        rows, cols = self.shape
        return Pattern.of(ops._csr_transpose(self.indptr, self.indices, self.order, cols), rows)

    def with_self_loops(self) -> "Pattern":
        """The loops are listed after the entries, and the old ones are in no row.

        Its rows are in the order of listing, not of columns, so it is only for message passing.
        """
        arrays = ops._group_edges(torch.stack(self.coo()), 0, *self.shape, True, True, False)
        return Pattern.of(arrays, self.shape[1])

    def folded(self) -> "Pattern":
        """Of a square one: with each entry below the diagonal mirrored to above it."""
        return Pattern.of(ops.csr_sort(*self.ends_in_order(), *self.shape), self.shape[1])

    def ends_in_order(self) -> tuple[Tensor, Tensor]:
        """The lesser and the greater of each entry's row and column."""
        row, col = self.as_stored().coo()
        return torch.minimum(row, col), torch.maximum(row, col)

    def as_stored(self) -> "Pattern":
        """As if the caller had listed the entries in the order in which they are stored."""
        return Pattern(self.indptr, self.indices, None, self.extent)

    def hash_index(self) -> Tensor:
        table: Tensor = ops.csr_hash_index(self.indptr, self.indices, self.order)
        return table


def rows_and_cols(shape: Sequence[int]) -> tuple[int, int]:
    if not hasattr(shape, "__len__") or len(shape) != 2:
        raise TypeError(f"torch_ext.CSR: shape must be (rows, cols), got {shape!r}")
    return plain_number(shape[0]), plain_number(shape[1])


def last_self_loops(row: Tensor, col: Tensor, nodes: int) -> Tensor:
    """For each node, where the last of its self loops is listed, or -1."""
    position = torch.where(row == col, torch.arange(row.shape[0], device=row.device), -1)
    # An edge that is no loop changes nothing, wherever it goes.
    node = row.long().clamp(0, nodes)
    return position.new_full((nodes + 1,), -1).scatter_reduce(0, node, position, "amax")[:-1]


def self_loop_counts(pattern: Pattern, census: Census | None) -> Tensor:
    counts = pattern.indptr.new_zeros(pattern.shape[0])
    if census is not None and census.on_diagonal == 0:
        return counts
    row = ops.ptr_to_index(pattern.indptr, pattern.indices.shape[0])
    return counts.index_add(0, row, (row == pattern.indices).to(counts.dtype))


def occupied(pattern: Pattern, census: Census | None, with_diagonal: bool) -> tuple[Tensor, Tensor]:
    """(indptr, indices) of the distinct cells that a sampler avoids."""
    indptr, indices, _, _ = pattern
    is_complete = (
        census is not None
        and census.cells == indices.shape[0]
        and (not with_diagonal or census.on_diagonal == min(pattern.shape))
    )
    if is_complete:
        # Objects of their own, or a trace would come to rely on their being the pattern's.
        return indptr.detach(), indices.detach()
    indptr, indices = ops.csr_distinct(indptr, indices, pattern.shape[1], with_diagonal)
    return indptr, indices
