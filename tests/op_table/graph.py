"""The segment and sparse-matrix ops."""

import references
import torch
from inputs import FLOATS, Call, numbers, random_csr

from op_table.row import Op

REDUCTIONS = ["sum", "mean", "max", "min"]
FEATURES = [(), (0,), (1,), (7,), (16,), (2, 4), (3, 5), (136,)]
# Rows that are empty, that end a span, and that reach over several.
LENGTHS = [3, 0, 0, 1, 70, 9, 0, 700, 16, 0]
COLS = 11


def small(shape, dtype=torch.float32):
    """Whole numbers, whose sums are exact in any order, and which often tie."""
    return numbers(shape, dtype, 6)


def layouts():
    """(indptr, number of entries, edge_ids, features, dtype)"""
    indptr, indices = random_csr(LENGTHS, COLS, sort=False)
    size = len(indices)
    for features in FEATURES:
        yield indptr, size, None, features, torch.float32
        yield indptr.int() + 2, size + 5, torch.randperm(size + 5), features, torch.float32
    for dtype in FLOATS:
        for features in [(3,), (2, 8)]:
            yield indptr, size, torch.randperm(size, dtype=torch.int32), features, dtype
    for offsets, size in [([0], 0), ([0], 2), ([0, 0, 0], 0), ([1, 1], 3)]:
        yield torch.tensor(offsets), size, None, (4,), torch.float32


def typical_ranges(n):
    """Ranges of up to 4 rows, and the number of rows."""
    indptr, indices = random_csr(torch.arange(n) % 5, 1, sort=False)
    return indptr, len(indices)


def src_sized(n, *options):
    indptr, size = typical_ranges(n)
    return Call(small((size, 3)), indptr, *options)


def src_samples(*options):
    for indptr, size, edge_ids, features, dtype in layouts():
        yield Call(small((size, *features), dtype), indptr, *options, edge_ids=edge_ids)


def src_bad(*options):
    src, indptr = torch.zeros(3, 2), torch.tensor([0, 1, 2, 3])
    yield Call(src.long(), indptr, *options), "dtype of src must be float16, .* got int64"
    yield Call(src[0, 0], indptr, *options), "src must have at least 1 dimension"
    yield Call(src, indptr[None], *options), "indptr must be 1-D"
    yield Call(src, indptr[:0], *options), "indptr must have one offset more"
    yield Call(src, indptr, *options, edge_ids=indptr), "edge_ids must have a row for each of the 3"


def reduce_bad():
    yield from src_bad()
    yield src_sized(4, "prod"), "reduce must be 'sum', 'mean', 'max' or 'min', got 'prod'"


def gather_samples():
    for indptr, size, edge_ids, features, dtype in layouts():
        yield Call(small((len(indptr) - 1, *features), dtype), indptr, size, edge_ids=edge_ids)


def gather_bad():
    yield from src_bad(3)
    yield Call(torch.zeros(2), torch.arange(2), 1), r"each of the 1 ranges, got shape \[2\]"
    yield Call(torch.zeros(1), torch.arange(2), -1), "size must not be negative"


def with_centres(call):
    src, indptr = call.args
    centres = small((max(indptr.numel() - 1, 0), *src.shape[1:])).to(src.dtype)
    return Call(src, centres, indptr, **call.kwargs)


def centre_bad():
    yield from ((with_centres(call), message) for call, message in src_bad())
    src, centres, indptr = with_centres(src_sized(4)).args
    yield Call(src, centres[1:], indptr), "centres must have a row for each of the 4 ranges"
    yield Call(src, centres.double(), indptr), "centres must have the dtype of src"
    yield Call(src, centres[:, 1:], indptr), "centres and src must match in all but the first"


def typical_matrix(n):
    indptr, size = typical_ranges(n)
    return indptr, torch.randint(n + 2, (size,)), torch.randperm(size)


def spmm_sized(n, reduce):
    matrix = typical_matrix(n)
    return Call(*matrix, small((n + 2, 2, 3)), small((len(matrix[1]), 2)), reduce)


def matrices():
    for indptr, size, edge_ids, features, dtype in layouts():
        # The column of an entry in no row means nothing.
        indices = torch.full((size,), -1, dtype=indptr.dtype)
        indices[indptr[0] : indptr[-1]].random_(COLS)
        yield (indptr, indices, edge_ids), features, dtype


