import numpy as np
import pytest
import references
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from inputs import FLOAT8S, Call, assert_same, largest_allocation, name_of, random_csr

import torch_ext

WIDTHS = [torch.int32, torch.int64]
both_orders = pytest.mark.parametrize("sort", [False, True], ids=["unsorted", "sorted"])


def starting_at(offset, tensor):
    """Moves a row's entries across the edges of memory sectors."""
    return torch.cat([tensor.new_zeros(offset), tensor])[offset:]


@both_orders
@given(
    lengths=st.lists(st.integers(0, 12) | st.integers(0, 700), min_size=1, max_size=8),
    cols=st.sampled_from([1, 5, 300, 5000]),
    width=st.sampled_from(WIDTHS),
    offset=st.integers(0, 8),
)
def test_any_matrix(lengths, cols, width, offset, sort, device):
    indptr, indices = random_csr(lengths, cols, sort=sort, dtype=width)
    wanted = torch.cat([indices[:100], indices[-100:], torch.randint(-1, cols + 1, (100,))])
    call = Call(indptr, indices, torch.arange(len(lengths))[:, None], wanted, sorted_indices=sort)
    on_device = call.to(device).map(lambda t: starting_at(offset, t) if t.dim() == 1 else t)
    assert_same(on_device(torch_ext.csr_find), call(references.csr_find))


@pytest.mark.parametrize("width", WIDTHS, ids=name_of)
@pytest.mark.parametrize("cols", [3, 5000, 2**31])
@pytest.mark.parametrize("count", [7, 30_000], ids=["scanned", "filtered"])
def test_the_first_match_in_long_unsorted_rows(count, cols, width, device):
    lengths = [1000, 24, 0, 1024, 33, 32, 8192, 8193, 5, 70_001, 1025, 300]
    indptr, indices = random_csr(lengths, cols, sort=False, dtype=width)
    # Each row is asked for its own columns, and for its neighbours', which share its lines.
    at = torch.cat([torch.randint(len(indices), (count,)), indptr[:-1], indptr[1:] - 1])
    rows = torch.searchsorted(indptr[1:], at, right=True)[:, None] + torch.tensor([-1, 0, 1])
    # With few rows, even a few lookups would be filtered.
    indptr = torch.cat([indptr, indptr[-1:].expand(1000)])
    call = Call(indptr, indices, rows % len(lengths), indices[at, None])
    on_device = call.to(device).map(lambda t: starting_at(3, t) if t.dim() == 1 else t)
    assert_same(on_device(torch_ext.csr_find), call(references.csr_find))


