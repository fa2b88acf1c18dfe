"""A ShardedCSR as a layer's graph. These stand in for Messages, Adjacency and AttentionGraph."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric import nn

from torch_ext import _compat
from torch_ext._compat import outside_compiled_code
from torch_ext._graph.attention import Scoring
from torch_ext._graph.csr import CSR
from torch_ext._graph.pattern import last_self_loops
from torch_ext._ops.segment import Reduce
from torch_ext.distributed._shard import Shard, Travelling
from torch_ext.distributed._sharded import ShardedCSR
from torch_ext.distributed._team import form_of
from torch_ext.pyg.fallback import has_hook_on_a_step
from torch_ext.pyg.graphs import with_loop_weights


def _facts_of(layer: Any) -> list[str]:
    """All that could change what a layer sends, or whether it gets that far."""
    facts = [
        f"{name}={value!r}"
        for name, value in vars(layer).items()
        if not name.startswith("_") and isinstance(value, int | float | str)
    ]
    facts += [
        f"{name}={'lazy' if is_lazy(weight) else (len(weight), form_of(weight))}"
        for name, weight in layer.named_parameters()
        if is_lazy(weight) or weight.dim() > 0
    ]
    facts += [
        f"a hook on {name}"
        for name, child in layer.named_children()
        if isinstance(child, nn.Linear | nn.Aggregation) and _compat.has_hooks(child)
    ]
    return facts + ["a hook on a step"] * has_hook_on_a_step(layer)


@outside_compiled_code
def agreed(layer: Any, x: Any, graph: ShardedCSR, per_edge: Any, options: Any) -> Any:
    """The graph to go on with, once all ranks are known to have sound arguments of one form.

    It comes before any of the layer's own steps, which could fail on one rank alone.
    """
    facts = options, *_facts_of(layer)
    graph._agree(f"pyg.{type(layer).__name__}", {"x": x}, {"edge_attr": per_edge}, facts)
    if layer.flow != "source_to_target":
        raise ValueError("a ShardedCSR has its targets as rows, so flow must be 'source_to_target'")
    return graph._held if isinstance(graph._held, CSR) else graph


@outside_compiled_code
def shard_of(graph: ShardedCSR, self_loops: bool = False) -> Shard:
    assert isinstance(graph._held, Shard)
    return graph._held.with_self_loops if self_loops else graph._held


@outside_compiled_code
def local_edges(graph: ShardedCSR) -> Tensor:
    """This rank's edges, by their targets' rows. A source is -1 unless it is the target."""
    shard = shard_of(graph)
    row, col = map(shard.as_listed, shard.coo())
    target = torch.searchsorted(shard.nodes, row)
    return torch.stack([torch.where(row == col, target, -1), target])


class ShardedMessages(NamedTuple):
    graph: ShardedCSR

    def propagate(self, x: Tensor, norm: str) -> Tensor:
        return self.spmm(x, None, "mean" if norm == "rows" else "sum")

    def spmm(self, x: Tensor, weight: Tensor | None, reduce: Reduce, **options: Any) -> Tensor:
        values = None if weight is None else self.graph._owned(weight.to(x.dtype))
        return shard_of(self.graph).spmm(x, values, reduce, **options)


@outside_compiled_code
def normalised_sum(layer: Any, x: Tensor, graph: ShardedCSR, given: Tensor | None) -> Tensor:
    """GCNConv's sum, with the whole graph's degrees."""
    shard, weight = shard_of(graph), None if given is None else graph._owned(given.flatten())
    if given is not None and given.dtype == torch.float64:
        x = x.double()
    if not layer.normalize:
        return shard.spmm(x, None if weight is None else weight.to(x.dtype), "sum")
    exact = torch.promote_types(x.dtype, torch.float32)
    if layer.add_self_loops:
        if weight is not None:
            source, target = local_edges(graph)
            loops = last_self_loops(target, source, len(shard.nodes))
            weight = with_loop_weights(weight, loops, 2 if layer.improved else 1)
        shard = shard.with_self_loops
    if weight is None:
        values = shard.unit_weights_normalised(exact)
    else:
        weight = weight.to(exact)
        stored = torch.cat([part.of_entries(weight) for part in (shard.inner, shard.outer)])
        values = stored * shard.inverse_roots(shard.row_sums(weight))
    return shard.as_stored().spmm(x, values.to(x.dtype), "sum")


class ShardedAttention(NamedTuple):
    shard: Shard
    # Of the edges that this rank owns, and then of the new loops.
    edge_attr: Tensor | None
    dropout: float
    with_weights: bool
    travelling: Travelling | None = None

    def attend(
        self,
        score: str,
        operands: tuple[Tensor, Tensor, Tensor],
        *,
        bias: Tensor | None = None,
        edge: Tensor | None = None,
        negative_slope: float | None = None,
        weights: str = "after",
    ) -> tuple[Tensor, Any]:
        wanted = weights if self.with_weights else None
        scoring = Scoring(score, negative_slope, self.dropout, wanted, through_weights=True)
        return self.shard.attend(scoring, (*operands, bias, edge), None, self.travelling)

    def degree(self) -> Tensor:
        return self.shard.degree()

    def with_edges(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        return torch.stack(self.shard.coo()[::-1]), weights
