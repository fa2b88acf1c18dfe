"""A layer's linear maps as one op, where nothing could tell."""

from typing import Any, cast

from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext import _compat
from torch_ext._library import ops
from torch_ext._ops.segment import Reduce
from torch_ext.pyg.messages import NORMS, Messages, reduced
from torch_ext.pyg.sharded import ShardedMessages


def is_plain(module: Any, kind: type = nn.Linear) -> bool:
    """Whether nothing could tell that the module is not called."""
    return (
        type(module) is kind and not _compat.has_hooks(module) and "forward" not in module.__dict__
    )


def narrows(linear: Any) -> bool:
    """A lazy one does not know yet, and has a hook until it does."""
    return is_plain(linear) and bool(linear.weight.shape[0] < linear.weight.shape[1])


def each_map(x: Tensor, linears: list[Any], heads: list[int]) -> list[Tensor]:
    """Each result is [nodes, heads, features], or a matrix for 0 heads."""
    if x.dim() == 2 and all(map(is_plain, linears)):
        weights, biases = [one.weight for one in linears], [one.bias for one in linears]
        outs: list[Tensor] = ops._linear_maps.default(x, weights, biases, heads)
        return outs
    return [
        linear(x).unflatten(1, (count, -1)) if count else linear(x)
        for linear, count in zip(linears, heads, strict=True)
    ]


def sum_of_maps(
    graph: Messages | ShardedMessages,
    weight: Tensor | None,
    reduce: Reduce,
    of_sources: Any,
    source: Tensor,
    of_target: Any,
    target: Tensor | None,
    target_leads: bool,
) -> Tensor:
    """A map of the neighbours' reduction, plus one of the node's own row unless that is None.

    If `target_leads`, it is the first rows of `source`, and the two gradients are made as one.
    """
    is_one_op = (
        target is not None
        and weight is None
        and reduce in NORMS
        and is_plain(of_sources)
        and is_plain(of_target)
        and of_target.bias is None
    )
    if is_one_op and isinstance(graph, Messages):
        maps = of_sources.weight, of_sources.bias, of_target.weight
        own = None if target_leads or target is source else target
        out = ops._propagate_with_maps.default(
            *graph.without_ids(), source, NORMS[reduce], *maps, own
        )
    else:
        if isinstance(graph, ShardedMessages) and reduce in NORMS and narrows(of_sources):
            # The narrower rows are the ones to send.
            out = reduced(graph, functional.linear(source, of_sources.weight), weight, reduce)
            out = out if of_sources.bias is None else out + of_sources.bias.to(out.dtype)
        else:
            out = of_sources(reduced(graph, source, weight, reduce))
        if of_target is not None and target is not None:
            out = out + of_target(target)
    return cast(Tensor, out)