@pytest.mark.parametrize(("length", "is_filtered"), [(32, False), (1000, True)])
def test_a_cpu_makes_a_filter_only_for_long_rows(length, is_filtered):
    indptr, indices = random_csr([length] * (320_000 // length), 5000, sort=False)
    rows = torch.randint(len(indptr) - 1, (10_000,))
    largest = largest_allocation(lambda: torch_ext.csr_find(indptr, indices, rows, rows))
    assert (largest >= 2 * len(indices)) == is_filtered


@pytest.mark.parametrize(
    "cols",
    [
        (1.004 ** torch.arange(10_000, dtype=torch.float64)).long(),
        torch.cat([torch.arange(5000), torch.arange(5000) + 2**62]),
        torch.arange(-5000, 5000) * 10**15 // 2,
        torch.tensor([3] * 5000 + [4] + [9] * 5000),
    ],
    ids=["exponential", "two clusters", "negative", "duplicates"],
)
def test_long_uneven_rows(cols, device):
    cols = cols.sort().values
    call = Call(torch.tensor([0, len(cols)]), cols, torch.tensor(0), torch.cat([cols, cols + 1]))
    found = torch_ext.csr_find(*call.to(device).args, sorted_indices=True)
    assert_same(found, call(references.csr_find))


@both_orders
def test_a_wide_column_does_not_wrap_onto_a_narrow_one(sort, device):
    indptr, indices = torch.tensor([0, 1]).int(), torch.tensor([5]).int()
    call = Call(indptr, indices, torch.tensor(0), torch.tensor([5 + 2**32, 5 - 2**32, 5]))
    assert torch_ext.csr_find(*call.to(device).args, sorted_indices=sort).tolist() == [-1, -1, 0]


def test_a_false_promise_of_order_gives_a_match_or_a_miss(device):
    indptr, indices = random_csr([5, 900, 40], 50, sort=False)
    rows, cols = torch.randint(3, (500,)), torch.randint(50, (500,))
    call = Call(indptr, indices, rows, cols, sorted_indices=True)
    found = call.to(device)(torch_ext.csr_find).cpu()
    is_match = (indices[found] == cols) & (indptr[rows] <= found) & (found < indptr[rows + 1])
    assert (is_match | (found == -1)).all()


@both_orders
@pytest.mark.parametrize("indptr", [[0, 3], [-1, 1], [2, 1]], ids=str)
def test_a_broken_offset_raises(indptr, sort):
    t = torch.tensor
    with pytest.raises(IndexError, match=f"row 0 the entries {indptr[0]} to {indptr[1]}"):
        torch_ext.csr_find(t(indptr), t([4, 5]), t(0), t(4), sorted_indices=sort)


def test_an_edge_id_out_of_range_raises():
    t = torch.tensor
    with pytest.raises(IndexError, match=r"edge_ids\[1\] is 2, out of range for 2 values"):
        torch_ext.csr_lookup(t([0, 2]), t([4, 5]), t([1.0, 2]), t(0), t(5), t([0, 2]))
    with pytest.raises(IndexError, match=r"edge_ids\[1\] is -1, and must not be negative"):
        torch_ext.csr_find(t([0, 2]), t([4, 5]), t(0), t(5), t([0, -1]))


@pytest.mark.parametrize("dtype", [torch.bool, *FLOAT8S], ids=name_of)
def test_entries_may_share_a_value_of_any_dtype(dtype, device):
    t = torch.tensor
    call = Call(t([0, 2]), t([4, 5]), t([1.0]).to(dtype), t(0), t([5, 6, 4]), t([0, 0]))
    found = call.to(device)(torch_ext.csr_lookup)
    assert (found.dtype, found.float().tolist()) == (dtype, [1, 0, 1])


@both_orders
def test_real_graphs_agree_with_scipy(real_graph, sort, device):
    row, col, shape = real_graph["row"], real_graph["col"], tuple(real_graph["shape"])
    order = np.lexsort((col, row)) if sort else row.argsort(kind="stable")
    indptr = row[order].searchsorted(np.arange(shape[0] + 1))

    # SciPy sums duplicates, so it gets the first of each, numbered from 1.
    _, firsts = np.unique(row.astype(np.int64) * shape[1] + col, return_index=True)
    matrix = scipy.sparse.csr_array((firsts + 1, (row[firsts], col[firsts])), shape)
    random = np.random.default_rng(0)
    stored = random.integers(len(row), size=150_000)
    rows = np.concatenate([row[stored], random.integers(shape[0], size=150_000)])
    cols = np.concatenate([col[stored], random.integers(shape[1], size=150_000)])
    expected = torch.from_numpy(matrix[rows, cols]) - 1

    call = Call(*map(torch.from_numpy, [indptr, col[order], rows, cols, order])).to(device)
    assert_same(torch_ext.csr_find(*call.args, sorted_indices=sort), expected)
    values = torch.from_numpy(real_graph.get("value", random.random(len(row))))
    found = torch_ext.csr_lookup(
        *call.args[:2], values.to(device), *call.args[2:], fill_value=-1, sorted_indices=sort
    )
    assert_same(found, torch.where(expected >= 0, values[expected], -1))


def test_a_hash_index_leaves_out_entries_in_no_row(device):
    indptr, indices = torch.tensor([1, 2], device=device), torch.arange(4, device=device)
    ops = torch.ops.torch_ext
    index = ops.csr_hash_index(indptr, indices)
    found = ops.csr_find(indptr, indices, torch.zeros_like(indices), indices, hash_index=index)
    assert found.tolist() == [-1, 1, -1, -1]
