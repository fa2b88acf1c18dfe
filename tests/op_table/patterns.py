"""The ops that convert, sort, index and sample a pattern."""

import references
import torch
from inputs import MANY_DIMS, Call, random_csr

from op_table.row import Op

WIDTHS = [torch.int32, torch.int64]
ROW_LENGTHS = [
    [],
    [0],
    [5],
    [0, 0, 3, 0, 1, 70, 0, 0],
    [2, 9000, 1],
    [1, *[0] * 5000, 2],
    [1] * 4099,
]


def typical_csr(n):
    return random_csr(torch.arange(n) % 7, n + 9, sort=True)


def csr_samples():
    for lengths in ROW_LENGTHS:
        for dtype in WIDTHS:
            yield random_csr(lengths, 90, sort=True, dtype=dtype)


def bad_patterns():
    indptr, indices = typical_csr(4)
    yield (indptr.float(), indices), "dtype of indptr must be int32 or int64, got float32"
    yield (indptr[:0], indices), "indptr must have one offset more"
    yield (indptr, indices[None]), r"indices must be 1-D, got shape \[1, 6\]"


def index_samples():
    for indptr, indices in csr_samples():
        yield Call(references.ptr_to_index(indptr, len(indices)), len(indptr) - 1)


def index_bad():
    yield Call(torch.zeros(2), 1), "dtype of index"
    yield Call(torch.zeros(2, 2, dtype=torch.long), 1), "index must be 1-D"
    yield Call(torch.arange(2), -1), "number of rows must not be negative, got -1"


def ptr_samples():
    for indptr, indices in csr_samples():
        yield Call(indptr, len(indices))
        yield Call(indptr + 2, len(indices) + 5)


def sort_sized(n):
    return Call(torch.randint(n, (3 * n + 1,)), torch.randint(n + 4, (3 * n + 1,)), n, n + 4)


def sort_samples():
    for count, rows, cols in [(0, 0, 0), (0, 3, 2), (9, 1, 1), (500, 7, 9), (20_000, 300, 2**40)]:
        row, col = (torch.randint(max(size, 1), (count,)) for size in [rows, cols])
        yield Call(row.int(), col, rows, cols)


def sort_bad():
    ids = torch.arange(3)
    yield Call(ids, ids[:2], 3, 3), r"col must have the shape of row, \[3\], got \[2\]"
    yield Call(ids, ids.float(), 3, 3), "dtype of col"
    yield Call(ids, ids, 3, -3), "number of columns must not be negative"
    yield Call(ids, ids, 2**31 + 1, 2**31), r"at most 2\*\*62 cells"


def transpose_samples():
    for indptr, indices in csr_samples():
        yield Call(indptr, indices, None, 90)
        # Entries in no row, whose columns mean nothing.
        padded = torch.nn.functional.pad(indices, (2, 3), value=-7)
        yield Call(indptr + 2, padded, torch.randperm(len(padded)), 128)


def hash_samples():
    for indptr, indices in csr_samples():
        yield Call(indptr, indices)
        yield Call(indptr, indices, torch.randperm(len(indices)))


def seed():
    return torch.randint(-(2**63), 2**63 - 1, (2,))


def distinct_csr(n):
    return references.csr_distinct(*typical_csr(n), n + 9)


def negatives_samples():
    for indptr, indices in csr_samples():
        if 1 < len(indptr) < 100:
            yield Call(*references.csr_distinct(indptr, indices, 90), 91, 70, seed())
    yield Call(*distinct_csr(5), 14, 0, seed())


def negatives_bad():
    for pattern, message in bad_patterns():
        yield Call(*pattern, 13, 1, seed()), message
    yield Call(*distinct_csr(4), 13, -1, seed()), "count must not be negative, got -1"
    yield Call(*distinct_csr(4), 13, 1, seed()[:1]), r"seed must have shape \[2\], got \[1\]"
    yield Call(*distinct_csr(4), 13, 1, seed().int()), "dtype of seed must be int64"


