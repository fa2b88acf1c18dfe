"""The ops that are most of a layer."""

import itertools

import references
import torch
from inputs import Call

from op_table.attention import gentle
from op_table.graph import COLS, matrices, small, typical_ranges
from op_table.row import Op


def square(n):
    indptr, size = typical_ranges(n)
    return indptr, torch.randint(n, (size,)), None, None


def square_matrices():
    for (indptr, indices, _), features, dtype in matrices():
        nodes = len(indptr) - 1
        columns = torch.where(indices < 0, indices, indices % max(nodes, 1))
        yield (indptr, columns, None, None), nodes, features, dtype


def propagate_sized(n):
    return Call(*square(n), small((n, 2, 3)), small((2, 3)), "both", None, gentle((1,)))


def propagate_samples():
    norms = itertools.cycle(["none", "rows", "cols", "both", "both"])
    for number, (matrix, nodes, features, dtype) in enumerate(square_matrices()):
        bias = small(features, dtype) if number % 3 else None
        eps = gentle((1,), dtype) if number % 2 else None
        yield Call(*matrix, small((nodes, *features), dtype), bias, next(norms), None, eps)


def propagate_bad():
    *matrix, x, bias, _, _, eps = propagate_sized(4).args
    yield Call(*matrix, x, bias[0], "none"), r"bias must have the shape of a row of x, \[2, 3\]"
    yield Call(*matrix, x, bias.double(), "none"), "bias must have the dtype of x"
    yield Call(*matrix, x[1:], bias, "both"), "x must have a row for each of the 4 degrees"
    yield Call(*matrix, x, bias, "left"), "norm must be"
    yield Call(*matrix, x, bias, "none", None, eps[0]), r"eps must have shape \[1\]"
    yield Call(*matrix, x, bias, "none", None, eps.double()), "eps must have the dtype of x"
    yield Call(*matrix, x[1:], bias, "none", None, eps), "x must have a row for each of the 4 rows"


def combined_sized(n):
    indptr, indices, _, _ = square(n)
    operands = small((n, 2, 3)), small((len(indices), 2, 3))
    ids = torch.randperm(len(indices))
    return Call(indptr, indices, ids, None, None, None, *operands, True, True, False, gentle((1,)))


def combined_samples():
    flags = itertools.cycle(itertools.product([True, False], repeat=3))
    for matrix, features, dtype in [*matrices(), *list(matrices())[:11]]:
        operands = (small((rows, *features), dtype) for rows in (COLS, len(matrix[1])))
        yield Call(*matrix, None, None, None, *operands, *next(flags), None)
    for matrix, nodes, features, dtype in filter(lambda one: one[1] > 0, square_matrices()):
        operands = (small((rows, *features), dtype) for rows in (nodes, len(matrix[1])))
        yield Call(*matrix, None, None, *operands, *next(flags), gentle((1,), dtype))


def combined_bad():
    *matrix, x, values = combined_sized(4).args[:8]
    flags = True, True, False, None
    yield Call(*matrix, x, values[:, :1], *flags), "values and x must match in all but the first"
    yield (
        Call(*matrix, x, values[1:], *flags),
        "values must have a row for each of the",
    )
    yield Call(*matrix, x, values.half(), *flags), "values must have the dtype of x"
    yield Call(*matrix, x, values, *flags[:3], gentle((2,))), r"eps must have shape \[1\]"


def with_grad(call, of_values=True):
    x = call.args[6]
    return Call(*call.args, small((len(call.args[0]) - 1, *x.shape[1:]), x.dtype), of_values)


ROWS = [
    Op(
        "_propagate",
        references.propagate,
        propagate_sized,
        propagate_samples,
        propagate_bad,
        differentiable=(4, 5, 8),
        is_exact=False,
        has_long_sums=True,
    ),
    Op(
        "_combined_sum",
        references.combined_sum,
        combined_sized,
        combined_samples,
        combined_bad,
        differentiable=(6, 7, 11),
        is_exact=False,
        has_long_sums=True,
    ),
    Op(
        "_combined_sum_backward",
        references.combined_sum_backward,
        lambda n: with_grad(combined_sized(n)),
        lambda: map(with_grad, combined_samples(), itertools.cycle([True, True, False])),
        lambda: [(with_grad(call), message) for call, message in combined_bad()],
        is_exact=False,
        has_long_sums=True,
    ),
]
