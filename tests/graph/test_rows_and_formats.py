"""Parts and other forms of a CSR, and tensors that a GPU reads in host memory."""

import copy

import pytest
import torch
from inputs import assert_same, random_coo

from torch_ext import CSR, HostFeatures, NeighborSampler

SHAPE = (9, 12)


@pytest.fixture
def cells(device):
    return random_coo(60, SHAPE, device)


def dense(row, col, values, shape=SHAPE):
    return values.new_zeros(shape).index_put((row, col), values, accumulate=True)


@pytest.mark.parametrize("rows", [[], [4], [8, 0, 8, 3]])
def test_select_rows(cells, rows, device):
    values = torch.arange(60.0, device=device)
    rows = torch.tensor(rows, dtype=torch.int32, device=device)
    part, ids = CSR.from_coo(*cells, SHAPE).select_rows(rows)
    expected = dense(*cells, values)[rows]
    assert_same(dense(*part.coo(), values[ids], part.shape), expected)
    assert_same(part.spmm(torch.eye(12, device=device), values[ids]), expected)
    assert_same(copy.deepcopy(part).T.coo(), part.coo()[::-1])
    assert part.contains(*part.coo()).all()


@pytest.mark.parametrize("row", [-1, 9])
def test_select_rows_names_a_bad_row(row):
    with pytest.raises(IndexError, match=f"row {row} is out of range for 9 rows"):
        CSR.from_coo(*random_coo(5, SHAPE), SHAPE).select_rows(torch.tensor([row]))


def test_degree(cells):
    csr = CSR.from_coo(*cells, SHAPE)
    assert_same(csr.degree(), cells[0].bincount(minlength=9))
    assert_same(csr.T.degree(), cells[1].bincount(minlength=12))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_to_torch(cells, layout, device):
    csr, values = CSR.from_coo(*cells, SHAPE), torch.arange(60.0, device=device)
    matrix = csr.to_torch(values, layout)
    assert matrix.layout == layout
    assert_same(matrix.to_dense(), dense(*cells, values))
    assert_same(csr.to_torch().to_dense(), dense(*cells, torch.ones_like(values)))


def test_to_scipy(cells, device):
    csr, values = CSR.from_coo(*cells, SHAPE), torch.arange(60.0, device=device)
    matrix = csr.to_scipy(values.requires_grad_())
    assert matrix.format == "csr"
    assert_same(torch.from_numpy(matrix.toarray()), dense(*cells, values))
    assert csr.to_scipy().sum() == 60
    with pytest.raises(RuntimeError, match="values must have a row for each of the 60 entries"):
        csr.to_scipy(values[1:])


@pytest.mark.gpu
def test_moving():
    csr = CSR.from_coo(*random_coo(60, SHAPE), SHAPE)
    on_gpu, pinned = csr.cuda(), csr.pin_memory()
    assert (on_gpu.device.type, on_gpu.cpu().device.type, pinned.device.type) == (
        "cuda",
        *["cpu"] * 2,
    )
    assert (csr.cpu(), on_gpu.cuda(), pinned.pin_memory()) == (csr, on_gpu, pinned)
    assert_same(on_gpu.cpu().coo(), csr.coo())


@pytest.mark.gpu
def test_a_gpu_samples_a_pinned_graph_in_place(mode):
    csr = CSR.from_coo(*random_coo(10**6, (500, 500)), (500, 500))
    weights, seeds = torch.rand(csr.nnz), torch.arange(9, device="cuda")

    def samples(graph, weights):
        sampler = NeighborSampler(graph, [3, 3], weights=weights)
        torch.manual_seed(1)
        blocks = mode(lambda seeds: [(one.targets, one.edge_ids) for one in sampler(seeds)])(seeds)
        drawn = graph.sample_neighbors(seeds, 4), graph.random_walk(seeds, 4, p=2, q=3)
        return blocks, drawn, graph.select_rows(seeds)[1]

    expected = samples(csr.cuda(), weights.cuda())
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert_same(samples(csr.pin_memory(), weights), expected)
    if mode(len) is len:
        assert torch.cuda.max_memory_allocated() - before < 2 * csr.nnz
    with pytest.raises(RuntimeError, match=r"csr\.pin_memory\(\)"):
        csr.sample_neighbors(seeds, 1)


@pytest.mark.parametrize(("cache_rows", "has_usage"), [(0, 0), (0, 1), (7, 0), (7, 1), (99, 1)])
@pytest.mark.parametrize("shape", [(50,), (50, 100), (50, 2, 3)])
def test_host_features(shape, cache_rows, has_usage, device):
    table, ids = torch.randn(*shape, 2)[..., 0], torch.randint(50, (6, 30))
    usage = torch.randperm(50) if has_usage else None
    rows = HostFeatures(table, device, cache_rows=cache_rows, usage=usage)[ids.to(device)]
    assert rows.device.type == device
    assert_same(rows, table[ids])


def test_the_most_used_rows_come_from_the_cache(device):
    table = torch.zeros(6, 4, pin_memory=device == "cuda")
    features = HostFeatures(table, device, cache_rows=2, usage=torch.tensor([0, 1, 9, 2, 8, 3]))
    ids = torch.arange(6, device=device)
    assert not features[ids].any()
    table += 1
    assert features[ids][:, 0].tolist() == [0, 1, 0, 1, 0, 1]


def test_host_features_refuse_what_they_cannot_serve():
    table = torch.ones(3, 2)
    for options, message in [({"cache_rows": -1}, "negative"), ({"usage": table}, "usage must")]:
        with pytest.raises(ValueError, match=message):
            HostFeatures(table, "cpu", **options)
    with pytest.raises(ValueError, match="gets no gradient"):
        HostFeatures(table.clone().requires_grad_(), "cpu")
    with pytest.raises(IndexError, match="row -1 is out of range for 3 rows"):
        HostFeatures(table, "cpu")[torch.tensor([-1])]
    with pytest.raises(TypeError, match="cannot be copied or saved"):
        copy.deepcopy(HostFeatures(table, "cpu"))