def spmm_samples(reduce):
    for matrix, features, dtype in matrices():
        for heads in {(), features[:1], features}:
            values = small((len(matrix[1]), *heads), dtype)
            yield Call(*matrix, small((COLS, *features), dtype), values, reduce)
        yield Call(*matrix, small((COLS, *features), dtype), None, reduce)
    yield Call(*matrix, small((COLS, 5)), small((len(matrix[1]), 1)), reduce)


def spmm_bad():
    *matrix, x, values, _ = spmm_sized(4, "sum").args
    yield Call(*matrix, x.int()), "dtype of x"
    yield Call(*matrix, x, values.half()), "values must have the dtype of x, float32, got float16"
    yield Call(*matrix, x, values[1:]), r"each of the 6 entries, got shape \[5, 2\]"
    yield Call(*matrix, x[:, 0], values), r"values must be \[nnz\], or .* got \[6, 2\] for \[6, 3\]"
    yield Call(*matrix, x, values, "prod"), "reduce must be"
    yield Call(*matrix, x, winners=x.int()), "winners must have a row for each of the 4"
    yield Call(*matrix, x, None, "sum", *matrix), "x must have a row for each of the 4 columns"


def sddmm_sized(n, op):
    return Call(*typical_matrix(n), small((n, 2, 3)), small((n + 2, 2, 3)), op)


def sddmm_samples(op):
    for matrix, features, dtype in matrices():
        if features or op == "add":
            a, b = (small((rows, *features), dtype) for rows in [len(matrix[0]) - 1, COLS])
            yield Call(*matrix, a, b, op)


def sddmm_bad():
    *matrix, a, b, _ = sddmm_sized(4, "dot").args
    yield Call(*matrix, b, b), "a must have a row for each of the 4 rows"
    yield Call(*matrix, a, b.double()), "b must have the dtype of a"
    yield Call(*matrix, a, b[:, :1]), "b and a must match in all but the first dimension"
    yield Call(*matrix, a[:, 0, 0], b[:, 0, 0]), "need a dimension of features"
    yield Call(*matrix, a, b, "mul"), "op must be 'dot' or 'add', got 'mul'"


def as_winners(call):
    return Call(*call.args[:5], call.args[5] == "min")


def winner_samples():
    yield from map(as_winners, [*spmm_samples("max"), *spmm_samples("min")])
    for call in src_samples():
        yield Call(call.args[1], None, call.kwargs["edge_ids"], call.args[0], None, False)


def rows_for(reduce):
    options = {"variant": reduce, "is_exact": reduce != "mean"}
    yield Op(
        "segment_reduce",
        references.segment_reduce,
        lambda n: src_sized(n, reduce),
        lambda: src_samples(reduce),
        reduce_bad,
        differentiable=(0,),
        **options,
    )
    yield Op(
        "csr_spmm",
        references.csr_spmm,
        lambda n: spmm_sized(n, reduce),
        lambda: spmm_samples(reduce),
        spmm_bad,
        differentiable=(3, 4),
        **options,
    )


ROWS = [
    *(row for reduce in REDUCTIONS for row in rows_for(reduce)),
    Op(
        "segment_gather",
        references.segment_gather,
        lambda n: Call(small((n, 3)), *typical_ranges(n)),
        gather_samples,
        gather_bad,
        differentiable=(0,),
    ),
    Op(
        "segment_softmax",
        references.segment_softmax,
        src_sized,
        src_samples,
        src_bad,
        differentiable=(0,),
        is_exact=False,
    ),
    Op(
        "_segment_centre",
        references.segment_centre,
        lambda n: with_centres(src_sized(n)),
        lambda: map(with_centres, src_samples()),
        centre_bad,
        differentiable=(0, 1),
    ),
    *(
        Op(
            "csr_sddmm",
            references.csr_sddmm,
            lambda n, op=op: sddmm_sized(n, op),
            lambda op=op: sddmm_samples(op),
            sddmm_bad,
            differentiable=(3, 4),
            variant=op,
        )
        for op in ["dot", "add"]
    ),
    Op(
        "_winners",
        references.winners,
        lambda n: as_winners(spmm_sized(n, "max")),
        winner_samples,
        lambda: [(Call(torch.arange(2), None, None, torch.arange(1), None, False), "dtype of x")],
    ),
]
