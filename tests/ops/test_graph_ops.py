"""The segment ops and CSR's spmm, sddmm and softmax, beyond what the op table covers."""

import itertools
from functools import partial
from math import inf, nan

import numpy as np
import pytest
import references
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from inputs import (
    FLOATS,
    assert_close,
    assert_same,
    largest_allocation,
    name_of,
    numbers,
    random_coo,
    threads,
)
from op_table.graph import REDUCTIONS
from test_offsets import LENGTHS

import torch_ext
from torch_ext import CSR


def offsets(lengths):
    return torch.nn.functional.pad(torch.as_tensor(lengths, dtype=torch.long).cumsum(0), (1, 0))


@pytest.mark.parametrize("name", LENGTHS)
@pytest.mark.parametrize("width", [1, 3, 4])
def test_rows_of_any_length(name, width, device):
    lengths = LENGTHS[name]().long()
    row, indptr = torch.repeat_interleave(lengths).to(device), offsets(lengths).to(device)
    src = numbers((len(row), width), torch.float32, 6).to(device)
    zeros = src.new_zeros(len(lengths), width)
    sums = zeros.index_add(0, row, src)
    assert_same(torch_ext.segment_reduce(src, indptr), sums)
    assert_same(torch_ext.segment_gather(sums, indptr, len(row)), sums[row])
    exp = src.double().exp()
    softmax = exp / zeros.double().index_add(0, row, exp)[row]
    torch.testing.assert_close(
        torch_ext.segment_softmax(src, indptr), softmax.float(), rtol=1e-4, atol=0
    )


@settings(max_examples=60)
@given(
    lengths=st.lists(st.integers(0, 30) | st.sampled_from([0, 1, 425, 1600, 7000]), max_size=60),
    heads=st.integers(1, 17),
    strays=st.tuples(*[st.sampled_from([0, 0, 3, 9000])] * 2),
    masked=st.sampled_from([0, 0.1, 0.9]),
    dtype=st.sampled_from(FLOATS),
)
def test_a_softmax_of_any_rows_and_heads(lengths, heads, strays, masked, dtype, device):
    indptr = offsets(lengths) + strays[0]
    scores = (4 * torch.randn(int(indptr[-1]) + strays[1], heads)).to(dtype)
    scores[torch.rand(scores.shape) < masked] = -inf
    scores[: strays[0]] = scores[int(indptr[-1]) :] = nan
    found = torch_ext.segment_softmax(scores.to(device), indptr.to(device))
    assert_close(found, references.segment_softmax(scores, indptr))


@pytest.mark.parametrize("heads", [1, 3, 7, 8, 9, 20, 127, 128, 129])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_score_that_is_not_finite_spoils_only_its_own_row_and_head(heads, is_shuffled):
    # A CPU takes 8 numbers at a time, which may reach into the next entries and rows.
    indptr = offsets([*range(40), 9000, 0, 0, *[1] * 200, 130, 127]) + 2
    count = int(indptr[-1]) + 3
    scores = torch.randn(count, heads)
    for special in [nan, inf, -inf]:
        scores[torch.randint(count, (60,)), torch.randint(heads, (60,))] = special
    ids = torch.randperm(count) if is_shuffled else torch.arange(count)
    found = torch_ext.segment_softmax(scores, indptr, edge_ids=ids if is_shuffled else None)
    assert_close(found[ids], references.segment_softmax(scores[ids], indptr))


@pytest.mark.parametrize("heads", [1, 12, 128])
def test_a_softmax_names_a_bad_offset_among_many(heads):
    scores = torch.randn(9000, heads)
    for place, bad in itertools.product([1, 450, 899], [-1, 0, 9000, 2**40]):
        indptr = offsets([5, *[10] * 899]) + 1
        indptr[place] = bad
        with pytest.raises(IndexError, match=f"indptr gives row ({place - 1}|{place}) "):
            torch_ext.segment_softmax(scores, indptr)


