"""A sparse pattern that is checked, sorted and transposed once, and then used many times."""

import re
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.types import Device
from torch.utils import _pytree

from torch_ext import _pattern
from torch_ext._lazy import Lazy
from torch_ext._library import ops
from torch_ext._lookup import csr_find, csr_lookup
from torch_ext._numbers import plain_number
from torch_ext._pattern import Census, Pattern
from torch_ext._segment import Reduce, segment_softmax


class MessageGraph(NamedTuple):
    """A graph as the layers in torch_ext.pyg want it: sorted, and perhaps with self loops."""

    # Listed as it is stored, so that per-message tensors need no permuting.
    csr: "CSR"
    # For each message, the edge whose weight it takes, or None if that is its position. One past
    # the edges means a new self loop.
    edge: Tensor | None
    # The messages that a self loop replaces, if there may be any. They stay, to be masked, since
    # dropping them would make a size depend on data.
    is_replaced: Tensor | None = None

    @staticmethod
    def with_self_loops(
        row: Tensor, col: Tensor, shape: tuple[int, int], may_have_loops: bool = True
    ) -> "MessageGraph":
        """One self loop a node. As in PyG, it takes the weight of the last that the node had."""
        count = row.shape[0]
        node = torch.arange(min(shape), device=row.device)
        looped = _pattern.sort(torch.cat([row, node]), torch.cat([col, node]), shape)
        csr, order = CSR(looped.as_stored()), looped.order
        assert order is not None
        if not may_have_loops:
            return MessageGraph(csr, order.clamp(max=count))
        # The new loop was listed last, so it is stored right after any that it replaces.
        is_replaced = torch.cat([row == col, torch.zeros_like(node, dtype=torch.bool)])[order]
        inherited = torch.where(is_replaced.roll(1), order.roll(1), count)
        return MessageGraph(csr, torch.where(order < count, order, inherited), is_replaced)


class _Derived(NamedTuple):
    transpose: "Lazy[CSR]"
    as_stored: "Lazy[CSR]"
    with_self_loops: Lazy[MessageGraph]
    # What the samplers avoid, as (indptr, indices): without the diagonal, and with it.
    occupied: tuple[Lazy[tuple[Tensor, Tensor]], ...]


