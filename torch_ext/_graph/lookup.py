"""The methods of CSR that look cells up. docs/csr.md is the reference."""

from typing import TYPE_CHECKING, Any, cast

from torch import Tensor

from torch_ext._ops.lookup import csr_find, csr_lookup

if TYPE_CHECKING:
    from torch_ext._graph.csr import CSR


class LookupMethods:
    def find(self, rows: Tensor, cols: Tensor) -> Tensor:
        """The id of the entry at each (row, col).

        Args:
            rows: int32 or int64, of any shape. One out of range is an error.
            cols: int32 or int64, which broadcast with `rows`. One out of range is a miss.

        Returns:
            int64 ids in the broadcast shape, and -1 for a miss. Of duplicates, the first listed.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.find(torch.tensor([1]), torch.tensor([0, 1, 2]))
            tensor([ 2, -1,  0])
        """
        csr = cast("CSR", self)
        indptr, indices, order, _ = csr._pattern
        return csr_find(indptr, indices, rows, cols, order, **csr._search_hints)

    def contains(self, rows: Tensor, cols: Tensor) -> Tensor:
        """Whether each (row, col) is stored.

        Args:
            rows: int32 or int64, of any shape. One out of range is an error.
            cols: int32 or int64, which broadcast with `rows`. One out of range is a miss.

        Returns:
            Bools in the broadcast shape.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.contains(torch.tensor([0, 0]), torch.tensor([1, 2]))
            tensor([ True, False])
        """
        csr = cast("CSR", self)
        indptr, indices, _, _ = csr._pattern
        return csr_find(indptr, indices, rows, cols, **csr._search_hints) >= 0

    def lookup(self, values: Tensor, rows: Tensor, cols: Tensor, fill_value: float = 0) -> Tensor:
        """The value at each (row, col).

        Args:
            values: `[nnz, ...]`, of any real dtype or bool. Its gradient has the same bits on every
                run.
            rows: as in `find`.
            cols: as in `find`.
            fill_value: the value of a cell that is not stored.

        Returns:
            `values[find(rows, cols)]`, with `fill_value` for each miss.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.lookup(torch.tensor([7, 8, 9]), torch.tensor([1]), torch.tensor([0, 1, 2]))
            tensor([9, 0, 7])
        """
        csr = cast("CSR", self)
        csr._require_rows("lookup", "values", values, csr.nnz, "entries")
        indptr, indices, order, _ = csr._pattern
        return csr_lookup(
            indptr, indices, values, rows, cols, order, fill_value=fill_value, **csr._search_hints
        )

    @property
    def _search_hints(self) -> dict[str, Any]:
        return {"sorted_indices": True, "hash_index": cast("CSR", self)._hash_index}