def negative_cols_samples():
    for shape, k in [((), 1), ((0,), 3), ((4,), 0), ((30,), 5), (MANY_DIMS, 2)]:
        yield Call(*distinct_csr(9), 18, torch.randint(9, shape, dtype=torch.int32), k, seed())


def negative_cols_bad():
    yield Call(*distinct_csr(4), 13, torch.zeros(1), 1, seed()), "dtype of rows"
    yield Call(*distinct_csr(4), 13, torch.arange(1), -1, seed()), "k must not be negative"


def upper_sized(n):
    """Each row but the last has a random cell on or above the diagonal."""
    cols = torch.maximum(torch.randint(n, (n - 1,)), torch.arange(n - 1))
    return Call(torch.arange(n + 1).clamp(max=n - 1), cols, 2 * n, seed(), True)


def within(calls):
    return [Call(*call.args, 3, 13) for call in calls]


ROWS = [
    *(
        Op(
            name,
            references.index_to_ptr,
            lambda n: Call(torch.randint(n, (3 * n,)).sort().values, n),
            index_samples,
            index_bad,
        )
        for name in ["index_to_ptr", "_trusted_index_to_ptr"]
    ),
    Op(
        "ptr_to_index",
        references.ptr_to_index,
        lambda n: Call(torch.randint(3 * n, (n,)).sort().values, 3 * n),
        ptr_samples,
        lambda: [
            (Call(torch.arange(0), 0), "indptr must have one offset more"),
            (Call(torch.arange(2), -1), "size must not be negative, got -1"),
        ],
    ),
    Op("csr_sort", references.csr_sort, sort_sized, sort_samples, sort_bad),
    Op(
        "_csr_of_edges",
        references.csr_of_edges,
        lambda n: Call(*sort_sized(n).args, True),
        lambda: [Call(*call.args, loops) for call in sort_samples() for loops in [False, True]],
        lambda: [(Call(*call.args, True), message) for call, message in sort_bad()],
    ),
    Op(
        "_group_index",
        references.group_index,
        lambda n: Call(*sort_sized(n).args[::2]),
        lambda: [Call(*call.args[::2]) for call in sort_samples()],
        index_bad,
    ),
    Op(
        "_csr_transpose",
        references.csr_transpose,
        lambda n: Call(*typical_csr(n), None, n + 9),
        transpose_samples,
        lambda: [(Call(*pattern, None, 13), message) for pattern, message in bad_patterns()],
    ),
    Op(
        "csr_distinct",
        references.csr_distinct,
        lambda n: Call(*typical_csr(n), n + 9, True),
        lambda: [Call(*csr, 90, add) for csr in csr_samples() for add in [False, True]],
        lambda: [(Call(*pattern, 13), message) for pattern, message in bad_patterns()],
    ),
    Op(
        "csr_hash_index",
        references.csr_hash_index,
        lambda n: Call(*typical_csr(n)),
        hash_samples,
        lambda: [(Call(*pattern), message) for pattern, message in bad_patterns()],
    ),
    Op(
        "csr_sample_negatives",
        references.csr_sample_negatives,
        lambda n: Call(*distinct_csr(n), n + 9, 2 * n, seed()),
        negatives_samples,
        negatives_bad,
    ),
    Op(
        "csr_sample_negative_cols",
        references.csr_sample_negative_cols,
        lambda n: Call(*distinct_csr(n), n + 9, torch.randint(n, (n + 2,)), 3, seed()),
        negative_cols_samples,
        negative_cols_bad,
    ),
    Op(
        "_upper_negatives",
        references.upper_negatives,
        upper_sized,
        lambda: [upper_sized(n) for n in [2, 9, 70]],
        lambda: [(Call(*csr, 1, seed(), True), message) for csr, message in bad_patterns()],
    ),
    Op(
        "_negative_cols_within",
        references.csr_sample_negative_cols,
        lambda n: Call(*distinct_csr(n), n + 9, torch.randint(n, (n + 2,)), 3, seed(), 2, n + 7),
        lambda: within(negative_cols_samples()),
        lambda: [(*within([call]), message) for call, message in negative_cols_bad()],
    ),
]
