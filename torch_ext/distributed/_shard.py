"""One rank's rows of a square matrix, and how a pass over them gets the other ranks' columns.

The rows whose columns are all on this rank are the inner part, which is computed while the halo is
on its way. The others are the outer part. The halo has each column of theirs once, this rank's
included. As no row is split, every reduction and softmax is that of a plain CSR.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext._compat import outside_compiled_code
from torch_ext._graph.attention import Scoring
from torch_ext._graph.csr import CSR
from torch_ext._ops.seeds import draw_seed
from torch_ext._ops.segment import Reduce
from torch_ext.distributed._partition import Partition
from torch_ext.distributed._route import Route, inverse
from torch_ext.distributed._team import Team


class Part(NamedTuple):
    csr: CSR
    # Where its entries are in a per-entry tensor.
    ids: Tensor | slice

    @classmethod
    def of(cls, row: Tensor, col: Tensor, ids: Tensor, shape: tuple[int, int]) -> "Part":
        csr, order = CSR.from_coo(row, col, shape).sorted()
        return cls(csr, ids[order])

    def of_entries(self, tensor: Any) -> Any:
        if tensor is None:
            return None
        return tensor[self.ids] if isinstance(self.ids, slice) else tensor.index_select(0, self.ids)

    def with_self_loops(self, rows: Tensor, cols: Tensor, ids: Tensor) -> "Part":
        """Those rows get a loop in those columns, in place of any that they had."""
        assert isinstance(self.ids, Tensor)
        row, col = self.csr.coo()
        stays = col != col.new_full(self.csr.shape[:1], -1).index_copy_(0, rows, cols)[row]
        old_and_new = zip((row, col, self.ids), (rows, cols, ids), strict=True)
        row, col, ids = (torch.cat([old[stays], new]) for old, new in old_and_new)
        return Part.of(row, col, ids, self.csr.shape)


class Halo(NamedTuple):
    nodes: Tensor
    route: Route
    # Has one entry for each row to send. Its transpose adds their gradients up in a fixed order.
    to_send: CSR

    def start(self, own: Tensor) -> Callable[[], Tensor]:
        matrix = own.reshape(len(own), math.prod(own.shape[1:]))
        return self.route.start(self.to_send.spmm(matrix).view(self.to_send.nnz, *own.shape[1:]))


class Travelling(NamedTuple):
    """Rows to send in place of a pass's column operands, which `expand` makes from them."""

    rows: Tensor
    expand: Callable[[Tensor], Sequence[Tensor]]


