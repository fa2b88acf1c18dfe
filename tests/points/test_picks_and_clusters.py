"""fps, grid_cluster, graclus_cluster and random_walk."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inputs import FLOATS, assert_same, poisoned_memory
from scipy.stats import chisquare

from torch_ext import cluster


def farthest_points(x, count, first=0):
    x, picks, distances = x.double(), [first], torch.full([len(x)], math.inf, dtype=torch.double)
    while len(picks) < count:
        distances = distances.minimum((x - x[picks[-1]]).square().sum(1))
        distances[picks[-1]] = -1
        picks.append(int(distances.argmax()))
    return picks[:count]


@given(
    st.lists(st.sampled_from([0, 1, 2, 33, 64, 600]), max_size=4),
    st.sampled_from([1, 3, 7]),
    st.sampled_from(FLOATS),
    st.sampled_from([0, 0.03125, 0.25]),
)
def test_each_pick_is_the_farthest_with_ties_to_the_lower_id(device, sizes, dims, dtype, ratio):
    x, ptr = torch.randint(-4, 4, (sum(sizes), dims)).to(dtype), [0, *itertools.accumulate(sizes)]
    expected = [
        begin + pick
        for begin, end in itertools.pairwise(ptr)
        for pick in farthest_points(x[begin:end], math.ceil((end - begin) * ratio))
    ]
    batch = torch.repeat_interleave(torch.tensor(sizes, dtype=torch.long)).to(device)
    with poisoned_memory():
        assert cluster.fps(x.to(device), batch, ratio, False).tolist() == expected
    assert cluster.fps(x.to(device), None, ratio, False, ptr=ptr).tolist() == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [8192, 16_384, 16_385, 40_000])
def test_large_clouds_beside_a_small_one(size, dtype, device):
    x, batch = torch.randint(999, (size + 9, 3)).to(dtype), (torch.arange(size + 9) >= 9).long()
    picks = cluster.fps(x.to(device), batch.to(device), torch.tensor([1, 19.5 / size])).tolist()
    assert picks[:9] == farthest_points(x[:9], 9, picks[0])
    assert picks[9:] == [9 + pick for pick in farthest_points(x[9:], 20, picks[9] - 9)]


def test_shares_round_as_in_torch_cluster_and_no_point_is_picked_twice(device):
    x = torch.ones(100, 2, 2, device=device)
    assert cluster.fps(x, ratio=0.07, random_start=False).tolist() == list(range(7))
    assert cluster.fps(x, ratio=1, random_start=False).tolist() == list(range(100))


def test_first_picks_are_uniform_and_follow_the_seed(device):
    x, batch = torch.rand(5000, 3, device=device), torch.arange(5000, device=device) // 5
    torch.manual_seed(1)
    picks = cluster.fps(x, batch, 0.1)
    assert chisquare((picks % 5).bincount().cpu()).pvalue > 0.001
    assert not picks.equal(cluster.fps(x, batch, 0.1))
    torch.manual_seed(1)
    assert picks.equal(cluster.fps(x, batch, 0.1))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"src": torch.tensor([0, 1, math.nan])},
            ValueError,
            "point 2 has a coordinate that is NaN",
        ),
        ({"batch": torch.tensor([0, 1, 0])}, ValueError, r"batch must be sorted, but batch\[2\]"),
        ({"ptr": [0, 4]}, ValueError, "ptr gives graph 0 the points 0 to 4"),
        ({"ratio": 1.5}, RuntimeError, "ratio must be from 0 to 1, got 1.5"),
        ({"ratio": torch.ones(2), "batch": torch.arange(3)}, RuntimeError, "has none for graph 2"),
    ],
)
def test_fps_names_bad_input(options, error, message, device):
    options = {"src": torch.rand(3), **options}
    options = {name: x.to(device) if torch.is_tensor(x) else x for name, x in options.items()}
    with pytest.raises(error, match=f"torch_ext.cluster.fps: .*{message}"):
        cluster.fps(**options)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32])
def test_voxels_count_along_the_first_axis_first(dtype, device):
    pos = torch.tensor([[-1, 2], [6, 2], [-1, 5], [3, 9]], dtype=dtype, device=device)
    size, start, end = pos.new_tensor([[2, 3], [-5, 0], [14, 9]])
    assert cluster.grid_cluster(pos, size).tolist() == [0, 3, 4, 10]
    assert cluster.grid_cluster(pos, size, start, end).tolist() == [2, 5, 12, 34]
    assert cluster.grid_cluster(pos[:, 0], size[:1]).tolist() == [0, 3, 0, 2]
    assert cluster.grid_cluster(pos[:0], size).tolist() == []


@pytest.mark.parametrize(
    ("far", "size", "message"),
    [
        (math.nan, [1, 1], "a coordinate is NaN"),
        (1, [1, 0], "size must be positive"),
        (1e10, [1, 1], r"fewer than 2\*\*63 voxels"),
        (1, [1], "size must have a number for each of the 2 axes"),
    ],
)
def test_a_bad_grid_is_named(far, size, message):
    with pytest.raises(RuntimeError, match=message):
        cluster.grid_cluster(torch.tensor([[0.0, 0], [far, far]]), torch.tensor(size))


@given(st.integers(1, 40), st.integers(0, 150), st.booleans())
def test_graclus_is_a_greedy_matching(device, nodes, count, is_weighted):
    row, col = torch.randint(nodes, (2, count))
    weight = torch.randint(-3, 4, (count,)).float() * is_weighted
    edges = row.to(device), col.int().to(device), weight.to(device) if is_weighted else None
    torch.manual_seed(nodes)
    clusters = cluster.graclus_cluster(*edges, nodes).tolist()
    torch.manual_seed(nodes)
    assert cluster.graclus_cluster(*edges, nodes).tolist() == clusters

    # Some order of turns explains it: a pair can go once one end has no heavier free neighbour.
    pairs = {(low, high) for high, low in enumerate(clusters) if low != high}
    free = list(zip(row.tolist(), col.tolist(), weight.tolist(), strict=True))
    free = [edge for edge in free if edge[0] != edge[1]]
    while pairs:
        heaviest = {i: max(w for j, _, w in free if j == i) for i, _, _ in free}
        pair = min(pairs & {(min(i, j), max(i, j)) for i, j, w in free if w == heaviest[i]})
        pairs.remove(pair)
        free = [edge for edge in free if not set(edge[:2]) & set(pair)]
    assert free == []


def test_graclus_names_bad_input(device):
    ids = torch.tensor([0, 5], device=device)
    assert cluster.graclus_cluster(ids, ids.flip(0)).tolist() == [0, 1, 2, 3, 4, 0]
    assert cluster.graclus_cluster(ids[:0], ids[:0]).tolist() == []
    with pytest.raises(IndexError, match="node 5 is out of range for 3 nodes"):
        cluster.graclus_cluster(ids, ids, num_nodes=3)
    with pytest.raises(ValueError, match="a weight is NaN"):
        cluster.graclus_cluster(ids, ids, ids / 0)


@pytest.mark.parametrize("coalesced", [False, True])
def test_walks_give_their_edges(coalesced, device):
    row, col = torch.randint(30, (2, 60), device=device)
    start = torch.arange(32, device=device)
    walks, edges = cluster.random_walk(row, col, start, 6, 0.5, 2, coalesced, None, True)
    if coalesced:
        order = (row * 32 + col).argsort()
        row, col = row[order], col[order]
    assert_same(walks[:, 0], start)
    assert_same(edges < 0, ~torch.isin(walks[:, :-1], row))
    assert_same(torch.where(edges < 0, walks[:, 1:], row[edges]), walks[:, :-1])
    assert_same(torch.where(edges < 0, walks[:, :-1], col[edges]), walks[:, 1:])
    assert cluster.random_walk(row, col, start, 6).shape == (32, 7)