class CSR:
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
        self._derived: _Derived | None = None

    @classmethod
    def from_coo(cls, row: Tensor, col: Tensor, shape: Sequence[int]) -> "CSR":
        """From the cells (row[i], col[i]), int32 or int64, in any order."""
        shape = _pattern.rows_and_cols(shape)
        if torch.compiler.is_compiling():
            return cls(_pattern.sort(row, col, shape))
        return cls(*_pattern.checked(ops._csr_from_coo, (row, col), shape))._with_caches()

    @classmethod
    def from_csr(cls, indptr: Tensor, indices: Tensor, shape: Sequence[int]) -> "CSR":
        """From `rows + 1` offsets into `indices`, whose columns may be in any order."""
        shape = _pattern.rows_and_cols(shape)
        return cls(*_pattern.checked(ops._csr_from_csr, (indptr, indices), shape))._with_caches()

    @classmethod
    def from_torch(cls, t: Tensor) -> "CSR":
        """From a sparse COO, CSR or CSC matrix. The entries are in the order of its values."""
        layouts = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
        if not isinstance(t, Tensor) or t.layout not in layouts:
            found = t.layout if isinstance(t, Tensor) else type(t).__name__
            raise TypeError(f"torch_ext.CSR.from_torch: t must be COO, CSR or CSC, got {found}")
        if t.dim() - t.dense_dim() != 2:
            raise RuntimeError(
                "torch_ext.CSR.from_torch: t must have 2 sparse dimensions and no batch, got "
                f"shape {list(t.shape)} with {t.dense_dim()} dense"
            )
        shape = _pattern.rows_and_cols(t.shape[:2])
        if t.layout == torch.sparse_coo:
            return cls._from_format("from_torch", "coo", t._indices()[0], t._indices()[1], shape)
        if t.layout == torch.sparse_csr:
            return cls._from_format("from_torch", "csr", t.crow_indices(), t.col_indices(), shape)
        return cls._from_format("from_torch", "csc", t.ccol_indices(), t.row_indices(), shape)

    @classmethod
    def from_scipy(cls, m: Any) -> "CSR":
        """From a SciPy sparse matrix or array. The entries are in the order of `m.tocoo().data`."""
        if not hasattr(m, "tocoo"):
            raise TypeError(
                f"torch_ext.CSR.from_scipy: m must be a sparse matrix, got {type(m).__name__}"
            )
        shape = _pattern.rows_and_cols(m.shape)

        def tensor(array: Any) -> Tensor:
            return torch.from_numpy(array.astype("int32" if array.dtype == "int32" else "int64"))

        # SciPy's own conversion trusts the offsets.
        if m.format in ("csr", "csc"):
            indptr, indices = tensor(m.indptr), tensor(m.indices[: m.nnz])
            return cls._from_format("from_scipy", m.format, indptr, indices, shape)
        coo = m.tocoo()
        return cls._from_format("from_scipy", "coo", tensor(coo.row), tensor(coo.col), shape)

    @classmethod
    def _from_format(
        cls, method: str, format: str, first: Tensor, second: Tensor, shape: tuple[int, int]
    ) -> "CSR":
        """From the two index arrays of a COO, CSR or CSC matrix, with errors that name `method`."""
        try:
            if format == "csc":
                return cls.from_csr(first, second, shape[::-1]).T
            return (cls.from_coo if format == "coo" else cls.from_csr)(first, second, shape)
        except (IndexError, RuntimeError) as error:
            origin, _, reason = str(error).partition(": ")
            if not origin.startswith("torch_ext.CSR."):
                raise
            if format == "csc":
                # It was checked as its transpose.
                swapped = {"rows": "columns", "columns": "rows"}
                reason = re.sub(r"\b(rows|columns)\b", lambda word: swapped[word[0]], reason)
            raise type(error)(f"torch_ext.CSR.{method}: {reason}") from None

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
        with torch.inference_mode(False):
            pattern, hash_index = _pytree.tree_map_only(
                Tensor,
                lambda tensor: tensor.to(device, non_blocking=non_blocking),
                (self._pattern, self._hash_index),
            )
        return CSR(pattern, self._census, hash_index)._with_caches()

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
        csr = self._as_stored() if self._hash_index is None else self._as_stored().with_hash_index()
        return csr, order.to(torch.long, copy=True)

    def with_hash_index(self) -> "CSR":
        """The same pattern with 24 more bytes an entry, for lookups in constant time."""
        if self._hash_index is not None:
            return self
        if torch.compiler.is_compiling():
            return CSR(self._pattern, None, self._pattern.hash_index())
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

    def spmm(self, x: Tensor, values: Tensor | None = None, reduce: Reduce = "sum") -> Tensor:
        """`out[r] = reduce(values[e] * x[c])` over the entries e = (r, c). An empty row gives 0.

        `x` is `[cols, F]`, or `[cols, H, F]` with `values` of `[nnz, H]`.
        """
        self._require_rows("spmm", "x", x, self.shape[1], "columns")
        out: Tensor = ops.csr_spmm.default(
            *self._pattern[:3], x, values, reduce, *self._transpose_for(x)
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

    def _transpose_for(self, by_col: Tensor) -> tuple[Tensor | None, ...]:
        """Only the gradient of a tensor with a row for each column needs it."""
        return self.T._pattern[:3] if by_col.requires_grad and torch.is_grad_enabled() else ()

    @staticmethod
    def _require_rows(method: str, name: str, tensor: Tensor, count: int, things: str) -> None:
        if tensor.dim() == 0 or tensor.shape[0] != count:
            raise RuntimeError(
                f"torch_ext.CSR.{method}: {name} must have a row for each of the {count} {things}, "
                f"got shape {list(tensor.shape)}"
            )

    def sample_negatives(
        self,
        count: int,
        *,
        replace: bool = True,
        exclude_diagonal: bool = False,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """(row, col) of exactly `count` absent cells, drawn uniformly, as int64."""
        count = plain_number(count)
        # In a trace, the kernel makes this check.
        if not torch.compiler.is_compiling() and self._census is not None:
            absent = self.shape[0] * self.shape[1] - self._census.cells
            absent -= min(self.shape) - self._census.on_diagonal if exclude_diagonal else 0
            if absent < (min(count, 1) if replace else count):
                raise RuntimeError(
                    f"torch_ext.CSR.sample_negatives: cannot draw {count} "
                    f"{'' if replace else 'distinct '}negatives from {absent} absent cells"
                )
        row, col = ops.csr_sample_negatives.default(
            *self._occupied(bool(exclude_diagonal)),
            self.shape[1],
            count,
            self._seed(generator),
            replace=replace,
        )
        return row, col

    def sample_negative_cols(
        self, rows: Tensor, k: int = 1, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """`[*rows.shape, k]` absent columns of the given rows, each drawn uniformly, as int64."""
        cols: Tensor = ops.csr_sample_negative_cols.default(
            *self._occupied(False), self.shape[1], rows, plain_number(k), self._seed(generator)
        )
        return cols

    def _seed(self, generator: torch.Generator | None) -> Tensor:
        # Tracing fails on generator=None.
        options: dict[str, Any] = {} if generator is None else {"generator": generator}
        return torch.randint(2**62, (2,), device=self.device, **options)

    def _occupied(self, with_diagonal: bool) -> tuple[Tensor, Tensor]:
        derived = self._with_caches()._derived
        if derived is None:
            return _pattern.occupied(self._pattern, None, with_diagonal)
        return derived.occupied[int(with_diagonal)].value

    def _as_stored(self) -> "CSR":
        if self._pattern.order is None:
            return self
        derived = self._with_caches()._derived
        return CSR(self._pattern.as_stored()) if derived is None else derived.as_stored.value

    def _message_graph(self, self_loops: bool) -> MessageGraph:
        if not self_loops:
            return MessageGraph(self._as_stored(), self._pattern.order)
        derived = self._with_caches()._derived
        if derived is None:
            return MessageGraph.with_self_loops(*self.coo(), self.shape)
        return derived.with_self_loops.value

    def _with_caches(self) -> "CSR":
        """A CSR that is made inside a trace has none: what it needs becomes part of the graph."""
        if self._derived is None and not torch.compiler.is_compiling():
            self._add_caches(self._pattern.transposed)
        return self

    def _add_caches(self, transposed: Callable[[], Pattern], known: "CSR | None" = None) -> None:
        # Nothing here may hold `self`: a cycle would keep device memory until Python collects it.
        pattern, census, itself = self._pattern, self._census, weakref.ref(self)

        def transpose() -> CSR:
            csr = CSR(transposed(), census)
            csr._add_caches(lambda: pattern, known=itself())
            return csr

        def as_stored() -> CSR:
            csr = CSR(pattern.as_stored(), census)
            csr._add_caches(csr._pattern.transposed)
            return csr

        def with_self_loops() -> MessageGraph:
            may_have_loops = census is None or census.on_diagonal > 0
            graph = MessageGraph.with_self_loops(*pattern.coo(), pattern.shape, may_have_loops)
            graph.csr._add_caches(graph.csr._pattern.transposed)
            return graph

        occupied, device = partial(_pattern.occupied, pattern, census), self.device
        self._derived = _Derived(
            Lazy(transpose, device, known),
            Lazy(as_stored, device),
            Lazy(with_self_loops, device),
            tuple(Lazy(partial(occupied, diagonal), device) for diagonal in (False, True)),
        )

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

    def __getstate__(self) -> dict[str, Any]:
        return _pattern.to_state(self._pattern, self._hash_index is not None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        pattern, census, hashed = _pattern.from_state(state)
        CSR.__init__(self, pattern, census, pattern.hash_index() if hashed else None)
        self._with_caches()


def _unflatten(children: Iterable[Any], _: None) -> CSR:
    (tensors,) = children
    pattern = Pattern(*(tensors.get(name) for name in Pattern._fields))
    return CSR(pattern, None, tensors.get("hash_index"))


torch.serialization.add_safe_globals([CSR])
# So that torch.export takes a CSR as an input.
_pytree.register_pytree_node(
    CSR,
    lambda csr: ([csr._tensors], None),
    _unflatten,
    serialized_type_name="torch_ext.CSR",
    flatten_with_keys_fn=lambda csr: ([(_pytree.GetAttrKey("_tensors"), csr._tensors)], None),
)
