"""What the three attention layers share: their graph, its self loops, and the returned weights."""

from typing import Any, NamedTuple

import torch
import torch_geometric
from torch import Tensor
from torch_geometric import utils
from torch_geometric.utils.loop import compute_loop_attr
from torch_geometric.utils.sparse import set_sparse_value

from torch_ext._graph.block import Block
from torch_ext._library import ops
from torch_ext._ops.seeds import draw_seed
from torch_ext._ops.segment import Reduce
from torch_ext.distributed import ShardedCSR
from torch_ext.pyg import functions
from torch_ext.pyg.fallback import is_sparse
from torch_ext.pyg.graphs import edge_count, edges_for_pyg, for_pyg, listed
from torch_ext.pyg.messages import Messages, messages
from torch_ext.pyg.sharded import ShardedAttention, local_edges, shard_of

REDUCTIONS: tuple[Reduce, ...] = ("sum", "mean")
_FALSE_RETURNS_WEIGHTS = torch_geometric.__version__.startswith(("2.6.", "2.7."))


def asks_for_weights(flag: bool | None) -> bool:
    """As the installed GATConv and GATv2Conv read `return_attention_weights`."""
    return isinstance(flag, bool) if _FALSE_RETURNS_WEIGHTS else bool(flag)


class AttentionGraph(NamedTuple):
    messages: Messages
    # With a row for each new loop, after those of the edges.
    edge_attr: Tensor | None
    # The arguments `seed` and `dropout` of an op.
    dropout: tuple[Tensor | None, float]
    edge_index: Any
    with_weights: bool

    def attend(
        self,
        score: str,
        operands: tuple[Tensor, Tensor, Tensor],
        *,
        bias: Tensor | None = None,
        edge: Tensor | None = None,
        negative_slope: float | None = None,
        weights: str = "after",
    ) -> tuple[Tensor, Tensor]:
        """The sums, and if they are wanted the weights from "before" or "after" dropout."""
        options = score, negative_slope, *self.dropout, weights if self.with_weights else None
        results: tuple[Tensor, Tensor] = ops._attend.default(
            *self.messages, *operands, bias, edge, *options, through_weights=True
        )
        return results

    def degree(self) -> Tensor:
        return self.messages.indptr.diff()

    def with_edges(self, weights: Tensor) -> tuple[Any, Tensor]:
        """As PyG returns them."""
        edges = for_pyg(self.edge_index)
        return set_sparse_value(edges, weights) if is_sparse(edges) else edges, weights


AnyGraph = AttentionGraph | ShardedAttention


def reduced(graph: AnyGraph, sums: Tensor, reduce: str) -> Tensor:
    if reduce == "sum":
        return sums
    lengths = graph.degree().clamp(min=1).view(-1, *[1] * (sums.dim() - 1))
    # Not in half precision, which cannot hold a length.
    return (sums / lengths.to(torch.promote_types(sums.dtype, torch.float32))).to(sums.dtype)


def _with_loops(edge_index: Any, edge_attr: Tensor, loops: int, fill_value: Any) -> Tensor:
    """With a row for each new loop. Any old loops stay, but count for nothing."""
    source, target = functions.plain(for_pyg(edge_index))
    is_loop = source == target
    edge_attr = edge_attr.masked_fill(is_loop.view(-1, *[1] * (edge_attr.dim() - 1)), 0)
    if isinstance(fill_value, str):
        index = torch.where(is_loop, loops, target).clamp(max=loops)
        new = functions.scatter(utils.scatter, edge_attr, index, 0, loops + 1, fill_value)[:-1]
    else:
        new = compute_loop_attr(edge_index, edge_attr, loops, False, fill_value)
    return torch.cat([edge_attr, new])


def _checked_attr(edge_attr: Tensor, edges: int) -> Tensor:
    if edge_attr.dim() == 0 or edge_attr.shape[0] not in (edges, 1):
        raise ValueError(
            f"edge_attr must have a row for each of the {edges} edges, got shape "
            f"{list(edge_attr.shape)}"
        )
    matrix = edge_attr.unsqueeze(1) if edge_attr.dim() == 1 else edge_attr
    # As in PyG, one row serves all the edges.
    return matrix.expand(edges, *matrix.shape[1:])


def attention_graph(
    layer: Any,
    edge_index: Any,
    edge_attr: Tensor | None,
    shape: tuple[int, int],
    *,
    self_loops: bool,
    with_weights: bool,
) -> AnyGraph:
    if edge_attr is not None:
        edge_attr = _checked_attr(edge_attr, edge_count(listed(edge_index)[0]))
    dropout = float(layer.dropout) if layer.training else 0.0
    if isinstance(edge_index, ShardedCSR):
        shard, edge_attr = shard_of(edge_index, self_loops), edge_index._owned(edge_attr)
        if self_loops and edge_attr is not None:
            edge_attr = _with_loops(local_edges(edge_index), edge_attr, shape[0], layer.fill_value)
        return ShardedAttention(shard, edge_attr, dropout, with_weights)
    if isinstance(edge_index, Block) and with_weights:
        edge_index, edge_attr = edges_for_pyg(edge_index, edge_attr)
    elif isinstance(edge_index, Block) and self_loops:
        # Its padding is self loops, which the new ones replace.
        edge_index = edge_index._padded_edges()
    if self_loops and (with_weights or is_sparse(edge_index)):
        # The weights are for PyG's own list of edges. Dropping the old loops waits for the GPU.
        edge_index, edge_attr = utils.remove_self_loops(for_pyg(edge_index), edge_attr)
        if edge_attr is not None:
            edge_attr = _with_loops(edge_index, edge_attr, min(shape), layer.fill_value)
        edge_index, _ = utils.add_self_loops(edge_index, num_nodes=min(shape))
        self_loops = False
    elif self_loops and edge_attr is not None:
        edge_attr = _with_loops(edge_index, edge_attr, min(shape), layer.fill_value)
    graph = messages(
        layer.flow,
        listed(edge_index)[0],
        shape,
        transposed=torch.is_grad_enabled(),
        self_loops=self_loops,
        # With dropout too, so that a seed drops the same edges in every form of a graph.
        with_ids=with_weights or edge_attr is not None or dropout != 0,
    )
    seed = draw_seed(1, graph.indptr.device) if dropout else None
    return AttentionGraph(graph, edge_attr, (seed, dropout), edge_index, with_weights)


def merged_heads(layer: Any, out: Tensor) -> Tensor:
    return out.flatten(1) if layer.concat else out.mean(1)


def with_residual_and_bias(layer: Any, out: Tensor, target: Tensor | None, bias: Any) -> Tensor:
    if layer.res is not None and target is not None:
        out = out + layer.res(target)
    return out if bias is None else out + bias
