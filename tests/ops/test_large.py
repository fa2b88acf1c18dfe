"""Sizes past 32 bits."""

import numpy as np
import pytest
import torch

import torch_ext

pytestmark = pytest.mark.large


@pytest.fixture(autouse=True)
def _release_memory():
    yield
    torch.cuda.empty_cache()


def mostly_zeros(shape, dtype, device):
    """On the CPU, only the pages that are written take memory or time."""
    if device == "cpu":
        return torch.from_numpy(np.zeros(shape, dtype))
    return torch.zeros(shape, dtype=getattr(torch, dtype), device=device)


def test_fill_and_all_true_past_2_to_the_32(device, mode):
    fill, all_true = mode(torch_ext.fill_), mode(torch_ext.all_true)
    flags = torch.zeros(2**32 + 3, dtype=torch.uint8, device=device)
    fill(flags, 1)
    assert flags.min() == 1
    assert all_true(flags)
    flags[-1] = 0
    assert not all_true(flags)


def test_strided_past_2_to_the_31(device):
    # A CPU pays for each row. Both widths are too short for a vectorised fill.
    width = 2 if device == "cuda" else 62
    rows = torch.zeros(2**31 // width + 5, width + 1, dtype=torch.uint8, device=device)
    torch_ext.fill_(rows[:, :width], 1)
    assert rows[-1].tolist() == [1] * width + [0]
    assert rows.view(-1).count_nonzero() == width * len(rows)
    assert torch_ext.all_true(rows[:, :width])
    rows[-1, width - 1] = 0
    assert not torch_ext.all_true(rows[:, :width])


def test_all_finite_past_2_to_the_31(device):
    values = mostly_zeros(2**31 + 9, "float16", device)
    assert torch_ext.all_finite([values])
    values[-12] = float("inf")
    assert not torch_ext.all_finite([values])


@pytest.mark.parametrize("repeats", [1, 2**18], ids=["few queries", "many queries"])
def test_more_than_2_to_the_32_keys(repeats, device):
    keys = mostly_zeros(2**32 + 1000, "int8", device)
    keys[2**31 + 1 :] = 1
    keys[2**32 + 7 :] = 3
    values = torch.arange(5, dtype=torch.int8, device=device).repeat(repeats, 1)
    expected = torch.tensor([0, 2**31 + 1, 2**32 + 7, 2**32 + 7, len(keys)], device=device)
    assert (torch_ext.lower_bound(keys, values) == expected).all()
    with pytest.raises(RuntimeError, match="out_int32 allows at most 2147483647 keys"):
        torch_ext.lower_bound(keys, values, out_int32=True)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 2**25], ids=["one row", "batched"])
