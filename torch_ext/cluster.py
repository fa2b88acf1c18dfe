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

    Args:
        x: `[n, D]` or `[n]` coordinates to search among, floats or integers.
        y: `[m, D]` or `[m]` coordinates to search around.
        r: the cutoff. A point at exactly this distance is left out.
        batch_x: `[n]`, each point's graph, in ascending order.
        batch_y: `[m]`, the same for `y`.
        max_num_neighbors: the most for one point. Past it, the nearest are kept.
        num_workers: ignored.
        batch_size: ignored.
        ignore_same_index: whether to leave out each pair of `y[i]` and `x[i]`.

    Returns:
        `[2, pairs]` int64. Row 0 has ids in `y`, which ascend, and row 1 ids in `x`, nearest first.
        Ties go to the lower id.

    Examples:
        >>> radius(torch.tensor([0.0, 1, 3, 7]), torch.tensor([2.5]), 2.0).tolist()
        [[0, 0], [2, 1]]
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
    """An `edge_index` that brings each point its nearest others that are closer than `r`.

    Args:
        x: `[n, D]` or `[n]` coordinates, floats or integers.
        r: the cutoff. A point at exactly this distance is left out.
        batch: `[n]`, each point's graph, in ascending order.
        loop: whether a point may be its own neighbour.
        max_num_neighbors: the most for one point. Past it, the nearest are kept.
        flow: "source_to_target" has the neighbours in row 0, and "target_to_source" in row 1.
        num_workers: ignored.
        batch_size: ignored.

    Returns:
        `[2, edges]` int64. The points ascend, and each one's neighbours come nearest first.

    Examples:
        >>> radius_graph(torch.tensor([0.0, 1, 3, 7]), 1.5).tolist()
        [[1, 0], [0, 1]]
    """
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
    """For each point of `y`, the `k` nearest points of `x` in its graph.

    Args:
        x: `[n, D]` or `[n]` coordinates to search among, floats or integers.
        y: `[m, D]` or `[m]` coordinates to search around.
        k: how many for each point. A graph with fewer gives all that it has.
        batch_x: `[n]`, each point's graph, in ascending order.
        batch_y: `[m]`, the same for `y`.
        cosine: whether near means at a small angle.
        num_workers: ignored.
        batch_size: ignored.

    Returns:
        `[2, pairs]` int64, in the order of those of `radius`.

    Examples:
        >>> knn(torch.tensor([0.0, 1, 3, 7]), torch.tensor([6.0]), 2).tolist()
        [[0, 0], [3, 2]]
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
    """An `edge_index` that brings each point its `k` nearest others.

    Args:
        x: `[n, D]` or `[n]` coordinates, floats or integers.
        k: how many for each point. A graph with fewer gives all that it has.
        batch: `[n]`, each point's graph, in ascending order.
        loop: whether a point may be its own neighbour.
        flow: "source_to_target" has the neighbours in row 0, and "target_to_source" in row 1.
        cosine: whether near means at a small angle.
        num_workers: ignored.
        batch_size: ignored.

    Returns:
        `[2, edges]` int64. The points ascend, and each one's neighbours come nearest first.

    Examples:
        >>> knn_graph(torch.tensor([0.0, 1, 3, 7]), 1).tolist()
        [[1, 0, 1, 2], [0, 1, 2, 3]]
    """
    edges: Tensor = torch.ops.torch_ext._knn(
        x, x, batch, batch, k, cosine, not loop, _has_sources_first(flow)
    )
    return edges


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each point of `x`, the nearest point of `y` in its graph.

    Args:
        x: `[n, D]` or `[n]` coordinates, floats or integers.
        y: `[m, D]` or `[m]` coordinates to search among.
        batch_x: `[n]`, each point's graph, in ascending order.
        batch_y: `[m]`, the same for `y`.

    Returns:
        `[n]` int64 ids in `y`. Ties go to the lower id.

    Raises:
        ValueError: if a point's graph has no point in `y`.

    Examples:
        >>> nearest(torch.tensor([0.0, 1, 3, 7]), torch.tensor([4.0, 0]))
        tensor([1, 1, 0, 0])
    """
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
        src: `[n, ...]` coordinates, floats or integers.
        batch: `[n]`, each point's graph, in ascending order.
        ratio: the share to pick, from 0 to 1, for all graphs or for each. The number of picks is
            rounded up. By default a half.
        random_start: whether a graph's first pick is drawn, or is its first point.
        batch_size: ignored.
        ptr: where each graph starts, and the last ends, in place of `batch`.

    Returns:
        The int64 ids of the picks, graph by graph, and in the order in which they were made.

    Examples:
        >>> fps(torch.tensor([0.0, 1, 3, 7]), ratio=0.75, random_start=False)
        tensor([0, 3, 2])
    """
    ratios = _as_ratios(0.5) if ratio is None else _as_ratios(ratio)
    starts = None if ptr is None else _as_offsets(ptr)
    seed = _seed(src) if random_start else None
    picks: Tensor = torch.ops.torch_ext._fps(src, batch, starts, ratios, seed)
    return picks


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Numbers the voxel that each point is in.

    Args:
        pos: `[n, D]` or `[n]` coordinates, floats or integers.
        size: `[D]`, a voxel's positive length along each axis.
        start: `[D]`, the grid's low corner. By default the least of each coordinate.
        end: `[D]`, its high corner. By default the greatest. A point outside the grid may get
            another voxel's number.

    Returns:
        `[n]` int64, with the first axis counting fastest.

    Examples:
        >>> grid_cluster(torch.tensor([[0.0, 0], [3, 0], [0, 3]]), torch.tensor([2.0, 2]))
        tensor([0, 1, 2])
    """
    voxels: Tensor = torch.ops.torch_ext._grid_cluster(pos, size, start, end)
    return voxels


def graclus_cluster(
    row: Tensor, col: Tensor, weight: Tensor | None = None, num_nodes: int | None = None
) -> Tensor:
    """Matches nodes in a random order, each with its heaviest neighbour that is still free.

    Args:
        row: `[edges]`, int32 or int64, the node that may choose each edge.
        col: `[edges]`, the neighbour that it then gets. Self loops are ignored.
        weight: `[edges]`. Without it, a node chooses at random.
        num_nodes: by default, one more than the largest id.

    Returns:
        `[num_nodes]` int64. Each node has the lower id of its pair, or its own if it has no
        partner.

    Examples:
        >>> graclus_cluster(torch.tensor([1, 2]), torch.tensor([2, 1]), num_nodes=4)
        tensor([0, 1, 1, 3])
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
    """node2vec walks along edges from `row` to `col`.

    It sorts the edges in every call, which `CSR.random_walk` does not.

    Args:
        row: `[edges]`, int32 or int64.
        col: `[edges]`, int32 or int64.
        start: 1-D, the first node of each walk.
        walk_length: the number of steps.
        p: as in `CSR.random_walk`.
        q: as in `CSR.random_walk`.
        coalesced: whether a returned edge is its place among the sorted edges, or among the given
            ones. Both are as in torch_cluster.
        num_nodes: by default, one more than the largest id, which waits for the GPU.
        return_edge_indices: whether to return each step's edge too, or -1 at a dead end.

    Returns:
        `[len(start), walk_length + 1]` int64 nodes, or those and the `[len(start), walk_length]`
        edges. A walk stays at a dead end.

    Examples:
        >>> random_walk(torch.tensor([0, 1]), torch.tensor([1, 2]), torch.tensor([0]), 3)
        tensor([[0, 1, 2, 2]])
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
