import references
import torch
from inputs import FLOATS, INTEGERS, MANY_DIMS, Call, numbers, random_csr

from op_table.row import Op


def find_sized(n):
    indptr, indices = random_csr(torch.arange(n) % 7, 8, sort=False)
    return Call(indptr, indices, torch.randint(n, (n + 3, 1)), torch.randint(8, (n + 5,)))


def find_samples():
    lengths = [3, 0, 1, 70, 9, 0, 700, 16]
    for sort in [False, True]:
        for width, query_width in [(torch.int32, torch.int64), (torch.int64, torch.int32)]:
            indptr, indices = random_csr(lengths, 90, sort=sort, dtype=width)
            rows = torch.randint(8, (5, 40), dtype=query_width)
            cols = torch.randint(-2, 92, (5, 40), dtype=query_width)
            yield Call(indptr, indices, rows, cols, sorted_indices=sort)
            edge_ids = torch.randperm(len(indices), dtype=query_width)
            yield Call(indptr.long(), indices, rows, cols.int(), edge_ids, sorted_indices=sort)
            if sort:
                table = references.csr_hash_index(indptr, indices, edge_ids)
                yield Call(
                    indptr, indices, rows, cols, edge_ids, sorted_indices=True, hash_index=table
                )
    for rows, cols in [((), ()), ((0,), (0,)), ((6, 1), (9,)), ((), (3,)), (MANY_DIMS, MANY_DIMS)]:
        yield Call(indptr, indices, torch.randint(8, rows), torch.randint(90, cols))
    yield Call(*random_csr([0, 0], 5, sort=True), torch.tensor([1, 0]), torch.tensor([0, 3]))


def find_bad():
    indptr, indices, cells = torch.tensor([0, 2]), torch.tensor([4, 5]), torch.tensor([0, 0, 0])
    yield Call(indptr.float(), indices, cells, cells), "dtype of indptr must be int32 or int64"
    yield Call(indptr, indices, cells, cells.short()), "dtype of cols .* got int16"
    yield Call(indptr[:0], indices, cells, cells), "indptr must have one offset more"
    yield Call(indptr, indices[None], cells, cells), r"indices must be 1-D, got shape \[1, 2\]"
    yield Call(indptr, indices, cells, cells[:2]), r"must broadcast, got shapes \[3\] and \[2\]"
    yield Call(indptr, indices, cells, cells, cells), "edge_ids must have the shape of indices"
    yield Call(indptr, indices, cells, cells, hash_index=cells), "hash_index must be what csr_hash"


def with_values(call, features=(), dtype=torch.float32, **options):
    indptr, indices, *cells = call.args
    values = numbers((indices.numel(), *features), dtype)
    return Call(indptr, indices, values, *cells, **call.kwargs, **options)


def lookup_samples():
    for call in find_samples():
        yield with_values(call, fill_value=-2.5)
    for dtype in [*FLOATS, *INTEGERS]:
        yield with_values(find_sized(9), (16,), dtype, fill_value=7)
    for features in [(0,), (1,), (7,), (2, 4), MANY_DIMS]:
        yield with_values(find_sized(9), features, fill_value=float("-inf"))


def lookup_bad():
    for call, message in find_bad():
        yield with_values(call), message
    indptr, indices, rows, cols = find_sized(4).args
    yield Call(indptr, indices, torch.zeros(7), rows, cols), "each of the 6 indices, got 7"
    yield Call(indptr, indices, torch.zeros(()), rows, cols), "values must have at least 1"
    yield Call(indptr, indices, indices, rows, cols, fill_value=1e30), "fill_value must fit"


def as_backward(call):
    indptr, indices, values, rows, cols, *edge_ids = call.args
    shape = (*torch.broadcast_shapes(rows.shape, cols.shape), *values.shape[1:])
    # Sums of small whole numbers are exact in any order.
    grad = numbers(shape, values.dtype, 6)
    sort = call.kwargs.get("sorted_indices", False)
    return Call(
        indptr,
        indices,
        grad,
        rows,
        cols,
        *(edge_ids or [None]),
        len(values),
        sort,
        call.kwargs.get("hash_index"),
    )


def backward_bad():
    indptr, indices, grad, *rest = as_backward(with_values(find_sized(4))).args
    yield Call(indptr, indices, grad[1:], *rest), r"grad's shape must start with \[7, 9\]"
    yield Call(indptr, indices, grad.long(), *rest), "dtype of grad"


ROWS = [
    Op("csr_find", references.csr_find, find_sized, find_samples, find_bad),
    Op(
        "csr_lookup",
        references.csr_lookup,
        lambda n: with_values(find_sized(n), (2,), fill_value=-1),
        lookup_samples,
        lookup_bad,
        differentiable=(2,),
    ),
    Op(
        "_csr_lookup_backward",
        references.csr_lookup_backward,
        lambda n: as_backward(with_values(find_sized(n), (2,))),
        lambda: [as_backward(c) for c in lookup_samples() if c.args[2].is_floating_point()],
        backward_bad,
        differentiable=(2,),
    ),
]
