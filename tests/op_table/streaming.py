import references
import torch
from inputs import FLOATS, INTEGERS, MANY_DIMS, Call

from op_table.row import Op


def fill_samples():
    for dtype in [*FLOATS, *INTEGERS, torch.bool]:
        yield Call(torch.zeros(5, 37, dtype=dtype), 3)
    for shape in [(), (0,), (3, 0, 2), (1,), (70_001,), MANY_DIMS]:
        yield Call(torch.zeros(shape), -1.5)
    yield Call(torch.zeros(3), float("nan"))
    yield Call(torch.zeros(3, dtype=torch.int64), 2**63 - 1)
    yield Call(torch.ones(3, dtype=torch.bool), False)


def fill_bad():
    yield Call(torch.zeros(2, dtype=torch.complex64), 1), "dtype of tensor .* got complex64"
    yield Call(torch.zeros(2, dtype=torch.int8), 300), "value must fit the dtype int8, got 300"
    yield Call(torch.zeros(2, dtype=torch.int32), float("nan")), "value must fit the dtype int32"
    yield Call(torch.zeros(2), 1j), "value must fit the dtype float32"


def with_last(tensor, value):
    tensor.view(-1)[-1:] = value
    return tensor


def all_true_samples():
    for dtype in [torch.bool, torch.int8, torch.uint8]:
        for shape in [(), (0,), (7, 33), (70_001,), MANY_DIMS]:
            yield Call(torch.ones(shape, dtype=dtype))
            yield Call(with_last(torch.ones(shape, dtype=dtype), 0))


def all_finite_samples():
    for dtype in FLOATS:
        for last in [torch.finfo(dtype).max, float("inf"), float("-inf"), float("nan")]:
            yield Call([torch.randn(9, 5), with_last(torch.ones(7, 33, dtype=dtype), last)])
    for shape in [(), (0,), (70_001,), MANY_DIMS]:
        yield Call([torch.randn(shape)])
        yield Call([with_last(torch.randn(shape), float("nan"))])


ROWS = [
    Op("fill_", references.fill_, lambda n: Call(torch.randn(n, 5), 3), fill_samples, fill_bad),
    Op(
        "all_true",
        references.all_true,
        lambda n: Call(torch.rand(n, 5) > 0.7 / (5 * n)),
        all_true_samples,
        lambda: [(Call(torch.ones(2)), "flags must be bool, int8 or uint8, got float32")],
    ),
    Op(
        "all_finite",
        references.all_finite,
        lambda n: Call([torch.randn(n, 5).half(), (torch.rand(n + 3) - 0.7 / n).log()]),
        all_finite_samples,
        lambda: [(Call([torch.ones(2), torch.arange(2)]), r"tensors\[1\] must be .* got int64")],
    ),
]
