"""PyG's global pools, with the same bits on every run."""

from torch import Tensor
from torch_geometric import nn, utils

from torch_ext.pyg.functions import scatter


def _pool(x: Tensor, batch: Tensor, size: int | None, reduce: str) -> Tensor:
    return scatter(utils.scatter, x, batch, -1 if x.dim() == 1 else -2, size, reduce)


def global_add_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The sum of each graph's rows. Without `size`, the number of graphs, it waits for the GPU."""
    return nn.global_add_pool(x, None) if batch is None else _pool(x, batch, size, "sum")


def global_mean_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The mean of each graph's rows. See `global_add_pool`."""
    return nn.global_mean_pool(x, None) if batch is None else _pool(x, batch, size, "mean")


def global_max_pool(x: Tensor, batch: Tensor | None, size: int | None = None) -> Tensor:
    """The maximum of each graph's rows. See `global_add_pool`."""
    return nn.global_max_pool(x, None) if batch is None else _pool(x, batch, size, "max")