@settings(max_examples=60)
@given(
    lengths=st.lists(
        st.sampled_from([0, 0, 1, 2, 7, 8, 9, 63, 64, 255, 256, 257, 600]), max_size=40
    ),
    heads=st.sampled_from([1, 2, 3, 8]),
    width=st.sampled_from([1, 2, 4, 7, 8, 12, 32, 33, 132]),
    reduce=st.sampled_from(REDUCTIONS),
    dtype=st.sampled_from(FLOATS[::2]),
    is_sorted=st.booleans(),
)
def test_any_rows_and_widths(lengths, heads, width, reduce, dtype, is_sorted, device):
    row = torch.repeat_interleave(torch.tensor(lengths, dtype=torch.long))
    row = row if is_sorted else row[torch.randperm(len(row))]
    csr = CSR.from_coo(row, torch.randint(300, row.shape), (len(lengths), 300))
    csr = csr.sorted()[0] if is_sorted else csr
    x, a = (numbers((rows, heads, width), dtype, 2) for rows in [300, len(lengths)])
    values = numbers((csr.nnz, heads), dtype, 2)
    pattern, on_device = csr._pattern[:3], csr.to(device)
    cases = [
        (on_device.spmm, references.csr_spmm, (x, values), reduce, a),
        (on_device.sddmm, references.csr_sddmm, (a, x), "dot", values),
    ]
    for method, reference, operands, option, grad in cases:
        ours = [tensor.to(device, copy=True).requires_grad_() for tensor in operands]
        exact = [tensor.double().requires_grad_() for tensor in operands]
        actual, expected = method(*ours, option), reference(*pattern, *exact, option)
        actual = actual, *torch.autograd.grad(actual, ours, grad.to(device))
        expected = expected, *torch.autograd.grad(expected, exact, grad.double())
        tolerance = {"rtol": 2e-3, "atol": 1e-2 if dtype == torch.half else 1e-5}
        torch.testing.assert_close(
            actual, expected, check_device=False, check_dtype=False, **tolerance
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_spmm_of_every_width(dtype, device):
    row, col = random_coo(5000, (40, 30), device)
    csr, values = CSR.from_coo(row, col, (40, 30)), numbers((5000,), dtype, 2).to(device)
    matrix = values.new_zeros(40, 30).index_put_((row, col), values, accumulate=True)
    for width in range(1, 200):
        x = numbers((30, width), dtype, 2).to(device)
        assert_same(csr.spmm(x, values), matrix @ x)


@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=name_of)
@pytest.mark.parametrize("cols", [300, 2**18 + 1])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_a_feature_has_the_same_bits_in_a_narrow_row_as_in_a_head(reduce, cols, index_dtype):
    # Rows of several heads take the general loop. Up to 16 features, both have the same spans.
    indptr = offsets([0, 5, 13_000, 0, 0, 1, *range(150), 0]).to(index_dtype)
    indices = torch.randint(cols, (int(indptr[-1]),), dtype=index_dtype)
    x, values = torch.randn(cols, 16), torch.randn(len(indices))
    x[indices[20_000]] = nan
    spmm = partial(torch.ops.torch_ext.csr_spmm, indptr, indices, None)
    as_heads = spmm(x[..., None], values[:, None].expand(-1, 16), reduce)[..., 0]
    for width in range(1, 17):
        assert_same(spmm(x[:, :width], values, reduce), as_heads[:, :width])


@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64], ids=name_of)
@pytest.mark.parametrize("bad", [-1, 30, 2**32 + 3])
@pytest.mark.parametrize("width", [1, 3, 16, 17])
@pytest.mark.parametrize("entry", [0, 7777, 8999])
def test_spmm_and_sddmm_name_a_bad_column_among_many(entry, width, bad, index_dtype):
    bad = min(bad, torch.iinfo(index_dtype).max)
    indices = torch.randint(30, (9000,), dtype=index_dtype)
    indices[entry] = bad
    pattern, x = (offsets([90] * 100), indices, None), torch.ones(30, width)
    with pytest.raises(IndexError, match=f"entry {entry} refers to row {bad} "):
        torch.ops.torch_ext.csr_spmm(*pattern, x)
    with pytest.raises(IndexError, match=f"entry {entry} refers to row {bad} "):
        torch.ops.torch_ext.csr_sddmm(*pattern, torch.ones(100, width), x)


