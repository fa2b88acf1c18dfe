"""One row for each registered op. The contract tests run over every row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pytest
import references
import torch
from inputs import FLOATS, INTEGERS, Call, numbers, random_csr, sorted_numbers

import torch_ext

MANY_DIMS = (2,) * 8


@dataclass(frozen=True)
class Op:
    name: str
    reference: Callable
    # A typical call, all of whose sizes grow with n.
    sized: Callable[[int], Call]
    # Calls that cover the op's dtypes, shapes and options.
    samples: Callable[[], Iterable[Call]]
    # Calls that must be refused, each with a pattern for the message.
    bad: Callable[[], Iterable[tuple[Call, str]]]
    # Which argument has a gradient.
    differentiable: int | None = None

    @property
    def overload(self):
        packet, _, overload = self.name.partition(".")
        return getattr(getattr(torch.ops.torch_ext, packet), overload or "default")

    @property
    def function(self):
        """As users call it."""
        packet = self.name.partition(".")[0]
        return self.overload if packet.startswith("_") else getattr(torch_ext, packet)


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


def search_sized(n):
    return Call(sorted_numbers((n,), torch.float32), numbers((n + 3, 5), torch.float32))


def search_samples():
    for dtype in [*FLOATS, *INTEGERS]:
        yield Call(sorted_numbers((50,), dtype), numbers((4, 60), dtype))
    shapes = [((0,), (3,)), ((1,), (200,)), ((9,), ()), ((9,), (2, 0)), ((9,), MANY_DIMS)]
    shapes += [((2, 3, 20), (2, 3, 7)), ((3, 0), (3, 4)), ((0, 5), (0, 2)), ((3, 300), (3, 500))]
    for keys, values in shapes:
        yield Call(sorted_numbers(keys, torch.int32), numbers(values, torch.int32), out_int32=True)
    yield Call(sorted_numbers((50,), torch.int32), numbers((30,), torch.int64))
    yield Call(torch.tensor([False, True, True]), torch.tensor([True, False]))


def search_bad():
    keys = torch.zeros(2, 3)
    yield Call(torch.tensor(1.0), keys), "sorted.* must have at least 1 dimension"
    yield Call(keys, torch.zeros(3, 3)), r"all but the last dimension.*\[3, 3\] and \[2, 3\]"
    yield Call(keys, torch.zeros(2)), "all but the last dimension"
    yield Call(keys, keys.long()), "has dtype float32 and .* has dtype int64"
    yield Call(keys.cfloat(), keys), "dtype of sorted.* got complex64"


def searchsorted_samples():
    yield from search_samples()
    keys, values = numbers((3, 40), torch.float32), numbers((3, 9), torch.float32)
    yield Call(keys, values, sorter=keys.argsort(), right=True)
    yield Call(keys.sort().values, values, side="right")
    yield Call(keys.sort().values, values, side="left")


def searchsorted_reference(keys, input, *, right=False, side=None, sorter=None, out_int32=False):
    bound = references.upper_bound if right or side == "right" else references.lower_bound
    keys = keys if sorter is None else keys.gather(-1, sorter)
    return bound(keys, torch.as_tensor(input), out_int32=out_int32)


def searchsorted_bad():
    yield from search_bad()
    keys = torch.zeros(3)
    yield Call(keys, keys, side="middle"), "side must be 'left' or 'right', got 'middle'"
    yield Call(keys, keys, side="left", right=True), "contradicts"
    yield Call(keys, keys, sorter=torch.arange(4)), r"sorter must have the shape .*\[3\], got \[4\]"
    yield Call(keys, keys, sorter=keys), "dtype of sorter"


def scalar_samples():
    for dtype in [torch.float32, torch.int64, torch.uint8]:
        for value in [7, -1000, 7.5, True, float("inf")]:
            yield Call(sorted_numbers((50,), dtype, 20), value, right=value == 7)


def swapped(call):
    return Call(*reversed(call.args), **call.kwargs)


def bucketize_samples():
    for call in search_samples():
        if call.args[0].dim() == 1:
            yield swapped(call)
            yield Call(*swapped(call).args, right=True)


def bucketize_reference(input, boundaries, **options):
    return searchsorted_reference(boundaries, input, **options)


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
    return Call(indptr, indices, grad, rows, cols, *(edge_ids or [None]), len(values), sort)


def backward_bad():
    indptr, indices, grad, *rest = as_backward(with_values(find_sized(4))).args
    yield Call(indptr, indices, grad[1:], *rest), r"grad's shape must start with \[7, 9\]"
    yield Call(indptr, indices, grad.long(), *rest), "dtype of grad"


OPS = [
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
    *(
        Op(name, getattr(references, name), search_sized, search_samples, search_bad)
        for name in ["lower_bound", "upper_bound", "binary_search"]
    ),
    Op(
        "searchsorted", searchsorted_reference, search_sized, searchsorted_samples, searchsorted_bad
    ),
    Op(
        "searchsorted.Scalar",
        searchsorted_reference,
        lambda n: Call(sorted_numbers((n,), torch.float32), 3),
        scalar_samples,
        lambda: [(Call(torch.zeros(2, 2), 1), "sorted_sequence must be 1-D")],
    ),
    Op(
        "bucketize",
        bucketize_reference,
        lambda n: swapped(search_sized(n)),
        bucketize_samples,
        lambda: [(Call(torch.zeros(2, 2), torch.zeros(2, 2)), "boundaries must be 1-D")],
    ),
    Op(
        "bucketize.Scalar",
        bucketize_reference,
        lambda n: Call(2, sorted_numbers((n,), torch.int32)),
        lambda: map(swapped, scalar_samples()),
        lambda: [(Call(1j, torch.zeros(2)), "input must be real")],
    ),
    Op("csr_find", references.csr_find, find_sized, find_samples, find_bad),
    Op(
        "csr_lookup",
        references.csr_lookup,
        lambda n: with_values(find_sized(n), (2,), fill_value=-1),
        lookup_samples,
        lookup_bad,
        differentiable=2,
    ),
    Op(
        "_csr_lookup_backward",
        references.csr_lookup_backward,
        lambda n: as_backward(with_values(find_sized(n), (2,))),
        lambda: [as_backward(c) for c in lookup_samples() if c.args[2].is_floating_point()],
        backward_bad,
        differentiable=2,
    ),
]

every_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
every_differentiable_op = pytest.mark.parametrize(
    "op", [op for op in OPS if op.differentiable is not None], ids=lambda op: op.name
)


def requiring_grad(op, call):
    if op.differentiable is not None:
        call.args[op.differentiable].requires_grad_()
    return call
