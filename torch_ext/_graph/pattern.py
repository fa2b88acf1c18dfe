"""The arrays inside a CSR: how they are built, rearranged and stored."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext._library import ops
from torch_ext._numbers import plain_number

FORMAT_VERSION = 1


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
        row, col = self.coo()
        return sort(col, row, self.shape[::-1])

    def as_stored(self) -> "Pattern":
        """As if the caller had listed the entries in the order in which they are stored."""
        return Pattern(self.indptr, self.indices, None, self.extent)

    def hash_index(self) -> Tensor:
        # An inference tensor could not be saved for a later backward pass.
        with nullcontext() if torch.compiler.is_compiling() else torch.inference_mode(False):
            table: Tensor = ops.csr_hash_index(self.indptr, self.indices, self.order)
        return table


def _pattern(indptr: Tensor, indices: Tensor, order: Tensor | None, num_cols: int) -> Pattern:
    return Pattern(indptr, indices, order, indptr.new_empty(num_cols, 0))


def rows_and_cols(shape: Sequence[int]) -> tuple[int, int]:
    if not hasattr(shape, "__len__") or len(shape) != 2:
        raise TypeError(f"torch_ext.CSR: shape must be (rows, cols), got {shape!r}")
    return plain_number(shape[0]), plain_number(shape[1])


def sort(row: Tensor, col: Tensor, shape: tuple[int, int]) -> Pattern:
    """Never syncs, so it can be traced, and it sorts even what is sorted."""
    indptr, indices, order = ops.csr_sort(row, col, *shape)
    return _pattern(indptr, indices, order, shape[1])


def checked(
    op: Any, arrays: Sequence[Tensor | None], shape: tuple[int, int]
) -> tuple[Pattern, Census]:
    # Inference tensors could not be saved for a later backward pass.
    with torch.inference_mode(False):
        indptr, indices, order, cells, on_diagonal = op(*arrays, *shape)
        return _pattern(indptr, indices, order, shape[1]), Census(cells, on_diagonal)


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


def to_state(pattern: Pattern, hashed: bool) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "shape": pattern.shape,
        "indptr": pattern.indptr,
        "indices": pattern.indices,
        "order": pattern.order,
        "hashed": hashed,
    }


def from_state(state: Any) -> tuple[Pattern, Census | None, bool]:
    version = state.get("version") if isinstance(state, dict) else None
    if version != FORMAT_VERSION:
        raise RuntimeError(
            f"torch_ext.CSR: this release reads format version {FORMAT_VERSION}, and the saved "
            f"pattern has version {version!r}. If that is later, upgrade torch_ext"
        )
    kinds: dict[str, Any] = {"shape": tuple, "hashed": bool}
    kinds |= {"indptr": Tensor, "indices": Tensor, "order": Tensor | None}
    for name, kind in kinds.items():
        if name not in state or not isinstance(state[name], kind):
            raise RuntimeError(f"torch_ext.CSR: the saved pattern is damaged: no valid {name}")
    arrays = [state["indptr"], state["indices"], state["order"]]
    shape = rows_and_cols(state["shape"])
    if arrays[0].is_meta:
        return _pattern(arrays[0], arrays[1], arrays[2], shape[1]), None, state["hashed"]
    with torch.inference_mode(False):
        arrays = [x.clone() if x is not None and x.is_inference() else x for x in arrays]
    return *checked(ops._csr_from_saved, arrays, shape), state["hashed"]