@pytest.mark.parametrize("width", [1, 7, 1433])
def test_real_graphs_agree_with_scipy(real_graph, width, device):
    row, col, shape = real_graph["row"], real_graph["col"], tuple(real_graph["shape"].tolist())
    if width > 100:
        row, col, shape = row[:9000] % 3000, col[:9000] % 3000, (3000, 3000)
    values, x, a = (
        torch.randn(size).double() for size in [len(row), (shape[1], width), (shape[0], width)]
    )
    matrix = scipy.sparse.coo_array((values.numpy(), (row, col)), shape)
    csr = CSR.from_scipy(matrix).to(device)
    assert_close(csr.spmm(x.to(device), values.to(device)), torch.from_numpy(matrix @ x.numpy()))
    assert_close(
        csr.T.spmm(a.to(device), values.to(device)), torch.from_numpy(matrix.T @ a.numpy())
    )
    assert_close(csr.sddmm(a.to(device), x.to(device)), (a[row] * x[col]).sum(1))
    sums = torch.from_numpy(np.bincount(row, values.exp().numpy()))
    assert_close(csr.softmax(values.to(device)), values.exp() / sums[row])


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_second_order_through_the_kept_transpose(reduce, device):
    csr = CSR.from_coo(*random_coo(14, (5, 4), device), (5, 4))

    def attend(a, x):
        scores = csr.sddmm(a, x) + csr.T.sddmm(x[..., 0], a[..., 0], "add")
        return csr.spmm(x, csr.softmax(scores) * torch.arange(14, device=device)[:, None], reduce)

    operands = [
        torch.randn(n, 2, 2, dtype=torch.double, device=device).requires_grad_() for n in (5, 4)
    ]
    assert torch.autograd.gradcheck(attend, operands)
    assert torch.autograd.gradgradcheck(attend, operands)


def test_of_tied_maxima_the_one_listed_first_takes_the_gradient(device):
    row, col = torch.tensor([[0, 0, 0], [2, 0, 1]], device=device)
    x = torch.ones(3, 1, device=device, requires_grad=True)
    CSR.from_coo(row, col, (1, 3)).spmm(x, reduce="max").backward()
    assert x.grad.flatten().tolist() == [0, 0, 1]


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("filler", [0, 5000], ids=["short", "long"])
def test_special_values(dtype, filler, device):
    lowest = torch.finfo(dtype).min
    ranges = [[1, nan, 2], [nan, inf], [-inf, -inf], [-inf, 3], [inf, 1], [lowest, lowest]]
    # The filler puts a range's values in different spans.
    src = torch.cat([torch.tensor([r[0], *[-inf] * filler, *r[1:]], dtype=dtype) for r in ranges])
    indptr = offsets([len(r) + filler for r in ranges])
    for reduce in ["max", "min"]:
        ours, theirs = (src.to(where, copy=True).requires_grad_() for where in [device, "cpu"])
        actual = torch_ext.segment_reduce(ours, indptr.to(device), reduce)
        expected = references.segment_reduce(theirs, indptr, reduce)
        assert_same(actual, expected)
        assert_same(
            *(torch.autograd.grad(y.sum(), x) for y, x in [(actual, ours), (expected, theirs)])
        )
    assert_same(
        torch_ext.segment_softmax(src.to(device), indptr.to(device)),
        references.segment_softmax(src, indptr),
    )