def test_more_than_2_to_the_31_values(rows):
    keys = torch.arange(4, dtype=torch.int8, device="cuda").repeat(rows, 1)
    values = torch.ones(rows, 65 * 2**25 // rows, dtype=torch.int8, device="cuda")
    keys[-1] *= 2
    values[-1, -1] = 5
    found = torch_ext.lower_bound(keys, values, out_int32=True).view(-1)
    assert (found[-1], *found[:-1].aminmax()) == (3, 1, 1)


@pytest.mark.parametrize(
    ("device", "sorted_indices"),
    [("cpu", True), *(pytest.param("cuda", sort, marks=pytest.mark.gpu) for sort in [False, True])],
)
def test_1_1_billion_queries(sorted_indices, device, mode):
    indptr, indices = torch.tensor([0, 1, 3], device=device), torch.tensor([9, 4, 6], device=device)
    rows = torch.tensor(1, device=device).expand(550_000_000, 2)
    cols = torch.tensor([6, 9], device=device).expand(550_000_000, 2)
    found = mode(torch_ext.csr_find)(indptr, indices, rows, cols, sorted_indices=sorted_indices)
    # In long rows, which compare quickly and without a copy.
    expected = torch.tensor([2, -1], device=device).repeat(5000)
    assert found.shape == rows.shape
    assert all(part.equal(expected.expand_as(part)) for part in found.view(11, -1, len(expected)))


@pytest.mark.gpu
@pytest.mark.parametrize("sorted_indices", [False, True])
def test_more_than_2_to_the_31_entries(sorted_indices):
    nnz = 2**31 + 100
    indices = torch.zeros(nnz, dtype=torch.int32, device="cuda")
    indices[-100:] = torch.arange(100)
    values = torch.zeros(nnz, 2, dtype=torch.uint8, device="cuda")
    values[-30] = 5
    indptr, row, col = (torch.tensor(x, device="cuda") for x in [[0, nnz - 100, nnz], 1, 70])
    assert torch_ext.csr_find(indptr, indices, row, col, sorted_indices=sorted_indices) == nnz - 30
    assert torch_ext.csr_lookup(indptr, indices, values, row, col).tolist() == [5, 5]


def test_a_max_over_more_than_2_to_the_31_elements(device, mode):
    src = mostly_zeros((2**24 + 1, 128), "float16", device)
    src[-1] = 5
    indptr = torch.tensor([0, len(src)], device=device)
    assert mode(torch_ext.segment_reduce)(src, indptr, "max").tolist() == [[5] * 128]


@pytest.mark.gpu
def test_ranges_of_more_than_2_to_the_32_rows():
    size = 2**32 + 9
    indptr = torch.tensor([1, 5, size - 2, size], device="cuda")
    src = torch_ext.segment_gather(torch.tensor([1, 2**-20, 3]).bfloat16().cuda(), indptr, size)
    assert src[[0, 1, -3, -1]].tolist() == [0, 1, 2**-20, 3]
    assert torch_ext.segment_reduce(src, indptr).tolist() == [4, 2**12, 6]
    assert torch_ext.segment_softmax(src, indptr)[[0, 1, -3, -1]].tolist() == [0, 0.25, 2**-32, 0.5]
    with pytest.raises(RuntimeError, match="fewer than 4294967295 rows"):
        torch_ext.segment_reduce(src.requires_grad_(), indptr, "max").sum().backward()


@pytest.mark.gpu
def test_features_past_2_to_the_32():
    x = torch.zeros(2**25 + 1, 128, dtype=torch.half, device="cuda")
    x[-1] = 2
    ids = torch.tensor([len(x) - 1], device="cuda")
    csr = torch_ext.CSR.from_coo(ids, ids, (len(x), len(x)))
    assert csr.sddmm(x, x).item() == 512
    assert csr.spmm(x).equal(x)


@pytest.mark.gpu
def test_a_csr_of_more_than_2_to_the_31_entries():
    row = torch.zeros(2**31 + 5, dtype=torch.int32, device="cuda")
    row[-2:] = 1
    csr = torch_ext.CSR.from_coo(row, row, (2, 3))
    cell = torch.tensor(1, device="cuda")
    assert csr.find(cell, cell) == 2**31 + 3
    assert csr.spmm(torch.tensor([2.0**-31, 7, 0], device="cuda")).tolist() == [1, 14]


@pytest.mark.gpu
def test_as_many_ids_as_int32_can_count():
    size = 2**31 - 2
    indptr = torch.tensor([0, 5, 5, size - 3, size], dtype=torch.int32, device="cuda")
    index = torch_ext.ptr_to_index(indptr, size)
    assert index[[4, 5, 2**30, -4, -3]].tolist() == [0, 2, 2, 2, 3]
    assert torch_ext.index_to_ptr(index, 4).equal(indptr)
    assert torch_ext.index_to_ptr(index, 10**5).equal(indptr[torch.arange(10**5 + 1).clamp(max=4)])


def test_sampling_past_2_to_the_31_entries(device):
    indices, ops = mostly_zeros(2**31 + 5, "int32", device), torch.ops.torch_ext
    indices[-2:] = 1
    indptr = torch.tensor([0, 2**31 + 3, 2**31 + 5], device=device)
    nodes, seed = torch.tensor([1, 0], device=device), torch.tensor([1, 2], device=device)
    for k in [2, 40]:
        cols, ids = ops.csr_sample_neighbors(indptr, indices, None, 2, nodes, k, seed)
        assert (cols[0, :2].tolist(), ids[0, :2].tolist()) == ([1, 1], [2**31 + 3, 2**31 + 4])
        assert len(ids[1].unique()) == k
    assert ids[1].max() > 2**30
    walks = ops.csr_random_walk(indptr, indices, nodes, 2, seed, p=2, q=3)
    assert walks.tolist() == [[1, 1, 1], [0, 0, 0]]


@pytest.mark.gpu
def test_blocks_of_a_graph_of_more_than_2_to_the_31_entries():
    row = torch.zeros(2**31 + 5, dtype=torch.int32, device="cuda")
    row[-2:] = 1
    sampler = torch_ext.NeighborSampler(torch_ext.CSR.from_coo(row, row, (2, 2)), [3, 1])
    first, last = sampler(torch.tensor([1], device="cuda"))
    assert last.edge_ids.tolist() == [2**31 + 3, 2**31 + 4, -1]
    assert first.edge_index().tolist() == [[1], [0]]
