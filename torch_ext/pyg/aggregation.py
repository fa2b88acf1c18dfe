from typing import Any, get_args

from torch import Tensor
from torch_geometric import nn

from torch_ext._library import ops
from torch_ext._ops.segment import Reduce, segment_reduce
from torch_ext.pyg.fallback import Unscriptable, fuse_as_its_reduction, is_for_another_runtime
from torch_ext.pyg.graphs import plain


class Aggregation(Unscriptable, nn.Aggregation):  # type: ignore[misc]
    """A deterministic sum, mean, max or min, for the `aggr` of any layer."""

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
        if not x.is_floating_point() or is_for_another_runtime():
            out: Tensor = self.reduce(x, index, ptr, dim_size, dim, self.reduction)
            return out
        order = None
        if ptr is None:
            ptr, order = ops._group_index(plain(index), dim_size)
        reduced = segment_reduce(x.movedim(dim, 0), plain(ptr), self.reduction, edge_ids=order)
        return reduced.movedim(0, dim)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.reduction!r})"


fuse_as_its_reduction(Aggregation)
