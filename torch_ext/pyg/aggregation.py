from typing import Any, get_args

from torch import Tensor
from torch_geometric import nn

from torch_ext._ops.segment import Reduce
from torch_ext.pyg.fallback import Unscriptable, fuse_as_its_reduction
from torch_ext.pyg.functions import reduce_for


class Aggregation(Unscriptable, nn.Aggregation):  # type: ignore[misc]
    """A deterministic sum, mean, max or min, for the `aggr` of any layer.

    It is called as PyG's aggregation modules are.

    Args:
        reduce: "sum" or "add", "mean", "max" or "min".

    Examples:
        >>> Aggregation("max")(torch.tensor([[1.0], [2], [4]]), torch.tensor([1, 0, 1])).tolist()
        [[2.0], [4.0]]
    """

    # Saved files hold this name.
    __module__ = "torch_ext.pyg"

    def __init__(self, reduce: str = "sum") -> None:
        super().__init__()
        # PyG's base class has a method named reduce.
        self.reduction: Any = "sum" if reduce == "add" else reduce
        if self.reduction not in get_args(Reduce):
            raise ValueError(f"reduce must be 'sum', 'mean', 'max' or 'min', got {reduce!r}")

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        return reduce_for(self, x, index, ptr, dim_size, dim, self.reduction)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.reduction!r})"


fuse_as_its_reduction(Aggregation)
