"""Grouping each index tensor once."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from torch_ext._library import ops


@contextmanager
def reuse_graphs() -> Iterator[None]:
    """Within this, the scatters and layers of this thread group each index tensor only once.

    The caller promises not to change those tensors. Nothing outlives the context but what autograd
    saved. In compiled code it does nothing, since the compiler merges repeated work itself.

    >>> with torch_ext.reuse_graphs():
    ...     for layer in layers:
    ...         x = layer(x, edge_index)
    """
    starts = not torch.compiler.is_compiling() and not ops._reuse_graphs(True)
    try:
        yield
    finally:
        if starts:
            ops._reuse_graphs(False)
