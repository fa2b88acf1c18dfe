"""From the forms in which callers have a matrix to a Pattern."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torch_ext import _compat
from torch_ext._graph.pattern import Census, Pattern, rows_and_cols
from torch_ext._library import ops

_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


class Listing(NamedTuple):
    """The two index arrays of a matrix. "edges" is "coo" with the targets as its rows."""

    format: Literal["coo", "edges", "csr", "csc"]
    first: Tensor
    second: Tensor
    shape: Sequence[int]

    def pattern(self, caller: str) -> tuple[Pattern, Census | None]:
        """For "csc", that of the transpose."""
        rows, cols = rows_and_cols(self.shape)
        shape = (cols, rows) if self.format == "csc" else (rows, cols)
        if _compat.is_traced(self.first, self.second) or getattr(self.first, "is_meta", False):
            return self._without_waiting(caller, shape), None
        return self.counted(caller, shape)

    def counted(self, caller: str, shape: tuple[int, int]) -> tuple[Pattern, Census]:
        """Of real tensors, even while something else is being traced. It waits for the device."""
        with _compat.plain_tensors():
            *arrays, cells, on_diagonal = ops._csr_from(caller, *self[:3], *shape)
            return Pattern.of(arrays, shape[1]), Census(cells, on_diagonal)

    def _without_waiting(self, caller: str, shape: tuple[int, int]) -> Pattern:
        """It sorts even what is sorted, and the kernels report bad ids."""
        if self.format == "edges":
            return Pattern.of(ops._csr_of_edges(self.first, self.second, *shape, False), shape[1])
        row = self.first
        if self.format != "coo":
            indptr, count = self.first, self.second.numel()
            if indptr.numel() != shape[0] + 1:
                raise RuntimeError(
                    f"torch_ext.{caller}: indptr must have {shape[0] + 1} offsets, "
                    f"got {indptr.numel()}"
                )
            position = torch.arange(count, device=indptr.device)
            is_in_a_row = (position >= indptr[0]) & (position < indptr[-1])
            row = torch.where(is_in_a_row, ops.ptr_to_index(indptr, count), -1)
        return Pattern.of(ops.csr_sort(row, self.second, *shape), shape[1])


def of_torch(t: Tensor) -> Listing:
    if not isinstance(t, Tensor) or t.layout not in _LAYOUTS:
        found = t.layout if isinstance(t, Tensor) else type(t).__name__
        raise TypeError(f"torch_ext.CSR.from_torch: t must be COO, CSR or CSC, got {found}")
    if t.dim() - t.dense_dim() != 2:
        raise RuntimeError(
            "torch_ext.CSR.from_torch: t must have 2 sparse dimensions and no batch, got "
            f"shape {list(t.shape)} with {t.dense_dim()} dense"
        )
    if t.layout == torch.sparse_coo:
        cells = _compat.uncoalesced_indices(t)
        return Listing("coo", cells[0], cells[1], t.shape[:2])
    if t.layout == torch.sparse_csr:
        return Listing("csr", t.crow_indices(), t.col_indices(), t.shape[:2])
    return Listing("csc", t.ccol_indices(), t.row_indices(), t.shape[:2])


def of_scipy(m: Any) -> Listing:
    if not hasattr(m, "tocoo"):
        raise TypeError(
            f"torch_ext.CSR.from_scipy: m must be a sparse matrix, got {type(m).__name__}"
        )

    def tensor(array: Any) -> Tensor:
        return torch.from_numpy(array.astype("int32" if array.dtype == "int32" else "int64"))

    # SciPy's own conversion trusts the offsets.
    if m.format in ("csr", "csc"):
        return Listing(m.format, tensor(m.indptr), tensor(m.indices[: m.nnz]), m.shape)
    shape, coo = rows_and_cols(m.shape), m.tocoo()
    return Listing("coo", tensor(coo.row), tensor(coo.col), shape)


def to_torch(pattern: Pattern, values: Tensor, layout: torch.layout) -> Tensor:
    if layout not in _LAYOUTS:
        raise TypeError(f"torch_ext.CSR.to_torch: layout must be COO, CSR or CSC, got {layout}")
    shape = (*pattern.shape, *values.shape[1:])
    coo = torch.sparse_coo_tensor(torch.stack(pattern.coo()), values, shape, check_invariants=False)
    return coo.coalesce().to_sparse(layout=layout)


def to_scipy(pattern: Pattern, values: Tensor) -> Any:
    from scipy import sparse

    row, col = (ids.numpy(force=True) for ids in pattern.coo())
    return sparse.csr_array((values.numpy(force=True), (row, col)), shape=pattern.shape)
