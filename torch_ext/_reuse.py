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

    Examples:
        >>> from torch_ext.scatter import scatter_mean, scatter_sum
        >>> x, index = torch.ones(3, 64), torch.tensor([1, 0, 1])
        >>> with reuse_graphs():
        ...     sums, means = scatter_sum(x, index, 0), scatter_mean(x, index, 0)
        >>> sums[:, 0], means[:, 0]
        (tensor([1., 2.]), tensor([1., 1.]))
    """
    starts = not torch.compiler.is_compiling() and not ops._reuse_graphs(True)
    try:
        yield
    finally:
        if starts:
            ops._reuse_graphs(False)
