"""Neighbours and walks: their distributions, their edge cases and their errors."""

import itertools
import math
from collections import Counter

import pytest
import scipy.stats
import torch
from inputs import assert_same, random_coo

from torch_ext import CSR


def csr_of(cells, shape, device):
    row, col = torch.tensor(cells, dtype=torch.long, device=device).view(-1, 2).T
    return CSR.from_coo(row, col, shape)


def one_row(length, device):
    cols = torch.arange(length, device=device)
    return CSR.from_coo(torch.zeros_like(cols), cols, (1, length))


def draws(csr, count, k, **options):
    rows = torch.zeros(count, dtype=torch.long, device=csr.device)
    return csr.sample_neighbors(rows, k, **options)[0].cpu()


def assert_follows(outcomes, probabilities):
    counts = Counter(outcomes)
    assert set(counts) <= set(probabilities)
    expected = [p * counts.total() for p in probabilities.values()]
    assert min(expected) > 5
    assert scipy.stats.chisquare([counts[key] for key in probabilities], expected).pvalue > 1e-4


def uniform_over(outcomes):
    outcomes = list(outcomes)
    return dict.fromkeys(outcomes, 1 / len(outcomes))


@pytest.mark.parametrize(("length", "k"), [(4, 2), (7, 3), (9, 1), (33, 31), (35, 33)])
def test_every_subset_is_as_likely(length, k, device):
    subsets = draws(one_row(length, device), 30_000, k).sort().values.tolist()
    assert_follows(map(tuple, subsets), uniform_over(itertools.combinations(range(length), k)))