@dataclass(frozen=True)
class Shard:
    nodes: Tensor
    # Its rows and columns are all the rank's nodes, and the outer rows are empty.
    inner: Part
    # Its rows are those in `outer_rows`, and its columns the halo.
    outer: Part
    outer_rows: Tensor
    outer_rows_in_halo: Tensor
    halo: Halo
    _normalised: dict[torch.dtype, Tensor] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, team: Team, partition: Partition, row: Tensor, col: Tensor) -> "Shard":
        """From the entries of this rank's rows, by global ids."""
        nodes, row = partition.nodes, partition.places_of(row)
        is_outer = torch.zeros_like(nodes, dtype=torch.bool)
        is_outer[row[partition.ranks_of(col) != team.rank]] = True
        outer_rows = is_outer.nonzero()[:, 0]
        inside, outside = ((is_outer[row] == flag).nonzero()[:, 0] for flag in (False, True))

        # With the outer rows' own nodes, for their self loops.
        needed, places = torch.cat([nodes[outer_rows], col[outside]]).unique(return_inverse=True)
        requests, order = Route.to(team, partition.ranks_of(needed))
        own_places, places = inverse(order)[places].split([len(outer_rows), len(outside)])
        asked = partition.places_of(requests(needed[order]))
        one_each = torch.arange(len(asked) + 1, device=asked.device)
        to_send = CSR.from_csr(one_each, asked, (len(asked), len(nodes)))

        inner_cols = partition.places_of(col[inside])
        among_outer = torch.searchsorted(outer_rows, row[outside])
        return cls(
            nodes,
            Part.of(row[inside], inner_cols, inside, (len(nodes), len(nodes))),
            Part.of(among_outer, places, outside, (len(outer_rows), len(needed))),
            outer_rows,
            own_places.clone(),
            Halo(needed[order], requests.reversed(), to_send),
        )

    @property
    def nnz(self) -> int:
        return self.inner.csr.nnz + self.outer.csr.nnz

    @cached_property
    def with_self_loops(self) -> "Shard":
        """In per-entry tensors they come after the entries. The old loops are in no row."""
        with torch.inference_mode(False):
            places = torch.arange(len(self.nodes), device=self.nodes.device)
            rows = places[~torch.isin(places, self.outer_rows)]
            outer = places[: len(self.outer_rows)], self.outer_rows_in_halo
            return replace(
                self,
                inner=self.inner.with_self_loops(rows, rows, self.nnz + rows),
                outer=self.outer.with_self_loops(*outer, self.nnz + self.outer_rows),
            )

    def as_stored(self) -> "Shard":
        """For per-entry tensors in the order of its own results: inner, and then outer."""
        inner, outer = slice(self.inner.csr.nnz), slice(self.inner.csr.nnz, None)
        return replace(self, inner=Part(self.inner.csr, inner), outer=Part(self.outer.csr, outer))

    def as_listed(self, stored: Tensor) -> Tensor:
        """Puts per-entry results in the order of per-entry operands."""
        inner, outer = self.inner.ids, self.outer.ids
        assert isinstance(inner, Tensor)
        assert isinstance(outer, Tensor)
        return stored.index_select(0, inverse(torch.cat([inner, outer])))

    def coo(self) -> tuple[Tensor, Tensor]:
        """By global ids, as stored."""
        (row, col), (outer_row, outer_col) = self.inner.csr.coo(), self.outer.csr.coo()
        rows = self.nodes[torch.cat([row, self.outer_rows[outer_row]])]
        return rows, torch.cat([self.nodes[col], self.halo.nodes[outer_col]])

    def _on_both_parts(
        self,
        work: Callable[..., Any],
        by_row: Sequence[Tensor],
        by_col: Sequence[Tensor],
        by_entry: Sequence[Tensor | None],
        travelling: Travelling | None = None,
    ) -> tuple[Any, Any]:
        """work(csr, *by_row, *by_col, *by_entry). All ranks take all steps, even for nothing."""
        arrivals = [self.halo.start(x) for x in (by_col if travelling is None else travelling[:1])]
        inner = work(self.inner.csr, *by_row, *by_col, *map(self.inner.of_entries, by_entry))
        by_row = [x.index_select(0, self.outer_rows) for x in by_row]
        by_entry = list(map(self.outer.of_entries, by_entry))
        by_col = [arrive() for arrive in arrivals]
        by_col = by_col if travelling is None else travelling.expand(*by_col)
        return inner, work(self.outer.csr, *by_row, *by_col, *by_entry)

    @outside_compiled_code
    def spmm(self, x: Tensor, values: Tensor | None, reduce: Reduce, **options: Any) -> Tensor:
        def work(csr: CSR, x: Tensor, values: Tensor | None) -> Tensor:
            return csr.spmm(x, values, reduce, **options)

        inner, outer = self._on_both_parts(work, [], [x], [values])
        # The gradient of an extreme needs the result as it was.
        add = Tensor.index_add_ if reduce in ("sum", "mean") else Tensor.index_add
        return add(inner, 0, self.outer_rows, outer)

    def inverse_roots(self, degree: Tensor) -> Tensor:
        """For each entry as stored, 1 / sqrt(its row's degree * its column's), or 0."""
        scale = [degree.masked_fill(degree == 0, torch.inf).rsqrt()[:, None]]
        return torch.cat(self._on_both_parts(CSR.sddmm, scale, scale, []))

    def unit_weights_normalised(self, dtype: torch.dtype) -> Tensor:
        if dtype not in self._normalised:
            with torch.inference_mode(False):
                self._normalised[dtype] = self.inverse_roots(self.degree().to(dtype))
        return self._normalised[dtype]

    def row_sums(self, values: Tensor) -> Tensor:
        """It sends nothing."""
        inner, outer = (
            part.csr.spmm(values.new_ones(part.csr.shape[1], 1), part.of_entries(values))
            for part in (self.inner, self.outer)
        )
        return inner.index_add(0, self.outer_rows, outer)[:, 0]

    def degree(self) -> Tensor:
        return self.inner.csr.degree().index_add(0, self.outer_rows, self.outer.csr.degree())

    @outside_compiled_code
    def attend(
        self,
        scoring: Scoring,
        operands: Sequence[Any],
        generator: torch.Generator | None = None,
        travelling: Travelling | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The sums, and if they are wanted the weights as stored."""
        of_row, *by_col, bias, edge = operands
        # That one has a vector for each head in the place of v.
        shared = [by_col.pop()] if scoring.score == "gatv2" else []

        def work(csr: CSR, *given: Any) -> tuple[Tensor, Tensor]:
            seed = None
            if scoring.dropout:
                # Ranks that were seeded alike still drop different entries.
                seed = draw_seed(1, csr.device, generator) + self.halo.route.team.rank
            return scoring.on(csr, (*given[:-2], *shared, *given[-2:]), seed)

        inner, outer = self._on_both_parts(work, [of_row], by_col, [bias, edge], travelling)
        weights = None if scoring.weights is None else torch.cat([inner[1], outer[1]])
        return inner[0].index_add(0, self.outer_rows, outer[0]), weights
