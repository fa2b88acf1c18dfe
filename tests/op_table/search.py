import references
import torch
from inputs import FLOATS, INTEGERS, MANY_DIMS, Call, numbers, sorted_numbers

from op_table.row import Op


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
    yield Call(sorted_numbers((50,), torch.float16), numbers((30,), torch.int64))
    yield Call(torch.tensor([False, True, True]), torch.tensor([True, False]))


def search_bad():
    keys = torch.zeros(2, 3)
    yield Call(torch.tensor(1.0), keys), "sorted.* must have at least 1 dimension"
    yield Call(keys, torch.zeros(3, 3)), r"all but the last dimension.*\[3, 3\] and \[2, 3\]"
    yield Call(keys, torch.zeros(2)), "all but the last dimension"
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


ROWS = [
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
]
