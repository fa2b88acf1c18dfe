"""A sparse pattern that is checked, sorted and transposed once, and then used many times."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor
from torch.types import Device

from torch_ext import _compat
from torch_ext._graph import formats, saving
from torch_ext._graph.aggregation import AggregationMethods
from torch_ext._graph.attention import AttentionMethods
from torch_ext._graph.derived import Derived, give_derived
from torch_ext._graph.formats import Listing
from torch_ext._graph.lookup import LookupMethods
from torch_ext._graph.pattern import Census, Pattern
from torch_ext._graph.sampling import SamplingMethods
from torch_ext._library import ops

_NO_TENSOR = (
    "a torch_ext.CSR is not a tensor. Only torch_ext's layers take one as their graph; to anything "
    "else, such as PyG's Explainer, pass edge_index, which is torch.stack(csr.coo()[::-1])"
)


class CSR(LookupMethods, AggregationMethods, AttentionMethods, SamplingMethods):
    """The stored cells of a sparse matrix, without values. It never changes.

    Make one with `from_coo`, `from_csr`, `from_torch` or `from_scipy`. Every per-entry tensor that
    goes in or comes out, and every id, is in the order in which the caller listed the entries.
    Duplicates are separate entries.

    Examples:
        >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
        >>> graph
        CSR(shape=(2, 3), nnz=3, device='cpu', sorted=False)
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
        """From the cells (row[i], col[i]), in any order. It waits for the GPU.

        Args:
            row: `[nnz]`, int32 or int64.
            col: `[nnz]`, int32 or int64.
            shape: `(rows, cols)`.

        Returns:
            A pattern on their device, whose entry i is that cell. The ids are copied.

        Raises:
            IndexError: if an id is out of range, on a GPU too.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.shape, graph.nnz
            ((2, 3), 3)
        """
        return cls._from(Listing("coo", row, col, shape), "CSR.from_coo")

    @classmethod
    def from_csr(cls, indptr: Tensor, indices: Tensor, shape: Sequence[int]) -> "CSR":
        """From offsets and columns. It waits for the GPU.

        Args:
            indptr: `[rows + 1]` offsets into `indices`, int32 or int64.
            indices: `[nnz]` columns, int32 or int64, in any order within a row.
            shape: `(rows, cols)`.

        Returns:
            A pattern on their device, whose entries are in the order of `indices`.

        Raises:
            IndexError: if an offset or a column is out of range, on a GPU too.

        Examples:
            >>> CSR.from_csr(torch.tensor([0, 1, 3]), torch.tensor([1, 2, 0]), (2, 3)).coo()
            (tensor([0, 1, 1]), tensor([1, 2, 0]))
        """
        return cls._from(Listing("csr", indptr, indices, shape), "CSR.from_csr")

    @classmethod
    def from_torch(cls, t: Tensor) -> "CSR":
        """From a sparse tensor.

        Args:
            t: COO, CSR or CSC, with two sparse dimensions and no batch.

        Returns:
            Its pattern, with the entries in the order of its values, coalesced or not.

        Examples:
            >>> CSR.from_torch(torch.tensor([[0, 5], [7, 0]]).to_sparse()).coo()
            (tensor([0, 1]), tensor([1, 0]))
        """
        return cls._from(formats.of_torch(t), "CSR.from_torch")

    @classmethod
    def from_scipy(cls, m: Any) -> "CSR":
        """From a SciPy sparse matrix or array.

        Args:
            m: in any format. Its stored zeros are entries too.

        Returns:
            Its pattern on the CPU, with the entries in the order of `m.tocoo().data`.

        Examples:
            >>> from scipy import sparse
            >>> CSR.from_scipy(sparse.csr_array([[0, 5], [7, 0]])).coo()
            (tensor([0, 1]), tensor([1, 0]))
        """
        return cls._from(formats.of_scipy(m), "CSR.from_scipy")

    @classmethod
    def _from(cls, listing: Listing, caller: str) -> "CSR":
        csr = cls(*listing.pattern(caller))._with_caches()
        return csr.T if listing.format == "csc" else csr

    @property
    def shape(self) -> tuple[int, int]:
        """`(rows, cols)`."""
        return self._pattern.shape

    @property
    def nnz(self) -> int:
        """The number of entries, counting duplicates."""
        return self._pattern.indices.shape[0]

    @property
    def device(self) -> torch.device:
        """Where the pattern is, and so where its methods run."""
        return self._pattern.indptr.device

    @property
    def T(self) -> "CSR":
        """The transpose, with the same entries in the same order. Built once, on first use."""
        derived = self._with_caches()._derived
        return CSR(self._pattern.transposed()) if derived is None else derived.transpose.value

    def to(self, device: Device, non_blocking: bool = False) -> "CSR":
        """Moves the pattern, which `Module.to` does not do for an attribute.

        Args:
            device: where to. None leaves it where it is.
            non_blocking: as in `Tensor.to`.

        Returns:
            A copy on that device, or this pattern if it is there already.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.to("cpu") is graph
            True
        """
        device = torch.device(self.device if device is None else device)
        if self._pattern.extent.to(device).device == self.device:
            return self
        return self._moved(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def cuda(self, device: Device = None, non_blocking: bool = False) -> "CSR":
        """`to` for a GPU.

        Args:
            device: which GPU. By default, one that is on the CPU goes to the current one.
            non_blocking: as in `Tensor.to`.

        Returns:
            A copy on that GPU, or this pattern if it is there already.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph = graph.cuda() if torch.cuda.is_available() else graph
            >>> graph.degree().tolist()
            [1, 2]
        """
        return self.to(self._pattern.extent.cuda(device).device, non_blocking)

    def cpu(self) -> "CSR":
        """`to("cpu")`.

        Returns:
            A copy on the CPU, or this pattern if it is there already.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.cpu().device
            device(type='cpu')
        """
        return self.to("cpu")

    def pin_memory(self) -> "CSR":
        """Puts the pattern in pinned host memory, which a GPU samples without copying it.

        Returns:
            A pinned copy, or this pattern if it is pinned. Its device is still the CPU.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph = graph.pin_memory() if torch.cuda.is_available() else graph
            >>> graph.device
            device(type='cpu')
        """
        return self if self._pattern.indptr.is_pinned() else self._moved(Tensor.pin_memory)

    def _moved(self, move: Callable[[Tensor], Tensor]) -> "CSR":
        with torch.inference_mode(False):
            arrays = self._pattern, self._hash_index
            pattern, hash_index = _compat.pytree.tree_map_only(Tensor, move, arrays)
        return CSR(pattern, self._census, hash_index)._with_caches()

    def to_torch(
        self, values: Tensor | None = None, layout: torch.layout = torch.sparse_csr
    ) -> Tensor:
        """A sparse tensor with this pattern.

        Args:
            values: `[nnz, ...]`. By default ones.
            layout: `torch.sparse_coo`, `torch.sparse_csr` or `torch.sparse_csc`.

        Returns:
            A coalesced tensor. Duplicates add up, so its values have an order of their own.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.to_torch(torch.tensor([7, 8, 9]), torch.sparse_coo).to_dense()
            tensor([[0, 8, 0],
                    [9, 0, 7]])
        """
        values = torch.ones(self.nnz, device=self.device) if values is None else values
        self._require_rows("to_torch", "values", values, self.nnz, "entries")
        return formats.to_torch(self._pattern, values, layout)

    def to_scipy(self, values: Tensor | None = None) -> Any:
        """A SciPy matrix with this pattern.

        Args:
            values: `[nnz]`, on any device. By default ones.

        Returns:
            A `csr_array`, in which duplicates add up.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.to_scipy(torch.tensor([7, 8, 9])).toarray()
            array([[0, 8, 0],
                   [9, 0, 7]])
        """
        values = torch.ones(self.nnz) if values is None else values
        self._require_rows("to_scipy", "values", values, self.nnz, "entries")
        return formats.to_scipy(self._pattern, values)

    def degree(self) -> Tensor:
        """The number of entries in each row. For the columns, use `graph.T.degree()`.

        Returns:
            `[rows]` int64. Duplicates each count.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.degree()
            tensor([1, 2])
        """
        return self._pattern.indptr.diff().long()

    def select_rows(self, rows: Tensor) -> tuple["CSR", Tensor]:
        """The pattern of just some rows. It waits for the GPU.

        Args:
            rows: 1-D, int32 or int64. They may repeat.

        Returns:
            `(csr, ids)`. Row i of `csr` is row `rows[i]` of this pattern, and `ids` has each of its
            entries' id in this one.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> part, ids = graph.select_rows(torch.tensor([1]))
            >>> part.coo(), ids
            ((tensor([0, 0]), tensor([0, 2])), tensor([2, 0]))
        """
        csr = self._read_from(rows)
        indptr, indices, ids = ops._select_rows.default(*csr._pattern[:3], csr.shape[1], rows)
        return CSR(Pattern.of((indptr, indices, None), csr.shape[1]))._with_caches(), ids

    def coo(self) -> tuple[Tensor, Tensor]:
        """The entries' cells, in the order in which they were listed.

        Returns:
            `(row, col)`, each `[nnz]` int64.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.coo()
            (tensor([1, 0, 1]), tensor([2, 1, 0]))
        """
        return self._pattern.coo()

    def sorted(self) -> tuple["CSR", Tensor]:
        """Lists the entries as they are stored, by row and then column, which is the fastest form.

        Returns:
            `(csr, order)`. `values[order]` are the values for the new pattern.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> in_order, order = graph.sorted()
            >>> in_order.coo(), order
            ((tensor([0, 1, 1]), tensor([1, 0, 2])), tensor([1, 2, 0]))
        """
        order = self._pattern.order
        if order is None:
            return self, torch.arange(self.nnz, device=self.device)
        csr, derived = self._as_stored(), self._derived
        if self._hash_index is not None:
            csr = csr.with_hash_index() if derived is None else derived.hashed_as_stored.value
        return csr, order.to(torch.long, copy=True)

    def with_hash_index(self) -> "CSR":
        """Adds an index that answers nearly every lookup from one memory access.

        Returns:
            The same pattern with 24 more bytes an entry, or this one if it has the index. Its `T`
            needs an index of its own.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.with_hash_index().find(torch.tensor([1, 0]), torch.tensor([0, 0]))
            tensor([ 2, -1])
        """
        if self._hash_index is not None:
            return self
        if _compat.is_traced(*self._pattern):
            return CSR(self._pattern, None, self._pattern.hash_index())
        with _compat.plain_tensors():
            csr = CSR(self._pattern, self._census, self._pattern.hash_index())
        csr._derived = self._with_caches()._derived
        return csr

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
