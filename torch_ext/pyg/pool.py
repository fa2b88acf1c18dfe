"""PyG's global pools, with the same bits on every run."""

from torch import Tensor
from torch_geometric import nn, utils

from torch_ext.pyg.functions import scatter


def _pool(x: Tensor, batch: Tensor, size: int | None, reduce: str) -> Tensor:
    return scatter(utils.scatter, x, batch, -1 if x.dim() == 1 else -2, size, reduce)


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The sum of each graph's rows.

    Args:
        x: `[nodes, F]`, with any dimensions before those, or `[nodes]`.
        batch: `[nodes]`, each node's graph. With None, all are in one.
        size: the number of graphs. Without it, a call with a `batch` waits for the GPU.

    Returns:
        `x` with a row for each graph. A graph without nodes gives 0.

    Examples:
        >>> global_add_pool(torch.tensor([[1.0], [2], [4]]), torch.tensor([0, 0, 1])).tolist()
        [[3.0], [4.0]]
    """
    return nn.global_add_pool(x, None) if batch is None else _pool(x, batch, size, "sum")


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The mean of each graph's rows.

    Args:
        x: `[nodes, F]`, with any dimensions before those, or `[nodes]`.
        batch: `[nodes]`, each node's graph. With None, all are in one.
        size: the number of graphs. Without it, a call with a `batch` waits for the GPU.

    Returns:
        `x` with a row for each graph. A graph without nodes gives 0.

    Examples:
        >>> global_mean_pool(torch.tensor([[1.0], [2], [4]]), torch.tensor([0, 0, 1])).tolist()
        [[1.5], [4.0]]
    """
    return nn.global_mean_pool(x, None) if batch is None else _pool(x, batch, size, "mean")


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The maximum of each graph's rows.

    Args:
        x: `[nodes, F]`, with any dimensions before those, or `[nodes]`.
        batch: `[nodes]`, each node's graph. With None, all are in one.
        size: the number of graphs. Without it, a call with a `batch` waits for the GPU.

    Returns:
        `x` with a row for each graph. A graph without nodes gives 0.

    Examples:
        >>> global_max_pool(torch.tensor([[1.0], [2], [4]]), torch.tensor([0, 0, 1])).tolist()
        [[2.0], [4.0]]
    """
    return nn.global_max_pool(x, None) if batch is None else _pool(x, batch, size, "max")
