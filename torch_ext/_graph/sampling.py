"""The methods of CSR that draw at random. docs/csr.md and docs/sampling.md are the reference."""

from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from torch_ext._graph.pattern import occupied
from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number
from torch_ext._ops.seeds import draw_seed

if TYPE_CHECKING:
    from torch_ext._graph.csr import CSR


class SamplingMethods:
    def sample_neighbors(
        self,
        rows: Tensor,
        k: int,
        *,
        replace: bool = False,
        weights: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Draws up to `k` entries of each given row, without waiting for the GPU.

        Args:
            rows: 1-D, int32 or int64. A row of -1 gives only padding.
            k: how many to draw from each.
            replace: whether an entry may be drawn again.
            weights: `[nnz]` floats, finite and not negative. An entry is drawn in proportion to its
                weight, and never if that is 0.
            generator: on the device of `rows`. Not for compiled code.

        Returns:
            `(cols, ids)`, each `[len(rows), k]` int64. A row has the columns or ids of its draws,
            and then -1.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.sample_neighbors(torch.tensor([0]), 2)
            (tensor([[ 1, -1]]), tensor([[ 1, -1]]))
        """
        csr = self._read_from(rows)
        seed = draw_seed(2, csr.device, generator)
        cols, ids = ops.csr_sample_neighbors.default(
            *csr._pattern[:3], csr.shape[1], rows, plain_number(k), seed, weights, replace=replace
        )
        return cols, ids

    def random_walk(
        self,
        starts: Tensor,
        length: int,
        *,
        p: float = 1,
        q: float = 1,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """node2vec walks from row to column of a square pattern, without waiting for the GPU.

        Args:
            starts: 1-D, int32 or int64, the first node of each walk.
            length: the number of steps.
            p: a step back to the previous node has the weight `1 / p`.
            q: a step to another node, for which the previous has no entry, has the weight `1 / q`.
                All other steps have 1.
            generator: on the device of `starts`. Not for compiled code.

        Returns:
            `[len(starts), length + 1]` int64 nodes. A walk stays at a dead end.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([0, 1, 2]), torch.tensor([1, 2, 0]), (3, 3))
            >>> graph.random_walk(torch.tensor([0]), 4)
            tensor([[0, 1, 2, 0, 1]])
        """
        csr = self._read_from(starts)
        require_square(csr, "CSR.random_walk")
        seed = draw_seed(2, csr.device, generator)
        walks: Tensor = ops.csr_random_walk.default(
            *csr._pattern[:2], starts, plain_number(length), seed, p=float(p), q=float(q)
        )
        return walks

    def sample_negatives(
        self,
        count: int,
        *,
        replace: bool = True,
        exclude_diagonal: bool = False,
        generator: torch.Generator | None = None,
        undirected: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Draws cells that are not stored, uniformly.

        Args:
            count: how many. The result has exactly that many.
            replace: whether a cell may be drawn again.
            exclude_diagonal: whether to avoid `row == col` too.
            generator: on the device of the pattern. Not for compiled code.
            undirected: whether to draw only pairs with `row <= col` that a square pattern stores in
                neither direction.

        Returns:
            `(row, col)`, each `[count]` int64.

        Raises:
            RuntimeError: if there are too few such cells.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([0]), torch.tensor([1]), (2, 2))
            >>> graph.sample_negatives(3, exclude_diagonal=True)
            (tensor([1, 1, 1]), tensor([0, 0, 0]))
        """
        csr, count = cast("CSR", self), plain_number(count)
        rows, cols = csr.shape
        if undirected:
            require_square(csr, "CSR.sample_negatives with undirected=True")
            derived = csr._with_caches()._derived
            csr = type(csr)(csr._pattern.folded()) if derived is None else derived.folded.value
        # In a trace, the kernel makes this check.
        if not torch.compiler.is_compiling() and csr._census is not None:
            absent = (rows * (rows + 1) // 2 if undirected else rows * cols) - csr._census.cells
            absent -= min(rows, cols) - csr._census.on_diagonal if exclude_diagonal else 0
            if absent < (min(count, 1) if replace else count):
                raise RuntimeError(
                    f"torch_ext.CSR.sample_negatives: cannot draw {count} "
                    f"{'' if replace else 'distinct '}negatives from {absent} absent cells"
                )
        pattern, seed = csr._occupied(bool(exclude_diagonal)), draw_seed(2, csr.device, generator)
        row, col = (
            ops._upper_negatives.default(*pattern, count, seed, replace)
            if undirected
            else ops.csr_sample_negatives.default(*pattern, cols, count, seed, replace=replace)
        )
        return row, col

    def sample_negative_cols(
        self,
        rows: Tensor,
        k: int = 1,
        *,
        generator: torch.Generator | None = None,
        col_range: tuple[int, int] | None = None,
    ) -> Tensor:
        """Draws columns that the given rows do not store, uniformly and with replacement.

        Args:
            rows: int32 or int64, of any shape.
            k: how many to draw for each.
            generator: on the device of the pattern. Not for compiled code.
            col_range: `(begin, end)`, to draw only from `range(begin, end)`.

        Returns:
            `[*rows.shape, k]` int64.

        Raises:
            IndexError: if a row has no such column. On a GPU that is a device assert.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.sample_negative_cols(torch.tensor([1]), 3)
            tensor([[1, 1, 1]])
        """
        csr = cast("CSR", self)
        seed = draw_seed(2, csr.device, generator)
        arguments = *csr._occupied(False), csr.shape[1], rows, plain_number(k), seed
        if col_range is None:
            return cast(Tensor, ops.csr_sample_negative_cols.default(*arguments))
        begin, end = col_range
        cols: Tensor = ops._negative_cols_within.default(
            *arguments, plain_number(begin), plain_number(end)
        )
        return cols

    def _occupied(self, with_diagonal: bool) -> tuple[Tensor, Tensor]:
        csr = cast("CSR", self)
        derived = csr._with_caches()._derived
        if derived is None:
            return occupied(csr._pattern, None, with_diagonal)
        return derived.occupied[int(with_diagonal)].value

    def _read_from(self, nodes: Tensor) -> "CSR":
        """Itself, or for nodes on a GPU the view through which that reads pinned memory."""
        csr = cast("CSR", self)
        if not isinstance(nodes, Tensor):
            raise TypeError(f"torch_ext: the nodes must be a tensor, got {type(nodes).__name__}")
        if nodes.is_cuda and csr.device.type == "cpu" and csr._derived is not None:
            return csr._derived.seen_from_gpu.value
        return csr


def require_square(csr: "CSR", caller: str) -> None:
    if csr.shape[0] != csr.shape[1]:
        raise ValueError(f"torch_ext.{caller} needs a square CSR, got shape {csr.shape}")
