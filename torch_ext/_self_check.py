"""Runs every op once, beside the same thing on a dense matrix in plain torch."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import torch_ext
from torch_ext import CSR, cluster, scatter
from torch_ext._library import ops

Check = Callable[[], tuple[Any, Any]]
ROWS, COLS = 60, 50


def _with_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.clone().requires_grad_()
    result = function(x)
    return result, torch.autograd.grad(result.square().sum(), x)[0]


def _checks(device: str) -> dict[str, Check]:
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.double).to(device)

    # Column 0 is full, so that no row is empty, and the last is empty, so that none is full.
    stored = random(ROWS, COLS) > 0
    stored[:, 0], stored[:, -1] = True, False
    row, col = stored.nonzero().T
    indptr = torch.nn.functional.pad(stored.sum(1).cumsum(0), (1, 0))
    x, a, values, keys = random(COLS, 8), random(ROWS, 8), random(len(row)), random(99).sort()[0]
    every_cell = torch.arange(ROWS, device=device)[:, None], torch.arange(COLS, device=device)

    def dense(entries: Tensor, fill: float = 0) -> Tensor:
        return entries.new_full((ROWS, COLS), fill).index_put((row, col), entries)

    def reversed_csr() -> CSR:
        return CSR.from_coo(row.flip(0), col.flip(0), (ROWS, COLS))

    def csr() -> CSR:
        return CSR.from_csr(indptr, col, (ROWS, COLS))

    def both(
        ours: Callable[[Tensor], Tensor], plain: Callable[[Tensor], Tensor], of: Tensor
    ) -> Check:
        return lambda: (_with_gradient(ours, of), _with_gradient(plain, of))

    def no_negative_is_stored() -> tuple[Tensor, Tensor]:
        cells = csr().sample_negatives(99, exclude_diagonal=True)
        found = stored[cells] | (cells[0] == cells[1])
        found |= stored[cells[0], csr().sample_negative_cols(cells[0])[:, 0]]
        found |= stored[cells[0], csr().sample_negative_cols(cells[0], col_range=(9, COLS))[:, 0]]
        found |= stored[square().sample_negatives(99, undirected=True)]
        return found, torch.zeros_like(found)

    def square() -> CSR:
        return CSR.from_coo(row[row < COLS], col[row < COLS], (COLS, COLS))

    def walks_follow_entries() -> tuple[Tensor, Tensor]:
        starts = every_cell[1]
        walks: list[Any] = [
            square().random_walk(starts, 3),
            cluster.random_walk(row, col, starts, 3),
        ]
        steps = torch.cat([stored[walk[:, :-1], walk[:, 1:]] for walk in walks])
        return steps, torch.ones_like(steps)

    def whole_block() -> tuple[Tensor, Tensor]:
        (block,) = torch_ext.NeighborSampler(square(), [COLS])(every_cell[1])
        return block.edge_index(), stored[:COLS].nonzero().T.flip(0)

    def whole_rows() -> tuple[Tensor, Tensor]:
        cols, ids = csr().sample_neighbors(every_cell[0][:, 0], COLS)
        return cols[ids >= 0], col

    def grouped() -> tuple[Any, Any]:
        by_edge = ops._csr_of_edges(row.flip(0), col.flip(0), ROWS, COLS, False)
        found = [*by_edge[:2], ops._group_index(row.flip(0), ROWS)[0]]
        found += ops._group_edges(torch.stack([row, col]), 0, ROWS, COLS, False, False, False)[:2]
        return [array.long() for array in found], [indptr, col, indptr, indptr, col]

    def attention(
        ours: Callable[[Tensor], Tensor], scores: Callable[[Tensor], Tensor], value: Any = 0
    ) -> Check:
        """`ours` and `scores` are functions of x, which is also what is weighed, with `value`."""

        def plain(x: Tensor) -> Tensor:
            weights = dense(scores(x), -torch.inf).softmax(1)[row, col]
            return torch.zeros_like(a).index_add(0, row, weights[:, None] * (x[col] + value))

        return both(ours, plain, x)

    def leaky(sums: Tensor) -> Tensor:
        return torch.nn.functional.leaky_relu(sums, 0.2)

    def layer(x: Tensor) -> Tensor:
        h, vectors = torch.cat([x, a[COLS:]]), a[:2, None, None]
        out: Tensor = ops._gat(indptr, col, *[None] * 4, h, *vectors, None, 0.2, None, 0)
        return out

    def nearest(points: Tensor) -> Check:
        return lambda: (
            cluster.knn(points, points[:9], 3)[1].view(9, 3),
            torch.cdist(points[:9], points).argsort()[:, :3],
        )

    def close_pairs() -> tuple[Tensor, Tensor]:
        is_close = torch.cdist(x[:, :3], x[:, :3]).fill_diagonal_(1) < 1
        first, second, *_ = torch_ext.neighbor_list(x[:, :3], 1, capacity=int(is_close.sum()))
        return (first * COLS + second).sort()[0], is_close.flatten().nonzero()[:, 0]

    edge = random(len(row), 8)
    ids = dense(torch.arange(len(row), device=device).flip(0), -1)
    return {
        "fill_": lambda: (torch_ext.fill_(x.clone(), 3), torch.full_like(x, 3)),
        "all_true": lambda: (torch_ext.all_true(stored), stored.all()),
        "all_finite": lambda: (torch_ext.all_finite([x, a.log()]), a.log().isfinite().all()),
        "lower_bound": lambda: (torch_ext.lower_bound(keys, x), (keys < x[..., None]).sum(2)),
        "upper_bound": lambda: (torch_ext.upper_bound(keys, x), (keys <= x[..., None]).sum(2)),
        "binary_search": lambda: (torch_ext.binary_search(keys, keys), keys.argsort()),
        "searchsorted": lambda: (torch_ext.searchsorted(keys, x), torch.searchsorted(keys, x)),
        "bucketize": lambda: (torch_ext.bucketize(x, keys), torch.bucketize(x, keys)),
        "index_to_ptr": lambda: (torch_ext.index_to_ptr(row, ROWS), indptr),
        "ptr_to_index": lambda: (torch_ext.ptr_to_index(indptr, len(row)), row),
        "sorting": lambda: (ops.csr_sort(row, col, ROWS, COLS)[1].long(), col),
        "grouping": grouped,
        "CSR.find": lambda: (copy.deepcopy(reversed_csr()).find(*every_cell), ids),
        "CSR.with_hash_index": lambda: (reversed_csr().with_hash_index().find(*every_cell), ids),
        "CSR.lookup": both(lambda v: csr().lookup(v, *every_cell), dense, values),
        "CSR.sample_negatives": no_negative_is_stored,
        "CSR.sample_neighbors": whole_rows,
        "CSR.random_walk": walks_follow_entries,
        "NeighborSampler": whole_block,
        "HostFeatures": lambda: (torch_ext.HostFeatures(x.cpu(), device)[col], x[col]),
        "CSR.spmm": both(lambda x: csr().spmm(x, values), lambda x: dense(values) @ x, x),
        "CSR.sddmm": both(lambda x: csr().sddmm(a, x), lambda x: (a @ x.T)[row, col], x),
        "CSR.spmm with features": both(
            lambda x: csr().spmm(x, a[row], combine="add", activation="relu"),
            lambda x: ((x + a[:, None]).relu() * stored[..., None]).sum(1),
            x,
        ),
        "a layer's mean": both(
            lambda x: ops._propagate(indptr, col, None, None, x, a[0], "rows"),
            lambda x: stored.double() @ x / stored.sum(1, keepdim=True) + a[0],
            x,
        ),
        "CSR.attention": attention(
            lambda x: csr().attention(a, x, x, scale=1), lambda x: (a @ x.T)[row, col]
        ),
        "CSR.attention with features": attention(
            lambda x: csr().attention(a, x, x, scale=1, edge=edge),
            lambda x: (a[row] * (x[col] + edge)).sum(1),
            edge,
        ),
        "CSR.gatv2": attention(
            lambda x: csr().gatv2(a, x, a[0]), lambda x: leaky(a[row] + x[col]) @ a[0]
        ),
        "CSR.gatv2 with features": attention(
            lambda x: csr().gatv2(a, x, a[0], edge=edge),
            lambda x: leaky(a[row] + x[col] + edge) @ a[0],
        ),
        "a layer's attention": attention(
            layer, lambda x: leaky((torch.cat([x, a[COLS:]]) @ a[1])[row] + (x @ a[0])[col])
        ),
        "dropout of attention": lambda: (
            csr().gat(a[:, 0], x[:, 0], x, dropout=1, return_weights=True),
            (torch.zeros_like(a), torch.zeros_like(values)),
        ),
        "neighbor_list": close_pairs,
        "knn": nearest(x),
        "knn of many points": nearest(random(9000, 3)),
        "fps": lambda: (cluster.fps(x, None, 0.5, False)[1], (x - x[0]).norm(dim=1).argmax()),
        "scatter_sum": both(
            lambda v: scatter.scatter_sum(v, row), lambda v: dense(v).sum(1), values.float()
        ),
        "scatter_max": both(
            lambda v: scatter.scatter_max(v, row)[0], lambda v: dense(v, -torch.inf).amax(1), values
        ),
        "scatter_mul": both(
            lambda v: scatter.scatter_mul(v, row), lambda v: dense(v, 1).prod(1), values
        ),
        "scatter_softmax": both(
            lambda v: scatter.scatter_softmax(v, row),
            lambda v: dense(v, -torch.inf).softmax(1)[row, col],
            values.float(),
        ),
        "segment_reduce": both(
            lambda v: torch_ext.segment_reduce(v, indptr, "max"),
            lambda v: dense(v, -torch.inf).amax(1),
            values,
        ),
        "segment_gather": both(
            lambda a: torch_ext.segment_gather(a, indptr, len(row)), lambda a: a[row], a
        ),
        "segment_softmax": both(
            lambda v: torch_ext.segment_softmax(v, indptr),
            lambda v: dense(v, -torch.inf).softmax(1)[row, col],
            values,
        ),
    }


def check(device: str) -> dict[str, str | None]:
    """What went wrong with each, or None."""
    errors: dict[str, str | None] = {}
    for name, run in _checks(device).items():
        try:
            torch.testing.assert_close(*run())
            errors[name] = None
        # The report is for when something is broken, in whatever way.
        except Exception as error:
            errors[name] = " ".join(str(error).split())[:300]
    return errors
