"""What a trace sees of the ops that wait for the GPU. Only Python can make up a size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_ext import _library


def _longs(beside: Tensor, *shape: Any) -> Tensor:
    return beside.new_empty(shape, dtype=torch.long)


def _unknown() -> torch.SymInt:
    return torch.library.get_ctx().new_dynamic_size()


def _neighbor_list(pos: Tensor, cutoff: float, **systems: Any) -> Any:
    return _library.ops.neighbor_list.default(pos, cutoff, **systems, capacity=_unknown())


def _knn(
    x: Tensor, y: Tensor, batch_x: Any, batch_y: Any, k: int, _: bool, skips: bool, _first: bool
) -> Tensor:
    if batch_x is not None or batch_y is not None or (skips and x is not y):
        return _longs(x, 2, _unknown())
    return _longs(x, 2, y.shape[0] * torch.sym_min(k, x.shape[0] - int(skips)))


_FAKES: dict[str, Callable[..., Any]] = {
    "_unpadded_neighbor_list": _neighbor_list,
    "_radius": lambda x, *_: _longs(x, 2, _unknown()),
    "_knn": _knn,
    "_nearest": lambda x, *_: _longs(x, x.shape[0]),
    "_fps": lambda src, *_: _longs(src, _unknown()),
    "_graclus": lambda row, _col, _weight, num_nodes, _shuffle: _longs(row, num_nodes),
}
for _name, _fake in _FAKES.items():
    torch.library.register_fake(f"torch_ext::{_name}", _fake)
