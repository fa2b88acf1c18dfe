"""A CPU takes a row's features a vector at a time, so each width and dtype has its own loops."""

import pytest
import references
import torch
from inputs import assert_close, assert_same, name_of, random_csr
from op_table.graph import REDUCTIONS

import torch_ext

ops = torch.ops.torch_ext
HALVES = [torch.float16, torch.bfloat16]
WIDTHS = [*range(1, 34), 47, 63, 64, 65, 72, 96, 97, 128, 133]
# One span at any width, so that every dtype adds in the same order.
LENGTHS = torch.tensor([3, 0, 1, 40, 7, 0, 2, 20])
NODES = len(LENGTHS)


def every_value(dtype):
    """With the subnormals, the infinities and every NaN."""
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize("width", [2, 3, 4, 7, 16, 75])
def test_sums_of_any_halves_round_as_torch_rounds_them(width, dtype):
    first = every_value(dtype).repeat(2)
    # Neighbours give ties, and strangers most else.
    second = torch.cat([every_value(dtype).roll(1), every_value(dtype)[torch.randperm(2**16)]])
    rows = len(first) // width
    first, second = (one[: rows * width].view(rows, width) for one in (first, second))
    pairs, indptr = torch.stack([first, second], 1).view(-1, width), torch.arange(rows + 1) * 2
    sums = first.float() + second.float()
    assert_same(torch_ext.segment_reduce(pairs, indptr), sums.to(dtype))
    assert_same(torch_ext.segment_reduce(pairs, indptr, "mean"), (sums / 2).to(dtype))
    assert_same(torch_ext.segment_reduce(pairs, indptr, "max"), first.maximum(second))


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize("width", [1, 4, 13])
def test_products_of_any_halves_round_as_torch_rounds_them(width, dtype):
    values, rows = every_value(dtype), torch.arange(2**16)
    factors, pattern = values[torch.randperm(2**16)], (torch.arange(2**16 + 1), rows, None)
    a, b = (torch.zeros(2**16, width, dtype=dtype) for _ in range(2))
    a[rows, rows % width], b[rows, rows % width] = values, factors
    products = (values.float() * factors.float()).to(dtype)
    assert_same(ops.csr_sddmm(*pattern, a, b), products)
    assert_same(ops.csr_spmm(*pattern, a, factors)[rows, rows % width], products)


def graph_jobs(library, indptr, indices):
    """Each takes two [nodes, width] tensors and a [entries]."""
    pattern, plain = (indptr, indices, None), (indptr, indices, None, None)
    propagate = references.propagate if library is references else ops._propagate
    return {
        "spmm": lambda x, _, values: torch.stack(
            [library.csr_spmm(*pattern, x, values, reduce) for reduce in REDUCTIONS]
        ),
        "segments": lambda x, *_: torch.stack(
            [library.segment_reduce(x[indices], indptr, reduce) for reduce in REDUCTIONS]
        ),
        "sddmm": lambda a, b, _: library.csr_sddmm(*pattern, a, b),
        "with a bias": lambda x, other, _: propagate(*plain, x, other[0], "both"),
        "with its own row": lambda x, _, eps: propagate(*plain, x, None, "none", None, eps[:1]),
    }


@pytest.mark.parametrize("job", graph_jobs(ops, None, None))
def test_every_width_in_float32_is_right_and_in_half_precision_is_that_rounded(job):
    indptr, indices = random_csr(LENGTHS, NODES, sort=False)
    ours, reference = (graph_jobs(library, indptr, indices)[job] for library in (ops, references))
    for width in WIDTHS:
        floats = [torch.randn(size) for size in [(NODES, width), (NODES, width), len(indices)]]
        assert_close(ours(*floats), reference(*floats))
        for dtype in HALVES:
            halves = [one.to(dtype) for one in floats]
            assert_same(ours(*halves), ours(*(one.float() for one in halves)).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize("width", [2, 7, 16, 75])
def test_segments_that_start_late_and_cross_spans(width, dtype):
    indptr = torch.tensor([5000, 5000, 5001, 14_000, 14_003, 14_003, 20_000])
    src = torch.randint(-2, 3, (21_000, width)).to(dtype)
    src[:5000] = src[20_000:] = torch.nan
    sums = torch.stack([part.double().sum(0) for part in src.tensor_split(indptr)[1:-1]])
    assert_same(torch_ext.segment_reduce(src, indptr), sums.to(dtype))
