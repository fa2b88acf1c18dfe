"""radius, knn and nearest, beside a sort of all distances and beside SciPy."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inputs import AWKWARD_FORMS, FLOATS, assert_same, counts, largest_allocation, poisoned_memory
from scipy.spatial import KDTree

from torch_ext import cluster


def by_sorting(x, y, most, r=math.inf, batch_x=None, batch_y=None, skips=False):
    """Exact for coordinates that are small whole numbers."""
    x, y = x.double(), y.double()
    squares = x.square().sum(1) - 2 * y @ x.T + y.square().sum(1, keepdim=True)
    if batch_x is not None:
        squares[batch_y[:, None] != batch_x] = math.inf
    if skips:
        squares.diagonal().fill_(math.inf)
    squares, ids = (array[:, :most] for array in squares.sort(stable=True))
    query, rank = (squares < r * r).nonzero().T
    return torch.stack([query, ids[query, rank]])


def moved(device, *tensors):
    return [None if tensor is None else tensor.to(device) for tensor in tensors]


@st.composite
def problems(draw):
    """Whole numbers, so that there are many ties, and many points exactly at a radius."""
    torch.manual_seed(draw(st.integers(0, 2**32)))
    dims = draw(st.sampled_from([1, 2, 3, 3, 4, 16, 21]))
    spread, dtype = draw(st.sampled_from([1, 3, 20])), draw(st.sampled_from(FLOATS))
    counts = draw(st.sampled_from([0, 1, 5, 32, 33, 129, 1100])), draw(st.sampled_from([0, 1, 70]))
    graphs = draw(st.sampled_from([None, 2, 9]))
    points = [torch.randint(-spread, spread, (count, dims)).to(dtype) for count in counts]
    batches = [graphs and torch.randint(graphs, (count,)).sort().values for count in counts]
    r = draw(st.sampled_from([0, 1, 2.5, 5, 25, math.inf]))
    return *points, *batches, draw(st.sampled_from([0, 1, 5, 32, 33, 70, 2**40])), float(r)


@given(problems(), st.booleans())
def test_pairs_are_the_nearest_in_order_with_ties_to_the_lower_id(device, problem, skips):
    *tensors, most, r = problem
    x, y, *batches = moved(device, *tensors)
    with poisoned_memory():
        within = cluster.radius(x, y, r, *batches, most, ignore_same_index=skips)
        nearest = cluster.knn(x, y, most, *batches)
    assert_same(within, by_sorting(*tensors[:2], most, r, *tensors[2:], skips))
    assert_same(nearest, by_sorting(*tensors[:2], most, math.inf, *tensors[2:]))


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize(("dims", "spread"), [(1, 500), (2, 1), (3, 12), (5, 3)])
@counts(1200, 9000)
def test_graphs_of_uneven_batches(count, dims, spread, loop, device):
    x = torch.randint(-spread, spread, (count, dims)).to(torch.double if loop else torch.float)
    batch = (torch.arange(count) / count).pow(6).mul(90).long()
    x, batch = moved(device, x, batch)
    for most in [7, 40]:
        expected = by_sorting(x, x, most, math.inf, batch, batch, not loop)
        assert_same(cluster.knn_graph(x, most, batch, loop), expected.flip(0))
        expected = by_sorting(x, x, most, 3, batch, batch, not loop)
        edges = cluster.radius_graph(x, 3, batch, loop, most, "target_to_source")
        assert_same(edges, expected)
    queries = x[::9] + 1
    assert_same(cluster.knn(x, queries, 70), by_sorting(x, queries, 70))


def test_queries_in_turn_keep_to_their_own_graphs(device):
    """Graphs 0 and 2 have no points, and so start where the next one does."""
    batch_x = torch.repeat_interleave(torch.tensor([0, 45, 0, 3, 70]))
    batch_y = torch.repeat_interleave(torch.tensor([2, 17, 1, 16, 35]))
    x, y = (torch.randint(4, (len(batch), 6)).float() for batch in [batch_x, batch_y])
    for r, most in [(math.inf, 5), (4.0, 100)]:
        found = cluster.radius(*moved(device, x, y), r, *moved(device, batch_x, batch_y), most)
        assert_same(found, by_sorting(x, y, most, r, batch_x, batch_y))


def cloud(kind, count):
    x = torch.rand(count, 3, dtype=torch.double)
    if kind == "clustered":
        x = x[torch.randint(20, (count,))] + torch.randn_like(x) * 0.1 ** (4 * x[:, :1])
    if kind == "with outliers":
        x[:9] *= 1e9
    return x - 0.5


@pytest.mark.parametrize("kind", ["uniform", "clustered", "with outliers"])
@counts(4000, 100_000)
def test_clouds_match_scipy(count, kind, device):
    x = cloud(kind, count)
    distances, ids = map(torch.from_numpy, KDTree(x).query(x, 17))
    assert_same(cluster.knn_graph(x.to(device), 16)[0], ids[:, 1:].flatten())
    r = distances[:, 8].median().item() * 1.001
    edges = cluster.radius_graph(x.to(device), r, max_num_neighbors=16)
    assert_same(edges[0], ids[:, 1:][distances[:, 1:] < r])
    assert_same(
        cluster.nearest(x.to(device), x[::7].to(device)),
        torch.from_numpy(KDTree(x[::7]).query(x)[1]),
    )


def test_many_dimensions_far_from_the_origin_need_no_matrix(device):
    x = torch.randn(1500, 64) + 1000
    expected = torch.from_numpy(KDTree(x.double()).query(x.double(), 4)[1][:, 1:])
    x = x.to(device)
    assert_same(cluster.knn_graph(x, 3)[0], expected.flatten())
    assert largest_allocation(lambda: cluster.knn_graph(x, 3)) < 2 * x.nbytes


def test_past_the_cap_the_nearest_are_kept(device):
    x, y = torch.tensor([0, 1, 3, 7], device=device), torch.tensor([9.0, -8, 7, 1, -2]).to(device)
    assert cluster.radius_graph(x, 50, max_num_neighbors=1).tolist() == [[1, 0, 1, 2], [0, 1, 2, 3]]
    assert cluster.radius(y, x[:1], 10, max_num_neighbors=2).tolist() == [[0, 0], [3, 4]]


def test_equal_points_get_k_others_in_linear_time(device):
    edges = cluster.knn_graph(torch.ones(20_000, 3, device=device), 2)
    assert edges[0].tolist() == [1, 2, 0, 2] + [0, 1] * 19_998


def test_distances_that_overflow_still_give_k(device):
    x = torch.tensor([[0.0], [3e38], [-3e38], [1]], device=device)
    assert cluster.knn(x, x[:2], 3).tolist() == [[0, 0, 0, 1, 1, 1], [0, 3, 1, 1, 0, 2]]


@pytest.mark.parametrize("dims", [3, 9])
def test_cosine_goes_by_angle_and_takes_a_zero_last(dims, device):
    x, y = torch.randn(50, dims).double(), torch.randn(9, dims).double()
    expected = torch.cosine_similarity(y[:, None], x, 2).argsort(descending=True) + 1
    x = torch.cat([x[:1] * 0, x * 10.0 ** torch.randint(-200, 200, (50, 1)).double()])
    found = cluster.knn(*moved(device, x, y), 51, cosine=True)[1].view(9, 51)
    assert_same(found, torch.nn.functional.pad(expected, (0, 1)))


@pytest.mark.parametrize("form", AWKWARD_FORMS)
def test_layouts_dtypes_and_gradients_do_not_matter(form, device):
    x, batch = moved(device, torch.randint(9, (80, 3)).float(), torch.arange(80) // 30)
    found = cluster.knn(form(x).requires_grad_(), form(x.long()), 4, form(batch.int()), form(batch))
    assert_same(found, cluster.knn(x, x, 4, batch, batch))
    picks = cluster.fps(form(x).requires_grad_(), form(batch.int()), random_start=False)
    assert_same(picks, cluster.fps(x, batch, random_start=False))


X, IDS = torch.rand(4, 2), torch.tensor([0, 0, 1, 1])
WITH_NAN = X.index_fill(0, torch.tensor(3), math.nan)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        ("radius_graph", (WITH_NAN, 1), ValueError, "point 3 has a coordinate that is NaN"),
        ("radius_graph", (WITH_NAN.repeat(3000, 1), 1), ValueError, "point 3 has a coordinate"),
        ("knn", (X, WITH_NAN, 1, IDS, IDS), ValueError, "query 3 has a coordinate that is NaN"),
        ("knn_graph", (X, 1, IDS.flip(0)), ValueError, r"must be sorted, but batch\[2\]"),
        ("knn_graph", (X, 1, IDS - 1), ValueError, r"batch\[0\] is out of range"),
        ("radius", (X, X, 1, IDS, IDS.flip(0)), ValueError, "the queries' batch must be sorted"),
        ("nearest", (X, X, IDS, IDS * 2), ValueError, "graph 1 has queries, but no candidates"),
        ("knn", (X, X, 1, IDS), ValueError, r"batch\[2\] is out of range.*only x or y has a batch"),
        ("radius", (X, X, 1, None, IDS), ValueError, "only x or y has a batch"),
        ("nearest", (WITH_NAN, X), ValueError, "query 3 has a coordinate that is NaN"),
        ("nearest", (X, X[:0]), ValueError, "has queries, but no candidates"),
        ("knn", (X, X, 1, IDS[1:], IDS), ValueError, "batch_x must have a graph for each of the 4"),
        ("knn_graph", (X, 1, None, False, "up"), ValueError, "flow must be"),
        ("radius_graph", (X, -1), RuntimeError, "the cutoff, must not be negative or NaN, got -1"),
        ("knn_graph", (X, -1), RuntimeError, "k must not be negative"),
        ("knn", (X, X[:, :1], 1), RuntimeError, "y must have the 2 coordinates of x, got 1"),
        ("knn_graph", (X[None], 1), RuntimeError, "x must be 1-D or 2-D"),
    ],
)
def test_bad_input_is_named(function, arguments, error, message, device):
    arguments = [x.to(device) if torch.is_tensor(x) else x for x in arguments]
    with pytest.raises(error, match=f"torch_ext.cluster.*{message}"):
        getattr(cluster, function)(*arguments)


def test_a_result_too_large_for_memory_is_refused(device):
    x = torch.rand(1_000_000, 3, device=device)
    for ask in [
        lambda: cluster.radius_graph(x, 2, max_num_neighbors=10**9),
        lambda: cluster.knn_graph(x, 10**9),
    ]:
        with pytest.raises(
            torch.OutOfMemoryError, match="too large for memory: 999999000000 pairs"
        ):
            ask()


@pytest.mark.gpu
@pytest.mark.parametrize("count", [500, 20_000])
def test_knn_of_one_cloud_replays_in_a_cuda_graph(count):
    x = torch.rand(count, 3, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        edges = cluster.knn_graph(x, 5)
    x.normal_(), graph.replay()
    assert_same(edges, cluster.knn_graph(x, 5))


def several_graphs(x, batch):
    picks = cluster.fps(x, batch, 0.5, False)
    return (
        cluster.radius_graph(x, 0.5, batch),
        cluster.knn_graph(x, 3),
        cluster.knn(x, x[picks], 2, batch, batch[picks]),
        cluster.nearest(x, x[picks]),
        cluster.grid_cluster(x, torch.full_like(x[0], 0.3)),
    )


@pytest.mark.slow
def test_they_compile_script_and_run_under_torch_func(device, compile_afresh):
    compiled = compile_afresh(several_graphs, backend="aot_eager", dynamic=True)
    for count in [20, 31]:
        x, batch = moved(device, torch.rand(count, 3), torch.arange(count) // 9)
        expected = several_graphs(x, batch)
        assert_same(compiled(x, batch), expected)
    for name in cluster.__all__:
        torch.jit.script(getattr(cluster, name))
    assert_same(torch.jit.script(cluster.radius_graph)(x, 0.5, batch), expected[0])
    assert_same(
        torch.jit.script(cluster.fps)(x, batch, 1.0, False), cluster.fps(x, batch, 1, False)
    )
    assert_same(
        torch.func.vjp(lambda x: (x, several_graphs(x, batch)), x, has_aux=True)[2], expected
    )
