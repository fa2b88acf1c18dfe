"""The grouping ops, and the scatters of whole rows."""

import references
import torch
from inputs import FLOATS, Call

from op_table.graph import small
from op_table.row import Op

# On a CPU, the first two take atomics and the rest are grouped.
FEATURES = [(), (2, 2), (0,), (7,), (2, 4)]
# A result of this shape is too large for atomics on a GPU too.
MANY_GROUPS, WIDE = 1300, 136


def long_index():
    """With empty groups, and one that spans cut."""
    return torch.tensor([0, 3, 3, 3, 3, 3, 3, 4, 8])[torch.randint(9, (800,))], 11


def sized(n, *options):
    return Call(small((2 * n + 1, 3)), torch.randint(n, (2 * n + 1,)), n, *options)


def samples(*options, with_groups=True):
    index, size = long_index()
    for features in FEATURES:
        yield Call(small((len(index), *features)), index, size, *options)
    yield Call(small((len(index), WIDE)), index, MANY_GROUPS, *options)
    for dtype in FLOATS:
        for features in [(3,), (2, 8)]:
            yield Call(small((60, *features), dtype), index[:60].int(), size, *options)
    for count, size in [(0, 0), (0, 3), (1, 1)]:
        yield Call(small((count, 2)), torch.zeros(count, dtype=torch.long), size, *options)
    if with_groups:
        for width, size in [(2, 11), (WIDE, MANY_GROUPS)]:
            groups = references.group_index(index[:50], size)
            yield Call(small((50, width)), index[:50], size, *options, *groups)


def bad(*options):
    src, index, size = sized(4).args
    yield Call(src.long(), index, size, *options), "dtype of src must be float16"
    yield Call(src, index[None], size, *options), "index must be 1-D"
    yield Call(src, index.float(), size, *options), "dtype of index"
    yield Call(src[1:], index, size, *options), "src must have a row for each of the 9 ids"
    yield Call(src, index, -1, *options), "size must not be negative"


def as_gather(call):
    src, index, size, *groups = call.args
    return Call(small((size, *src.shape[1:]), src.dtype), index, *groups)


def of_signs(call):
    """Their products are exact."""
    return Call(call.args[0].sign() + (call.args[0] == 0), *call.args[1:])


def edges_sized(n):
    return Call(torch.randint(n, (2, 3 * n + 1)), 1, n + 3, n, True, True, True)


def edge_samples():
    # The last is too long for a counting sort on a GPU.
    for count, targets, sources in [(0, 0, 0), (0, 3, 2), (900, 300, 7), (5000, 256, 1000)]:
        for flags in range(8):
            ends = [torch.randint(max(nodes, 1), (count,)) for nodes in (targets, sources)]
            edges = torch.stack(ends).to(torch.int32 if flags % 3 else torch.int64)
            loops, ids, transposed = (bool(flags & bit) for bit in (1, 2, 4))
            yield Call(edges, 0, targets, sources, loops, ids, transposed)
    for ids, loops, sorted_row in [(False, True, -1), (True, True, 0), (True, False, 0)]:
        edges = torch.stack([torch.randint(70, (70_000,)).sort()[0], torch.randint(64, (70_000,))])
        yield Call(edges, 1, 64, 70, loops, ids, True, sorted_row)


def edges_bad():
    edges, _, *rest = edges_sized(4).args
    yield Call(edges.T, 1, *rest), r"edge_index must have shape \[2, edges\], got \[13, 2\]"
    yield Call(edges.float(), 1, *rest), "dtype of edge_index"
    yield Call(edges, 2, *rest), "target_row must be 0 or 1"


ROWS = [
    Op("_group_edges", references.group_edges, edges_sized, edge_samples, edges_bad),
    Op("_scatter_sum", references.scatter_sum, sized, samples, bad, differentiable=(0,)),
    Op(
        "_scatter_softmax",
        references.scatter_softmax,
        sized,
        samples,
        bad,
        differentiable=(0,),
        is_exact=False,
    ),
    Op(
        "_scatter_extreme",
        references.scatter_extreme,
        lambda n: sized(n, False),
        lambda: [*samples(False), *samples(True)],
        lambda: bad(True),
        differentiable=(0,),
        as_one=lambda values, positions: values + (positions % 64).to(values.dtype),
    ),
    Op(
        "_scatter_product",
        references.scatter_product,
        lambda n: of_signs(sized(n)),
        lambda: map(of_signs, samples(with_groups=False)),
        bad,
    ),
    Op(
        "_gather_rows",
        lambda src, index, *_: src[index.long()],
        lambda n: as_gather(sized(n)),
        lambda: map(as_gather, samples()),
        lambda: [(Call(small((3,)), torch.zeros(1, 1, dtype=torch.long)), "index must be 1-D")],
        differentiable=(0,),
    ),
]