@pytest.mark.parametrize("k", [10, 100])
def test_a_row_of_a_million_entries(k, device):
    cols = draws(one_row(10**6, device), 500, k)
    assert (cols.sort().values.diff() > 0).all()
    assert_follows((cols // 10**4).flatten().tolist(), uniform_over(range(100)))


def test_draws_with_replacement_are_independent(device):
    pairs = draws(one_row(5, device), 10_000, 2, replace=True).tolist()
    assert_follows(map(tuple, pairs), uniform_over(itertools.product(range(5), repeat=2)))


def test_repeated_rows_draw_independently(device):
    pairs = draws(one_row(4, device), 10_000, 1).view(-1, 2).tolist()
    assert_follows(map(tuple, pairs), uniform_over(itertools.product(range(4), repeat=2)))


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("scale", [1, 1e-320, 1e300])
def test_weighted_draws_are_successive(replace, scale, device):
    # Spread over more than a warp.
    weights = {1: 1, 5: 2, 33: 3, 37: 4, 69: 6}
    dense = torch.tensor([weights.get(i, 0) * scale for i in range(70)], dtype=torch.double)
    options = {"weights": dense.to(device), "replace": replace}
    pairs = draws(one_row(70, device), 10_000, 2, **options).tolist()
    probabilities = {
        (a, b): weights[a] / 16 * weights[b] / (16 if replace else 16 - weights[a])
        for a, b in itertools.product(weights, repeat=2)
        if replace or a != b
    }
    assert_follows(map(tuple, pairs), probabilities)


def test_rows_without_entries_give_padding(device, mode):
    sample = mode(csr_of([(0, 1)], (3, 3), device).sample_neighbors)
    cols, ids = sample(torch.tensor([2, 0, -1], device=device), 2, replace=True)
    assert cols.tolist() == [[-1, -1], [1, 1], [-1, -1]]
    assert ids.tolist() == [[-1, -1], [0, 0], [-1, -1]]


@pytest.mark.parametrize(("replace", "expected"), [(False, [5, -1]), (True, [5, 5])])
def test_a_weight_of_zero_is_never_drawn(replace, expected, device):
    csr = csr_of([(0, 6), (0, 4), (0, 5)], (1, 7), device)
    weights = torch.tensor([0.0, 0, 2], device=device)
    assert draws(csr, 50, 2, weights=weights, replace=replace).tolist() == [expected] * 50
    assert draws(csr, 1, 2, weights=weights * 0, replace=replace).tolist() == [[-1, -1]]


def test_ids_are_in_the_callers_order(device):
    row, col = random_coo(500, (20, 30), device)
    rows = torch.arange(20, device=device)
    cols, ids = CSR.from_coo(row, col, (20, 30)).sample_neighbors(rows, 5)
    assert_same((col[ids], row[ids]), (cols, rows[:, None].expand(-1, 5)))


def test_a_generator_repeats_the_sample_and_leaves_torchs_own_alone(device):
    csr, before = one_row(1000, device), torch.get_rng_state()
    first, second, other = (
        draws(csr, 9, 5, generator=torch.Generator(device).manual_seed(seed)) for seed in (1, 1, 2)
    )
    assert first.equal(second)
    assert not first.equal(other)
    assert before.equal(torch.get_rng_state())


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(
    ("weight", "message"), [(-1, "negative"), (math.nan, "NaN"), (math.inf, "infinite")]
)
def test_a_bad_weight_is_named(weight, message, replace):
    weights = torch.ones(50).index_fill(0, torch.tensor(41), weight)
    with pytest.raises(IndexError, match=f"sampling weight 41 is {message}"):
        draws(one_row(50, "cpu"), 1, 2, weights=weights, replace=replace)


@pytest.mark.parametrize("row", [-2, 1])
def test_a_bad_row_is_named(row):
    with pytest.raises(IndexError, match=f"row {row} is out of range for 1 rows"):
        one_row(3, "cpu").sample_neighbors(torch.tensor([row]), 1)


def test_walks_stay_at_a_dead_end(device, mode):
    walk = mode(csr_of([(1, 2), (2, 1)], (4, 4), device).random_walk)
    walks = walk(torch.tensor([0, 3, 1], device=device), 3, p=2, q=4)
    assert walks.tolist() == [[0, 0, 0, 0], [3, 3, 3, 3], [1, 2, 1, 2]]


@pytest.mark.parametrize("p", [1, 0.5])
def test_a_walk_does_not_depend_on_those_after_it(p, device):
    csr = csr_of(torch.randint(40, (120, 2)).tolist(), (40, 40), device)
    starts = torch.randint(40, (100,), device=device)

    def first(count):
        torch.manual_seed(1)
        return csr.random_walk(starts[:count], 9, p=p)

    for count in [1, 31, 32, 33]:
        assert first(count).equal(first(100)[:count])


def node2vec_paths(cells, start, length, p, q):
    paths = {(start,): 1.0}
    for _ in range(length):
        longer = Counter()
        for path, probability in paths.items():
            cols = [col for row, col in cells if row == path[-1]] or [path[-1]]
            weights = [
                1
                if len(path) == 1
                else 1 / p
                if col == path[-2]
                else 1
                if (path[-2], col) in cells
                else 1 / q
                for col in cols
            ]
            for col, weight in zip(cols, weights, strict=True):
                longer[(*path, col)] += probability * weight / sum(weights)
        paths = longer
    return paths


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 1), (1, 3), (4, 0.5), (0.5, 2)])
def test_walks_have_node2vecs_probabilities(p, q, device):
    # Directed, with a duplicate, a self loop and a dead end.
    cells = [(0, 1), (0, 2), (1, 0), (1, 0), (1, 2), (1, 3), (2, 0), (2, 2), (2, 4), (3, 1), (3, 2)]
    starts = torch.zeros(40_000, dtype=torch.long, device=device)
    walks = csr_of(cells, (5, 5), device).random_walk(starts, 3, p=p, q=q)
    assert_follows(map(tuple, walks.tolist()), node2vec_paths(cells, 0, 3, p, q))


def test_a_walk_that_rejection_would_never_finish(device):
    # Nothing is near, so every proposal is all but sure to be rejected.
    cells = [(0, 1), (1, 0), (1, 2), (1, 3), (1, 3)]
    starts = torch.zeros(5000, dtype=torch.long, device=device)
    walks = csr_of(cells, (4, 4), device).random_walk(starts, 2, p=2e30, q=1e30)
    assert_follows(walks[:, 2].tolist(), {0: 1 / 7, 2: 2 / 7, 3: 4 / 7})


def test_bad_walks_are_refused():
    with pytest.raises(ValueError, match=r"needs a square CSR, got shape \(1, 3\)"):
        one_row(3, "cpu").random_walk(torch.tensor([0]), 2)
    with pytest.raises(IndexError, match="node 2 is out of range for 2 nodes"):
        csr_of([], (2, 2), "cpu").random_walk(torch.tensor([2]), 0)
