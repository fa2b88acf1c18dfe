"""One layer's share of a sample. docs/sampling.md is the reference."""

from typing import TYPE_CHECKING, NoReturn

import torch
from torch import Tensor

from torch_ext._library import ops

if TYPE_CHECKING:
    from torch_ext._graph.csr import CSR


class Block:
    """Sampled edges from some sources to some targets, padded to shapes that never change.

    A `NeighborSampler` makes it, and a layer takes it in place of `edge_index`.

    Attributes:
        targets: the whole graph's node for each row of the layer's output, and then zeros.
        sources: the same for its input. They begin with the targets, and are None if the layer
            reads the features of all nodes.

    Examples:
        >>> graph = CSR.from_coo(torch.tensor([0, 1, 2]), torch.tensor([1, 2, 0]), (3, 3))
        >>> (block,) = NeighborSampler(graph, [2], relabel_inputs=True)(torch.tensor([1]))
        >>> block.targets, block.sources, block.edge_ids
        (tensor([1]), tensor([1, 2, 0]), tensor([ 1, -1]))
    """

    def __init__(
        self,
        graph: "CSR",
        entries: tuple[Tensor, Tensor, Tensor],
        targets: Tensor,
        totals: Tensor | None,
        sources: Tensor | None,
    ) -> None:
        """Private: a NeighborSampler makes blocks."""
        self._graph = graph
        # The unused slots come last, in no row, with the index 0 and the position -1.
        self._indptr, self._indices, self._positions = entries
        self.targets = targets
        # Its first number is that of the real targets. None if all are real.
        self._totals = totals
        self.sources = sources

    @property
    def shape(self) -> tuple[int, int]:
        """(targets, sources): the rows of a layer's output and of its input, with padding."""
        sources = self._graph.shape[1] if self.sources is None else self.sources.shape[0]
        return self.targets.shape[0], sources

    @property
    def nnz(self) -> int:
        """The number of slots for edges, with padding."""
        return self._indices.shape[0]

    @property
    def target_mask(self) -> Tensor:
        """Which of the targets are real."""
        count = self.targets.shape[0]
        real = count if self._totals is None else self._totals[0]
        return torch.arange(count, device=self.targets.device) < real

    @property
    def edge_ids(self) -> Tensor:
        """For each slot, which of the graph's entries it holds, or -1."""
        order, positions = self._graph._pattern.order, self._positions
        if order is None:
            return positions.clone()
        return torch.where(positions < 0, -1, order[positions].long())

    def edge_index(self) -> Tensor:
        """The real edges in PyG's form. It waits for the GPU.

        Returns:
            `[2, edges]`, with each edge's row in the layer's input above its row in the output.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([0, 1, 2]), torch.tensor([1, 2, 0]), (3, 3))
            >>> (block,) = NeighborSampler(graph, [2], relabel_inputs=True)(torch.tensor([1]))
            >>> block.edge_index().tolist()
            [[1], [0]]
        """
        return self._padded_edges()[:, : int(self._indptr[-1])]

    def _padded_edges(self) -> Tensor:
        """An unused slot is a self loop of row 0."""
        return torch.stack([self._indices, self._rows()])

    def _rows(self) -> Tensor:
        rows: Tensor = ops.ptr_to_index.default(self._indptr, self.nnz)
        return rows

    def _source_nodes(self) -> Tensor:
        """For each slot, the source's number in the whole graph."""
        return self._indices if self.sources is None else self.sources[self._indices]

    def _with_a_source_per_slot(self) -> "Block":
        """Of a block without sources: one whose sources are its targets and then its slots."""
        rows, count = self._rows(), self.targets.shape[0]
        is_own_row = (self._indices == self.targets[rows]) | (self._positions < 0)
        slots = torch.arange(count, count + self.nnz, device=rows.device)
        entries = self._indptr, torch.where(is_own_row, rows, slots), self._positions
        sources = torch.cat([self.targets, self._indices])
        return Block(self._graph, entries, self.targets, self._totals, sources)

    def __getitem__(self, _: object) -> NoReturn:
        raise TypeError(
            "a Block is not an edge_index, and only some of torch_ext's layers take one. Give "
            "others block.edge_index(), or sample with pyg.NeighborLoader"
        )

    def __repr__(self) -> str:
        return f"Block(shape={self.shape}, nnz={self.nnz}, device='{self.targets.device}')"
