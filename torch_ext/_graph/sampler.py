"""Sampling a block for each layer of a model. docs/sampling.md is the reference."""

import operator
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from torch_ext._graph.block import Block
from torch_ext._graph.csr import CSR
from torch_ext._graph.host import numbered, seen_from
from torch_ext._graph.lazy import Lazy
from torch_ext._graph.sampling import require_square
from torch_ext._library import ops
from torch_ext._ops.seeds import draw_seed


def check_weights(caller: str, weights: Tensor, entries: int) -> None:
    """Waits for the device, where a kernel's own check could only stop the process."""
    if weights.shape != (entries,):
        raise ValueError(
            f"torch_ext.{caller}: there must be a weight for each of the {entries} edges, got "
            f"shape {list(weights.shape)}"
        )
    bad = (~(weights.isfinite() & (weights >= 0))).nonzero()
    if len(bad) > 0:
        raise ValueError(
            f"torch_ext.{caller}: weights must be finite and not negative, but weight "
            f"{int(bad[0])} is {weights[bad[0]].item()}"
        )


def _weights_seen_from_gpu(weights: Tensor) -> Tensor:
    return seen_from(numbered("cuda"), weights)


class NeighborSampler:
    """Samples a `Block` for each layer of a model, without waiting for the GPU.

    Args:
        graph: square, with the targets as its rows. It may be in pinned memory.
        fanouts: the seeds draw `fanouts[0]` neighbours each, then they and those draw `fanouts[1]`,
            and so on. Each is 0 or more.
        replace: whether a neighbour may be drawn again.
        weights: `[nnz]`, finite and not negative, to which an edge's chance is in proportion.
        relabel_inputs: whether the first layer reads only the features of `blocks[0].sources`, and
            not those of all nodes.

    Examples:
        >>> graph = CSR.from_coo(torch.tensor([0, 1, 2]), torch.tensor([1, 2, 0]), (3, 3))
        >>> blocks = NeighborSampler(graph, [1, 1], relabel_inputs=True)(torch.tensor([0]))
        >>> blocks[0].sources  # the last is padding
        tensor([0, 1, 2, 0])
    """

    def __init__(
        self,
        graph: CSR,
        fanouts: Sequence[int],
        *,
        replace: bool = False,
        weights: Tensor | None = None,
        relabel_inputs: bool = False,
    ) -> None:
        if not isinstance(graph, CSR):
            raise TypeError(
                f"torch_ext.NeighborSampler: the graph must be a CSR, got {type(graph).__name__}. "
                "torch_ext.pyg.to_csr makes one from an edge_index"
            )
        require_square(graph, "NeighborSampler")
        self.graph = graph
        self.fanouts = [operator.index(k) for k in fanouts]
        if not self.fanouts or min(self.fanouts) < 0:
            raise ValueError(
                f"torch_ext.NeighborSampler: fanouts must be one or more numbers from 0 up, got "
                f"{self.fanouts}. For all neighbours, use CSR.select_rows or pyg.NeighborLoader"
            )
        self.replace, self.relabel_inputs = bool(replace), bool(relabel_inputs)
        self._weights = self._host_weights = None
        if weights is not None:
            check_weights("NeighborSampler", weights, graph.nnz)
            self._weights = weights.detach() if weights.is_floating_point() else weights.double()
            if weights.is_cpu:
                view = partial(_weights_seen_from_gpu, self._weights)
                self._host_weights = Lazy(view, torch.device("cpu"))

    def __call__(self, seeds: Tensor, *, generator: torch.Generator | None = None) -> list[Block]:
        """Draws a fresh sample around the seeds.

        Args:
            seeds: 1-D, int32 or int64, the nodes that the last layer gives a row for.
            generator: on the device of `seeds`. Not for compiled code.

        Returns:
            A block for each layer, the first layer's first. Their shapes depend on the number of
            seeds, and not on what was drawn.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([0, 1, 2]), torch.tensor([1, 2, 0]), (3, 3))
            >>> [block.shape for block in NeighborSampler(graph, [1, 1])(torch.tensor([0]))]
            [(2, 3), (1, 2)]
        """
        graph, weights = self.graph._read_from(seeds), self._weights
        if seeds.is_cuda and self._host_weights is not None:
            weights = self._host_weights.value
        seed = draw_seed(2, graph.device, generator)
        arrays = ops._sample_blocks.default(
            *graph._pattern[:3],
            weights,
            seeds,
            self.fanouts,
            seed,
            self.replace,
            self.relabel_inputs,
        )
        blocks, targets, totals = [], seeds.long(), None
        for first in range(0, len(arrays), 5):
            indptr, indices, positions, *relabelled = arrays[first : first + 5]
            sources = relabelled[0] if relabelled else None
            blocks.append(Block(graph, (indptr, indices, positions), targets, totals, sources))
            if relabelled:
                targets, totals = relabelled
        return blocks[::-1]

    def __repr__(self) -> str:
        return f"NeighborSampler({self.graph}, fanouts={self.fanouts})"
