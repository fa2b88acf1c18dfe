"""A square pattern whose rows are spread over ranks. docs/distributed.md is the reference."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from torch_ext._compat import outside_compiled_code
from torch_ext._graph.attention import Attended, AttentionMethods, Scoring
from torch_ext._graph.csr import CSR
from torch_ext._graph.pattern import rows_and_cols
from torch_ext._ops.segment import Reduce
from torch_ext.distributed._partition import Owners, Ranges, check_ids, describe_owner
from torch_ext.distributed._route import Route, inverse
from torch_ext.distributed._shard import Shard
from torch_ext.distributed._team import Team, form_of

Named = dict[str, Tensor | None]


@dataclass(frozen=True)
class _Delivery:
    """How per-entry tensors get from the ranks that listed the entries to those that own them."""

    route: Route
    order: Tensor

    def to_owners(self, listed: Tensor) -> Tensor:
        return self.route(listed.index_select(0, self.order))

    def back(self, owned: Tensor) -> Tensor:
        return self.route.reversed()(owned).index_select(0, inverse(self.order))


class ShardedCSR(AttentionMethods):
    """A graph of which each rank holds the rows of the nodes that it owns.

    Make one with `from_coo`. Every rank of the group calls each method together. A tensor of nodes
    has a row for each of `nodes`. A per-entry tensor has one for each entry that this rank passed
    to `from_coo`, in that order. With such tensors, `attention`, `gat` and `gatv2` are those of
    `CSR`.

    Examples:
        >>> graph = ShardedCSR.from_coo(torch.tensor([1, 1]), torch.tensor([0, 2]), (3, 3))
        >>> x = torch.tensor([2.0, 4, 8])[graph.nodes].view(-1, 1, 1)
        >>> graph.attention(torch.zeros_like(x), x, x).flatten()
        tensor([0., 5., 0.])
    """

    def __init__(
        self, team: Team, count: int, nodes: Tensor, held: CSR | Shard, delivery: _Delivery | None
    ) -> None:
        """Private: use `from_coo`."""
        if not isinstance(team, Team):
            raise TypeError("make a ShardedCSR with ShardedCSR.from_coo")
        self._team, self._count, self._nodes = team, count, nodes
        # A lone rank has no halo, and so holds a plain CSR.
        self._held = held
        self._delivery = delivery
        self._number = team.serial_number()

    @classmethod
    @outside_compiled_code
    def from_coo(
        cls,
        row: Tensor,
        col: Tensor,
        shape: Sequence[int],
        *,
        owner: Tensor | None = None,
        group: Any = None,
    ) -> "ShardedCSR":
        """From any share of the entries on each rank.

        Args:
            row: the entries' rows, by global id, as int32 or int64. A share may be empty.
            col: their columns.
            shape: `(nodes, nodes)`, of the whole graph.
            owner: the rank of each node, the same on every rank. By default each rank gets a range
                of nodes, with an equal share of nodes plus entries.
            group: a process group. By default, all ranks.

        Returns:
            This rank's part, on the device of `row`.

        Examples:
            >>> graph = ShardedCSR.from_coo(torch.tensor([1, 1]), torch.tensor([0, 2]), (3, 3))
            >>> graph.nodes
            tensor([0, 1, 2])
        """
        team = Team(group)
        team.agree("ShardedCSR.from_coo", lambda: _describe_share(team, row, col, shape, owner))
        count = operator.index(shape[0])
        with torch.inference_mode(False):
            if team.size == 1:
                nodes = torch.arange(count, device=row.device)
                return cls(team, count, nodes, CSR.from_coo(row, col, shape), None)
            row, col = row.long().contiguous(), col.long().contiguous()
            partition = (
                Ranges.of_equal_work(team, row, count)
                if owner is None
                else Owners(team, owner, row.device)
            )
            route, order = Route.to(team, partition.ranks_of(row))
            delivery = None
            if team.reduced(len(row) - route.sent[team.rank]) > 0:
                delivery = _Delivery(route, order)
                row, col = delivery.to_owners(row), delivery.to_owners(col)
            return cls(team, count, partition.nodes, Shard.of(team, partition, row, col), delivery)

    @property
    def shape(self) -> tuple[int, int]:
        """`(nodes, nodes)`, of the whole graph."""
        return self._count, self._count

    @property
    def nodes(self) -> Tensor:
        """The ids that this rank owns, ascending, as int64. Do not change it."""
        return self._nodes

    @property
    def nnz(self) -> int:
        """The rows of a per-entry tensor on this rank."""
        return self._held.nnz if self._delivery is None else len(self._delivery.order)

    @property
    def device(self) -> torch.device:
        """Where this rank's part is, and where its operands must be."""
        return self._nodes.device

    def degree(self) -> Tensor:
        """The number of entries in the row of each of `nodes`. A rank may call it alone.

        Returns:
            `[len(nodes)]` int64, whichever ranks listed the entries.

        Examples:
            >>> graph = ShardedCSR.from_coo(torch.tensor([1, 1]), torch.tensor([0, 2]), (3, 3))
            >>> graph.degree()
            tensor([0, 2, 0])
        """
        return self._held.degree()

    @outside_compiled_code
    def at_owners(self, *per_entry: Tensor) -> tuple[Any, ...]:
        """Sends per-entry tensors to their rows' owners once, so they need not travel in each call.

        Args:
            *per_entry: tensors with `nnz` rows each.

        Returns:
            `(graph, *tensors)`, as if each entry had been listed by the rank that owns its row.

        Examples:
            >>> graph = ShardedCSR.from_coo(torch.tensor([1, 1]), torch.tensor([0, 2]), (3, 3))
            >>> graph, weights = graph.at_owners(torch.tensor([2.0, 3]))
            >>> graph.spmm(torch.ones(3, 1), weights).flatten()
            tensor([0., 5., 0.])
        """
        named: Named = {f"tensor {i}": tensor for i, tensor in enumerate(per_entry)}
        self._agree("ShardedCSR.at_owners", {}, named)
        graph = ShardedCSR(self._team, self._count, self._nodes, self._held, None)
        return graph, *map(self._owned, per_entry)

    @outside_compiled_code
    def spmm(
        self,
        x: Tensor,
        values: Tensor | None = None,
        reduce: Reduce = "sum",
        *,
        combine: Literal["mul", "add"] = "mul",
        activation: Literal["relu"] | None = None,
    ) -> Tensor:
        """As `CSR.spmm`, from and to this rank's rows.

        Args:
            x: floats, with a row for each of `nodes`.
            values: has a row for each of this rank's `nnz` entries.
            reduce: "sum", "mean", "max" or "min".
            combine: "mul" or "add", for `values[e]` and `x[c]`.
            activation: "relu" is applied to each entry's term.

        Returns:
            A row for each of `nodes`, in the shape of `x`.

        Examples:
            >>> graph = ShardedCSR.from_coo(torch.tensor([1, 1]), torch.tensor([0, 2]), (3, 3))
            >>> graph.spmm(torch.tensor([[1.0], [10], [100]])).flatten()
            tensor([  0., 101.,   0.])
        """
        self._agree("ShardedCSR.spmm", {"x": x}, {"values": values}, (reduce, combine, activation))
        values = self._owned(values)
        return self._held.spmm(x, values, reduce, combine=combine, activation=activation)

    @outside_compiled_code
    def _attend(
        self, method: str, scoring: Scoring, operands: dict[str, Any], generator: Any
    ) -> Attended:
        by_node = dict(operands)
        by_entry = {name: by_node.pop(name) for name in ("bias", "edge")}
        shared = by_node.pop("att", None)
        self._agree(f"ShardedCSR.{method}", by_node, by_entry, scoring, shared)
        scoring.check(f"ShardedCSR.{method}")
        if isinstance(self._held, CSR):
            return self._held._attend(method, scoring, operands, generator)
        owned = operands | {name: self._owned(tensor) for name, tensor in by_entry.items()}
        out, stored = self._held.attend(scoring, list(owned.values()), generator)
        if stored is None:
            return out
        weights = self._held.as_listed(stored)
        return out, weights if self._delivery is None else self._delivery.back(weights)

    @outside_compiled_code
    def _owned(self, listed: Any) -> Any:
        return (
            listed if listed is None or self._delivery is None else self._delivery.to_owners(listed)
        )

    def _agree(
        self, caller: str, by_node: Named, by_entry: Named, options: Any = (), shared: Any = None
    ) -> None:
        """After this, whatever else is wrong with the arguments is wrong on every rank."""

        def describe() -> str:
            nodes = len(self._nodes), "nodes that it owns"
            forms = [self._describe(name, tensor, *nodes) for name, tensor in by_node.items()]
            forms += [
                self._describe(name, tensor, self.nnz, "entries")
                for name, tensor in by_entry.items()
                if tensor is not None
            ]
            if shared is not None:
                forms.append(f"{len(shared)} of {self._describe('att', shared, len(shared), '')}")
            setting = f"autocast={_autocast(self.device)}, graph {self._number}"
            return ", ".join([*forms, repr(options), setting])

        self._team.agree(caller, describe)

    def _describe(self, name: str, tensor: Any, count: int, things: str) -> str:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, got {type(tensor).__name__}")
        if tensor.shape[:1] != (count,):
            raise ValueError(
                f"{name} must have a row for each of the {count} {things}, got shape "
                f"{list(tensor.shape)}"
            )
        if tensor.device != self.device or tensor.layout != torch.strided:
            raise ValueError(
                f"{name} must be dense and on the graph's device, {self.device}, got "
                f"{tensor.layout} on {tensor.device}"
            )
        return f"{name}={form_of(tensor)}"

    def __repr__(self) -> str:
        return (
            f"ShardedCSR(shape={self.shape}, rank {self._team.rank} of {self._team.size}, with "
            f"{len(self._nodes)} nodes and {self._held.nnz} entries, device='{self.device}')"
        )


def _autocast(device: torch.device) -> torch.dtype | None:
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def _describe_share(
    team: Team, row: Tensor, col: Tensor, shape: Sequence[int], owner: Tensor | None
) -> str:
    rows, cols = map(operator.index, rows_and_cols(shape))
    if rows != cols or rows < 0:
        raise ValueError(
            f"shape must be (nodes, nodes), got {(rows, cols)}. Number both sides of a bipartite "
            "graph as one set of nodes"
        )
    for name, ids in [("row", row), ("col", col)]:
        team.require_sendable(name, ids)
        check_ids(name, ids, rows, "nodes")
    if row.dim() != 1 or row.shape != col.shape or row.device != col.device:
        raise ValueError(
            f"row and col must be 1-D, as long as each other and on one device, got shapes "
            f"{list(row.shape)} on {row.device} and {list(col.shape)} on {col.device}"
        )
    facts = f"shape={(rows, cols)}, on {row.device.type}, {describe_owner(team, owner)}"
    if owner is not None and len(owner) != rows:
        raise ValueError(f"owner must have a rank for each of the {rows} nodes, got {len(owner)}")
    return facts