def test_an_infinity_that_lost_does_not_spoil_the_gradient(device):
    csr = CSR.from_coo(*torch.tensor([[0, 0], [0, 1]], device=device), (1, 2))
    x, values = (
        torch.tensor(v, device=device, requires_grad=True) for v in [[-inf, 2.0], [1.0, 3]]
    )
    csr.spmm(x, values, "max").backward()
    assert (x.grad.tolist(), values.grad.tolist()) == ([0, 3], [0, 2])


def test_the_gradient_of_a_mean_longer_than_half_can_count(device):
    src = torch.ones(2**17, dtype=torch.half, device=device, requires_grad=True)
    (torch_ext.segment_reduce(src, offsets([2**17]).to(device), "mean") * 1024).backward()
    assert src.grad.unique().tolist() == [2**-7]


def attention_step(csr, a, x):
    out = csr.spmm(x, csr.softmax(csr.sddmm(a, x))) + csr.spmm(x, reduce="max")
    return out, *torch.autograd.grad(out.square().sum(), (a, x))


def skewed_problem(entries, width, device):
    row, col = (torch.rand(2, entries, device=device) ** 4 * 500).long()
    operands = (torch.randn(500, 2, width, device=device, requires_grad=True) for _ in range(2))
    return CSR.from_coo(row, col, (500, 500)), *operands


def test_the_same_bits_on_every_run_and_any_threads(device):
    problem = skewed_problem(300_000, 4, device)
    first = attention_step(*problem)
    for count in [1, 3]:
        with threads(count):
            assert_same(attention_step(*problem), first)


def test_nothing_is_as_large_as_entries_by_features(device):
    problem = skewed_problem(100_000, 64, device)
    assert largest_allocation(lambda: attention_step(*problem)) < 100_000 * 128 * 4 / 10


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_needs_no_casts(dtype, device, mode):
    csr, a, x = skewed_problem(900, 4, device)

    def layer(a, x):
        with torch.autocast(device, dtype):
            features = x @ torch.eye(4, device=device)
            attention = csr.softmax(csr.sddmm(features, features) * 0.1)
            return attention, csr.sddmm(a, features), csr.spmm(features, attention)

    results = mode(layer)(a, x)
    assert [result.dtype for result in results] == [torch.float32, torch.float32, dtype]
    exact = csr.spmm(x, csr.softmax(csr.sddmm(x, x) * 0.1))
    pairs = [(y.float(), *torch.autograd.grad(y.sum(), x)) for y in [results[2], exact]]
    torch.testing.assert_close(*pairs, rtol=0.1, atol=0.2)


def test_the_transpose_is_built_only_for_a_gradient_that_needs_it(device):
    csr, a, x = skewed_problem(900, 4, device)
    with torch.no_grad():
        csr.spmm(x)
    csr.sddmm(a, x.detach()).sum().backward()
    assert csr._derived.transpose._built is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda csr: csr.spmm(torch.zeros(5, 2)), r"spmm: x must have a row for each of the 4 col"),
        (lambda csr: csr.sddmm(torch.zeros(3, 2), torch.zeros(5, 2)), "sddmm: b must have a row"),
        (lambda csr: csr.softmax(torch.zeros(7)), r"each of the 6 entries, got shape \[7\]"),
    ],
)
def test_operands_must_fit_the_shape(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(CSR.from_coo(*random_coo(6, (3, 4)), (3, 4)))


@given(
    indptr=st.lists(
        st.integers(-2, 9002) | st.sampled_from([2**63 - 1, -(2**63)]), min_size=2, max_size=6
    )
)
def test_any_bad_offset_is_noticed(indptr):
    is_good = sorted([0, *indptr, 9000]) == [0, *indptr, 9000]
    indptr, src = torch.tensor(indptr), torch.ones(9000, 80)
    for run in [
        lambda: torch_ext.segment_reduce(src, indptr),
        lambda: torch_ext.segment_gather(src[: len(indptr) - 1], indptr, 9000),
    ]:
        if is_good:
            assert run().sum() == 80 * (indptr[-1] - indptr[0])
        else:
            with pytest.raises(IndexError, match="not a range within the 9000 entries"):
                run()
