"""The functions of torch_cluster 1.6, exact and with the same bits on every run.

See docs/points.md. `num_workers` and `batch_size` are taken and not needed. The functions name
their ops in full, so that TorchScript can compile them.
"""

import torch
from torch import Tensor

from torch_ext._ops import waiting  # noqa: F401 (registers the ops' fake kernels)

__all__ = [
    "fps",
    "graclus_cluster",
    "grid_cluster",
    "knn",
    "knn_graph",
    "nearest",
    "radius",
    "radius_graph",
    "random_walk",
]


def _has_sources_first(flow: str) -> bool:
    if flow not in ["source_to_target", "target_to_source"]:
        raise ValueError(
            f"torch_ext.cluster: flow must be 'source_to_target' or 'target_to_source', got {flow}"
        )
    return flow == "source_to_target"


def _seed(beside: Tensor) -> Tensor:
    return torch.randint(1 << 62, [2], device=beside.device)


def _node_count(lists: list[Tensor]) -> int:
    return int(torch.cat([ids.flatten() for ids in lists] + [lists[0].new_full([1], -1)]).max()) + 1


def _as_ratios(ratio: Tensor | float) -> Tensor:
    if isinstance(ratio, Tensor):
        return ratio
    return torch.tensor(ratio, dtype=torch.float, device="cpu")


def _as_offsets(ptr: Tensor | list[int]) -> Tensor:
    if isinstance(ptr, Tensor):
        return ptr
    return torch.tensor(ptr, dtype=torch.long, device="cpu")


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """For each point of `y`, the points of `x` in its graph that are closer than `r`.

    Returns:
        `[2, pairs]`: ids in `y`, which ascend, and ids in `x`, nearest first. Past
        `max_num_neighbors` the nearest are kept, and ties go to the lower id.
    """
    pairs: Tensor = torch.ops.torch_ext._radius(
        x, y, batch_x, batch_y, r, max_num_neighbors, ignore_same_index, False
    )
    return pairs


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """An `edge_index` that brings each point its nearest others that are closer than `r`."""
    edges: Tensor = torch.ops.torch_ext._radius(
        x, x, batch, batch, r, max_num_neighbors, not loop, _has_sources_first(flow)
    )
    return edges


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """For each point of `y`, the `k` nearest points of `x` in its graph, or all if there are fewer.

    Returns:
        Pairs as those of `radius`. With `cosine`, near means at a small angle.
    """
    pairs: Tensor = torch.ops.torch_ext._knn(x, y, batch_x, batch_y, k, cosine, False, False)
    return pairs


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """An `edge_index` that brings each point its `k` nearest others."""
    edges: Tensor = torch.ops.torch_ext._knn(
        x, x, batch, batch, k, cosine, not loop, _has_sources_first(flow)
    )
    return edges


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each point of `x`, the id of the nearest point of `y` in its graph."""
    ids: Tensor = torch.ops.torch_ext._nearest(x, y, batch_x, batch_y)
    return ids


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """Farthest point sampling: in each graph, each pick is the farthest from the earlier ones.

    Args:
        src: the points.
        batch: each point's graph, in ascending order.
        ratio: the share to pick, rounded up, for all graphs or for each. By default a half.
        random_start: whether a graph's first pick is drawn, or is its first point.
        batch_size: not needed.
        ptr: where each graph starts, and the last ends, in place of `batch`.

    Returns:
        The ids of the picks, graph by graph, and in the order in which they were made.
    """
    ratios = _as_ratios(0.5) if ratio is None else _as_ratios(ratio)
    starts = None if ptr is None else _as_offsets(ptr)
    seed = _seed(src) if random_start else None
    picks: Tensor = torch.ops.torch_ext._fps(src, batch, starts, ratios, seed)
    return picks


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """The number of each point's voxel, in a grid that by default just covers the points."""
    voxels: Tensor = torch.ops.torch_ext._grid_cluster(pos, size, start, end)
    return voxels


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    """Matches nodes in a random order, each with its heaviest neighbour that is still free.

    Returns:
        For each node, the lower id of its pair, or its own if it has no partner.
    """
    nodes = _node_count([row, col]) if num_nodes is None else num_nodes
    shuffle = torch.randperm(row.numel(), device=row.device)
    clusters: Tensor = torch.ops.torch_ext._graclus(row, col, weight, nodes, shuffle)
    return clusters


def random_walk(
    row: Tensor,
    col: Tensor,
    start: Tensor,
    walk_length: int,
    p: float = 1,
    q: float = 1,
    coalesced: bool = True,
    num_nodes: int | None = None,
    return_edge_indices: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`[len(start), walk_length + 1]` node2vec walks from row to column.

    It sorts the edges in every call, which `CSR.random_walk` does not. With `return_edge_indices`
    it also gives each step's edge, or -1 at a dead end. As in torch_cluster, that is its place
    among the sorted edges, or with `coalesced=False` among the given ones.
    """
    nodes = _node_count([row, col, start]) if num_nodes is None else num_nodes
    indptr, indices, ids = torch.ops.torch_ext.csr_sort(row, col, nodes, nodes)
    walks, edges = torch.ops.torch_ext._walk_with_entries(
        indptr, indices, start, walk_length, _seed(start), p=float(p), q=float(q)
    )
    if not return_edge_indices:
        return walks  # type: ignore[no-any-return]
    if not coalesced:
        edges = torch.cat([ids.long(), edges.new_full([1], -1)])[edges]
    return walks, edges
