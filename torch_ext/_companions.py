"""The ops of pyg-lib and torch_cluster that PyG calls by name, on top of ours."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_ext import cluster
from torch_ext._library import ops
from torch_ext._ops.offsets import ptr_to_index
from torch_ext._ops.seeds import draw_seed


def _batch(ptr: Tensor | None, points: Tensor) -> Tensor | None:
    return None if ptr is None else ptr_to_index(ptr, points.shape[0])


def _knn(x: Tensor, y: Tensor, ptr_x: Any, ptr_y: Any, k: int, cosine: bool, _: int) -> Tensor:
    return cluster.knn(x, y, k, _batch(ptr_x, x), _batch(ptr_y, y), cosine)


def _radius(
    x: Tensor, y: Tensor, ptr_x: Any, ptr_y: Any, r: float, most: int, _: int, skips: bool
) -> Tensor:
    batches = _batch(ptr_x, x), _batch(ptr_y, y)
    return cluster.radius(x, y, r, *batches, most, ignore_same_index=skips)


def _nearest(x: Tensor, y: Tensor, ptr_x: Tensor | None, ptr_y: Tensor | None) -> Tensor:
    return cluster.nearest(x, y, _batch(ptr_x, x), _batch(ptr_y, y))


def _fps(src: Tensor, ptr: Tensor, ratio: float, random_start: bool) -> Tensor:
    return cluster.fps(src, None, ratio, random_start, ptr=ptr)


def _graclus(rowptr: Tensor, col: Tensor, weight: Tensor | None) -> Tensor:
    row = ptr_to_index(rowptr, col.shape[0])
    return cluster.graclus_cluster(row, col, weight, rowptr.shape[0] - 1)


def _walks(
    op: Any, rowptr: Tensor, col: Tensor, start: Tensor, length: int, p: float, q: float
) -> Any:
    """Unless p and q are 1, the columns must ascend in each row, as Node2Vec has them."""
    return op(rowptr, col, start, length, draw_seed(2, start.device), p=p, q=q)


_SIDES = "Tensor x, Tensor y, Tensor? ptr_x, Tensor? ptr_y"
_WALKS = "random_walk(Tensor rowptr, Tensor col, Tensor start, int walk_length, float p, float q)"
_OPS: dict[str, dict[str, Callable[..., Any]]] = {
    "torch_cluster": {
        f"{_WALKS} -> (Tensor, Tensor)": functools.partial(_walks, ops._walk_with_entries),
    },
    "pyg": {
        f"{_WALKS} -> Tensor": functools.partial(_walks, ops.csr_random_walk),
        f"knn({_SIDES}, int k, bool cosine, int num_workers) -> Tensor": _knn,
        f"radius({_SIDES}, float r, int max_num_neighbors, int num_workers, "
        "bool ignore_same_index) -> Tensor": _radius,
        f"nearest({_SIDES}) -> Tensor": _nearest,
        "fps(Tensor src, Tensor ptr, float ratio, bool random_start) -> Tensor": _fps,
        "graclus_cluster(Tensor rowptr, Tensor col, Tensor? weight) -> Tensor": _graclus,
        "grid_cluster(Tensor pos, Tensor size, Tensor? start, Tensor? end) -> Tensor": (
            cluster.grid_cluster
        ),
    },
}


# The ops last as long as the library, which the cache keeps.
@functools.cache
def define_missing_ops(namespace: str) -> torch.library.Library:
    """Those of a real package that is loaded stay as they are."""
    library = torch.library.Library(namespace, "FRAGMENT")
    for schema, function in _OPS[namespace].items():
        name = schema.partition("(")[0]
        if not hasattr(getattr(torch.ops, namespace), name):
            library.define(schema)
            library.impl(name, function, "CompositeImplicitAutograd")
    return library
