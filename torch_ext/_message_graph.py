"""A graph as the layers in torch_ext.pyg want it: sorted, and perhaps with self loops."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_ext import _pattern
from torch_ext._pattern import Pattern


class Messages(NamedTuple):
    # Listed as it is stored, so that per-message tensors need no permuting.
    pattern: Pattern
    # For each message, the edge whose weight it takes, or None if that is its position. One past
    # the edges means a new self loop.
    edge: Tensor | None
    # The messages that a self loop replaces, if there may be any. They stay, to be masked, since
    # dropping them would make a size depend on data.
    is_replaced: Tensor | None


def as_stored(pattern: Pattern) -> Messages:
    return Messages(
        Pattern(pattern.indptr, pattern.indices, None, pattern.extent), pattern.order, None
    )


def with_self_loops(
    row: Tensor, col: Tensor, shape: tuple[int, int], may_have_loops: bool = True
) -> Messages:
    """One self loop a node. As in PyG, it takes the weight of the last that the node had."""
    count = row.shape[0]
    node = torch.arange(min(shape), device=row.device)
    looped, order, _ = as_stored(
        _pattern.sort(torch.cat([row, node]), torch.cat([col, node]), shape)
    )
    assert order is not None
    if not may_have_loops:
        return Messages(looped, order.clamp(max=count), None)
    # The new loop was listed last, so it is stored right after any that it replaces.
    is_replaced = torch.cat([row == col, torch.zeros_like(node, dtype=torch.bool)])[order]
    inherited = torch.where(is_replaced.roll(1), order.roll(1), count)
    return Messages(looped, torch.where(order < count, order, inherited), is_replaced)
