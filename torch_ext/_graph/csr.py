"""A sparse pattern that is checked, sorted and transposed once, and then used many times."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import torch
from torch import Tensor
from torch.types import Device

from torch_ext import _compat
from torch_ext._graph import formats, saving
from torch_ext._graph.attention import AttentionMethods
from torch_ext._graph.derived import Derived, give_derived
from torch_ext._graph.formats import Listing
from torch_ext._graph.pattern import Census, Pattern
from torch_ext._graph.sampling import SamplingMethods
from torch_ext._library import ops
from torch_ext._ops.lookup import csr_find, csr_lookup
from torch_ext._ops.segment import Reduce, segment_softmax

_NO_TENSOR = (
    "a torch_ext.CSR is not a tensor. Only torch_ext's layers take one as their graph; to anything "
    "else, such as PyG's Explainer, pass edge_index, which is torch.stack(csr.coo()[::-1])"
)


class CSR(AttentionMethods, SamplingMethods):
    """The stored cells of a sparse matrix, without values. It never changes.

    Every per-entry tensor that goes in or comes out, and every id, is in the order in which the
    caller listed the entries. Duplicates are separate entries. docs/csr.md is the reference.
    """

    # Saved files hold this name.
    __module__ = "torch_ext"

    def __init__(
        self, pattern: Pattern, census: Census | None = None, hash_index: Tensor | None = None
    ) -> None:
        """Private: use one of the `from_` methods."""
        if not isinstance(pattern, Pattern):
            raise TypeError("make a CSR with CSR.from_coo, from_csr, from_torch or from_scipy")
        self._pattern = pattern
        self._census = census
        self._hash_index = hash_index
        self._derived: Derived | None = None

    @classmethod
    def from_coo(cls, row: Tensor, col: Tensor, shape: Sequence[int]) -> "CSR":
        """From the cells (row[i], col[i]), int32 or int64, in any order."""
        return cls._from(Listing("coo", row, col, shape), "CSR.from_coo")

    @classmethod
    def from_csr(cls, indptr: Tensor, indices: Tensor, shape: Sequence[int]) -> "CSR":
        """From `rows + 1` offsets into `indices`, whose columns may be in any order."""
        return cls._from(Listing("csr", indptr, indices, shape), "CSR.from_csr")

    @classmethod
    def from_torch(cls, t: Tensor) -> "CSR":
        """From a sparse COO, CSR or CSC matrix. The entries are in the order of its values."""
        return cls._from(formats.of_torch(t), "CSR.from_torch")

    @classmethod
    def from_scipy(cls, m: Any) -> "CSR":
        """From a SciPy sparse matrix or array. The entries are in the order of `m.tocoo().data`."""
        return cls._from(formats.of_scipy(m), "CSR.from_scipy")

    @classmethod
    def _from(cls, listing: Listing, caller: str) -> "CSR":
        csr = cls(*listing.pattern(caller))._with_caches()
        return csr.T if listing.format == "csc" else csr

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def nnz(self) -> int:
        """The number of entries, counting duplicates."""
        return self._pattern.indices.shape[0]

    @property
    def device(self) -> torch.device:
        return self._pattern.indptr.device

    @property
    def T(self) -> "CSR":
        """The transpose, with the same entries in the same order. Built once, on first use."""
        derived = self._with_caches()._derived
        return CSR(self._pattern.transposed()) if derived is None else derived.transpose.value

    def to(self, device: Device, non_blocking: bool = False) -> "CSR":
        """The same pattern on a device; itself, if it is there."""
        device = torch.device(self.device if device is None else device)
        if self._pattern.extent.to(device).device == self.device:
            return self
        return self._moved(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def cuda(self, device: Device = None, non_blocking: bool = False) -> "CSR":
        return self.to(self._pattern.extent.cuda(device).device, non_blocking)

    def cpu(self) -> "CSR":
        return self.to("cpu")

    def pin_memory(self) -> "CSR":
        """The same pattern in pinned host memory, which a GPU samples without copying it."""
        return self if self._pattern.indptr.is_pinned() else self._moved(Tensor.pin_memory)

    def _moved(self, move: Callable[[Tensor], Tensor]) -> "CSR":
        with torch.inference_mode(False):
            arrays = self._pattern, self._hash_index
            pattern, hash_index = _compat.pytree.tree_map_only(Tensor, move, arrays)
        return CSR(pattern, self._census, hash_index)._with_caches()

    def to_torch(
        self, values: Tensor | None = None, layout: torch.layout = torch.sparse_csr
    ) -> Tensor:
        """A sparse tensor of these values, or of ones. Duplicates add up."""
        values = torch.ones(self.nnz, device=self.device) if values is None else values
        self._require_rows("to_torch", "values", values, self.nnz, "entries")
        return formats.to_torch(self._pattern, values, layout)

    def to_scipy(self, values: Tensor | None = None) -> Any:
        """A SciPy `csr_array` of these values, or of ones. Duplicates add up."""
        values = torch.ones(self.nnz) if values is None else values
        self._require_rows("to_scipy", "values", values, self.nnz, "entries")
        return formats.to_scipy(self._pattern, values)

    def degree(self) -> Tensor:
        """The number of entries in each row, as int64. For the columns, use `csr.T.degree()`."""
        return self._pattern.indptr.diff().long()

    def select_rows(self, rows: Tensor) -> tuple["CSR", Tensor]:
        """(csr, ids): the pattern of just these rows, and each of its entries' id in this one."""
        csr = self._read_from(rows)
        indptr, indices, ids = ops._select_rows.default(*csr._pattern[:3], csr.shape[1], rows)
        return CSR(Pattern.of((indptr, indices, None), csr.shape[1]))._with_caches(), ids

    def coo(self) -> tuple[Tensor, Tensor]:
        """(row, col) of each entry, as int64."""
        return self._pattern.coo()

    def sorted(self) -> tuple["CSR", Tensor]:
        """(csr, order): the entries listed as they are stored, which is the fastest form.

        `values[order]` are the values for the new pattern.
        """
        order = self._pattern.order
        if order is None:
            return self, torch.arange(self.nnz, device=self.device)
        csr, derived = self._as_stored(), self._derived
        if self._hash_index is not None:
            csr = csr.with_hash_index() if derived is None else derived.hashed_as_stored.value
        return csr, order.to(torch.long, copy=True)

    def with_hash_index(self) -> "CSR":
        """The same pattern with 24 more bytes an entry, for lookups in constant time."""
        if self._hash_index is not None:
            return self
        if _compat.is_traced(*self._pattern):
            return CSR(self._pattern, None, self._pattern.hash_index())
        with _compat.plain_tensors():
            csr = CSR(self._pattern, self._census, self._pattern.hash_index())
        csr._derived = self._with_caches()._derived
        return csr

    def find(self, rows: Tensor, cols: Tensor) -> Tensor:
        """The id of the first listed entry at each (row, col), or -1. The two broadcast."""
        indptr, indices, order, _ = self._pattern
        return csr_find(indptr, indices, rows, cols, order, **self._search_hints)

    def contains(self, rows: Tensor, cols: Tensor) -> Tensor:
        """Whether each (row, col) is stored."""
        indptr, indices, _, _ = self._pattern
        return csr_find(indptr, indices, rows, cols, **self._search_hints) >= 0

    def lookup(self, values: Tensor, rows: Tensor, cols: Tensor, fill_value: float = 0) -> Tensor:
        """`values[find(rows, cols)]`, with `fill_value` where that is -1. Differentiable."""
        self._require_rows("lookup", "values", values, self.nnz, "entries")
        indptr, indices, order, _ = self._pattern
        return csr_lookup(
            indptr, indices, values, rows, cols, order, fill_value=fill_value, **self._search_hints
        )

    @property
    def _search_hints(self) -> dict[str, Any]:
        return {"sorted_indices": True, "hash_index": self._hash_index}

    def spmm(
        self,
        x: Tensor,
        values: Tensor | None = None,
        reduce: Reduce = "sum",
        *,
        combine: Literal["mul", "add"] = "mul",
        activation: Literal["relu"] | None = None,
    ) -> Tensor:
        """`out[r] = reduce(values[e] * x[c])` over the entries e = (r, c). An empty row gives 0.

        `x` is `[cols, F]`, or `[cols, H, F]` with `values` of `[nnz, H]`. `values` may also have a
        whole row of features for each entry. `combine="add"` adds them in place of multiplying,
        and `activation` is applied to each entry's term.
        """
        self._require_rows("spmm", "x", x, self.shape[1], "columns")
        own, transpose = self._pattern[:3], self._transpose_for(x)
        is_plain = combine == "mul" and activation is None and (values is None or values.dim() == 1)
        out: Tensor = (
            ops.csr_spmm.default(*own, x, values, reduce, *transpose)
            if is_plain
            else ops._spmm.default(*own, *transpose, x, values, reduce, combine, activation)
        )
        return out

    def sddmm(self, a: Tensor, b: Tensor, op: Literal["dot", "add"] = "dot") -> Tensor:
        """For each entry (r, c), `a[r] . b[c]` over the last dimension, or `a[r] + b[c]`."""
        self._require_rows("sddmm", "b", b, self.shape[1], "columns")
        out: Tensor = ops.csr_sddmm.default(*self._pattern[:3], a, b, op, *self._transpose_for(b))
        return out

    def softmax(self, scores: Tensor) -> Tensor:
        """The softmax over each row's entries, for each trailing position."""
        self._require_rows("softmax", "scores", scores, self.nnz, "entries")
        return segment_softmax(scores, self._pattern.indptr, edge_ids=self._pattern.order)

    def _transpose_for(self, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:
        """Only the gradients of these need it."""
        is_needed = torch.is_grad_enabled() and any(
            isinstance(tensor, Tensor) and tensor.requires_grad for tensor in tensors
        )
        return self.T._pattern[:3] if is_needed else (None, None, None)

    @staticmethod
    def _require_rows(method: str, name: str, tensor: Tensor, count: int, things: str) -> None:
        if tensor.dim() == 0 or tensor.shape[0] != count:
            raise RuntimeError(
                f"torch_ext.CSR.{method}: {name} must have a row for each of the {count} {things}, "
                f"got shape {list(tensor.shape)}"
            )

    def _as_stored(self) -> "CSR":
        if self._pattern.order is None:
            return self
        derived = self._with_caches()._derived
        return CSR(self._pattern.as_stored()) if derived is None else derived.as_stored.value

    def _with_caches(self) -> "CSR":
        """A CSR that is made inside a trace has none: what it needs becomes part of the graph."""
        if self._derived is None and not _compat.is_traced(*self._pattern):
            give_derived(self)
        return self

    @property
    def _tensors(self) -> dict[str, Tensor]:
        """An exported program holds these names, and refuses a CSR that has others."""
        named = {**self._pattern._asdict(), "hash_index": self._hash_index}
        return {name: tensor for name, tensor in named.items() if tensor is not None}

    def __repr__(self) -> str:
        facts = [f"shape={self.shape}", f"nnz={self.nnz}", f"device='{self.device}'"]
        if self._census is not None and self._census.cells < self.nnz:
            facts.append(f"duplicates={self.nnz - self._census.cells}")
        facts.append(f"sorted={self._pattern.order is None}")
        return f"CSR({', '.join(facts)}{'' if self._hash_index is None else ', hash_index=True'})"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            hint = f": {_NO_TENSOR}" if not name.startswith("_") and hasattr(Tensor, name) else ""
            raise AttributeError(f"'CSR' object has no attribute {name!r}{hint}")

        def __getitem__(self, _: Any) -> NoReturn:
            raise TypeError(_NO_TENSOR)

        # Or Python would iterate through __getitem__.
        __iter__ = None

    def __getstate__(self) -> dict[str, Any]:
        return saving.to_state(self._pattern, self._hash_index is not None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        pattern, census, hashed = saving.from_state(state)
        CSR.__init__(self, pattern, census, pattern.hash_index() if hashed else None)
        self._with_caches()


saving.register(CSR)
