"""Sizes past 32 bits."""

import numpy as np
import pytest
import torch

import torch_ext
from torch_ext import cluster, scatter

pytestmark = pytest.mark.large
needs_32_gb = pytest.mark.skipif(
    torch.cuda.is_available() and torch.cuda.get_device_properties(0).total_memory < 32e9,
    reason="needs a GPU with 32 GB",
)
# For a test that would take a CPU too long, or more than 12 GB.
only_on_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=[pytest.mark.gpu, needs_32_gb])]
)
# With 128 elements a row, the last three rows start past 2**31.
TALL = 2**24 + 3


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
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize(("dtype", "width"), [(torch.float, 128), (torch.bfloat16, 384)], ids=str)
def test_features_that_overflow_the_cache(dtype, width, reduce):
    nodes = torch.cuda.get_device_properties(0).L2_cache_size // 200
    row = (torch.rand(16 * nodes, device="cuda") ** 8 * nodes).long().clamp(max=nodes - 1)
    keys = (row * nodes + torch.randint_like(row, nodes)).unique()
    assert len(keys) >= 8 * nodes, "too few reads of each source for slices"
    csr = torch_ext.CSR.from_coo(keys // nodes, keys % nodes, (nodes, nodes))
    x, values = (
        torch.randint(-4, 5, shape, device="cuda").to(dtype)
        for shape in [(nodes, width), keys.shape]
    )
    narrow = [csr.spmm(part.contiguous(), values, reduce) for part in x.split(32, 1)]
    assert csr.spmm(x, values, reduce).equal(torch.cat(narrow, 1))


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


def test_negatives_among_more_than_2_to_the_31_entries(device):
    rows, cols, ops = 2**15 + 1, 2**16, torch.ops.torch_ext
    # Every cell is stored but the last.
    indices = torch.arange(cols, dtype=torch.int32, device=device).repeat(rows)[:-1]
    indptr = (torch.arange(rows + 1, device=device) * cols).clamp(max=len(indices))
    last, seed = torch.tensor([rows - 1], device=device), torch.tensor([1, 2], device=device)
    row, col = ops.csr_sample_negatives(indptr, indices, cols, 1, seed)
    assert (row.item(), col.item()) == (rows - 1, cols - 1)
    assert ops.csr_sample_negative_cols(indptr, indices, cols, last, 1, seed).item() == cols - 1


@only_on_gpu
def test_walks_of_more_than_2_to_the_31_steps(device):
    ids = torch.arange(100, device=device)
    ring = torch_ext.CSR.from_coo(ids, (ids + 1) % 100, (100, 100))
    starts = torch.zeros(TALL, dtype=torch.long, device=device)
    starts[-1] = 7
    assert ring.random_walk(starts, 127)[-1].tolist() == [(7 + i) % 100 for i in range(128)]


def ending_in(tail, rows, dtype, device):
    tensor = mostly_zeros((rows, *tail.shape[1:]), dtype, device)
    tensor[-len(tail) :] = tail
    return tensor


# Each takes a pattern, and features of its rows, its columns and its entries.
PASSES = {
    "spmm": lambda csr, a, b, e: csr.spmm(b, e[:, 0, 0]),
    "sddmm": lambda csr, a, b, e: csr.sddmm(a, b, "add"),
    "combined": lambda csr, a, b, e: csr.spmm(b, e, combine="add", activation="relu"),
    "propagate": lambda csr, a, b, e: torch.ops.torch_ext._propagate(
        *csr._pattern[:2], None, None, b, None, "rows"
    ),
    "attention": lambda csr, a, b, e: csr.attention(a, b, b, edge=e),
    "gat": lambda csr, a, b, e: csr.gat(a[..., 0], b[..., 0].detach(), b),
    "gatv2": lambda csr, a, b, e: csr.gatv2(a, b, b[-1].detach() / 32, edge=e),
    "gather": lambda csr, a, b, e: scatter.gather(b, csr.coo()[1]),
    "scatter_sum": lambda csr, a, b, e: scatter.scatter_sum(e, csr.coo()[0], 0, None, len(a)),
    "scatter_max": lambda csr, a, b, e: scatter.scatter_max(e, csr.coo()[0], 0, None, len(a))[0],
}
READS_COLUMNS = [name for name in PASSES if not name.startswith("scatter")]


def far_end(name, sizes, dtype, device, backward):
    """The last rows of a result and its gradients, for one small problem that follows zeros."""
    torch.manual_seed(0)
    operands = [
        ending_in(torch.randn(tail, 2, 64), size, dtype, device).requires_grad_(backward)
        for tail, size in zip([3, 3, 5], sizes, strict=True)
    ]
    row, col = (
        ending_in(size + torch.tensor(ids), sizes[2], "int32", device)
        for size, ids in zip(sizes, [[-3, -2, -2, -1, -1], [-1, -3, -2, -2, -1]], strict=False)
    )
    results = [out := PASSES[name](torch_ext.CSR.from_coo(row, col, sizes[:2]), *operands)]
    if backward:
        results += torch.autograd.grad(out, operands, out.detach(), allow_unused=True)
    return [one.detach()[-3:].clone() for one in results if one is not None]


def assert_as_when_small(name, sizes, dtype, device, backward):
    expected = far_end(name, (4, 4, 5), dtype, device, backward)
    actual = far_end(name, sizes, dtype, device, backward)
    assert all(one[-1].abs().max() > 0.1 for one in expected)
    torch.testing.assert_close(actual, expected, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("name", READS_COLUMNS)
def test_reading_columns_past_2_to_the_31(name, device):
    # On a CPU, attention would copy half precision to float32.
    assert_as_when_small(name, (4, TALL, 5), "float32", device, backward=False)


@only_on_gpu
@pytest.mark.parametrize("name", [*READS_COLUMNS, "scatter_sum"])
def test_nodes_and_their_gradients_past_2_to_the_31(name, device):
    assert_as_when_small(name, (TALL, TALL, 5), "float16", device, backward=True)


@only_on_gpu
@pytest.mark.parametrize("name", [n for n in PASSES if n not in ["spmm", "propagate", "gat"]])
def test_entries_and_their_gradients_past_2_to_the_31(name, device):
    assert_as_when_small(name, (4, 4, TALL), "float16", device, backward=True)


@only_on_gpu
def test_a_narrow_scatter_past_2_to_the_31(device):
    # Rows of four take atomics.
    count = 32 * TALL
    src = ending_in(torch.tensor([[1, 2, 3, 4], [4, 3, 2, 1]]), count, "float16", device)
    index = torch.arange(count, dtype=torch.int32, device=device).remainder_(2**12)
    index[-2:] = 2**12
    assert scatter.scatter_sum(src, index, 0)[-1].tolist() == [5] * 4
    values, positions = scatter.scatter_max(src, index, 0)
    assert values[-1].tolist() == [4, 3, 3, 4]
    assert (count - positions[-1]).tolist() == [1, 1, 2, 2]


def points_on_a_line(device):
    """Clouds of 1,024 at the origin, and then a cloud of three, at 1, 2 and 4 on the last axis."""
    tail = torch.nn.functional.pad(torch.tensor([[1], [2], [4]]), (127, 0))
    return ending_in(tail, TALL, "float32", device), torch.arange(TALL, device=device) // 1024


@only_on_gpu
def test_searching_more_than_2_to_the_31_coordinates(device):
    x, batch = points_on_a_line(device)
    assert (TALL - cluster.knn(x, x[-1:], 2, batch, batch[-1:])[1]).tolist() == [1, 2]
    assert (TALL - cluster.radius(x, x[-3:-2], 1.5, batch, batch[-1:])[1]).tolist() == [3, 2]


@only_on_gpu
def test_queries_of_more_than_2_to_the_31_coordinates(device):
    x, _ = points_on_a_line(device)
    assert cluster.nearest(x, x[-4:])[-5:].tolist() == [0, 0, 1, 2, 3]


@only_on_gpu
def test_picking_among_more_than_2_to_the_31_coordinates(device):
    x, batch = points_on_a_line(device)
    ratios = torch.full([TALL // 1024 + 1], 2**-10)
    ratios[-1] = 1
    assert (TALL - cluster.fps(x, batch, ratios, random_start=False)[-3:]).tolist() == [3, 1, 2]


@only_on_gpu
def test_a_neighbor_list_of_more_than_2_to_the_31_shifts(device):
    # Clouds of 64 points that coincide, and then two points that meet across the cell's wall.
    crowded = 64 * (128 * TALL // (3 * 64 * 63) + 1)
    pos = ending_in(torch.tensor([[0.25, 0, 0], [3.75, 0, 0]]), crowded + 2, "float32", device)
    batch, cell = torch.arange(len(pos), device=device) // 64, 4 * torch.eye(3, device=device)
    row, col, shift, count = torch_ext.neighbor_list(pos, 1.0, batch=batch, cell=cell)
    assert count == 63 * crowded + 2
    assert ((row[-2:] - crowded).tolist(), (col[-2:] - crowded).tolist()) == ([0, 1], [1, 0])
    assert shift[-2:].tolist() == [[-1, 0, 0], [1, 0, 0]]
