from math import perm

import pytest
import references
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from inputs import assert_same, random_coo

from torch_ext import CSR


def from_mask(mask, device, repeats=1):
    row, col = mask.nonzero().repeat(repeats, 1).to(device).T
    return CSR.from_coo(row, col, mask.shape)


def ring(nodes, device):
    node = torch.arange(nodes, device=device)
    return CSR.from_coo(node, (node + 1) % nodes, (nodes, nodes))


def histogram(row, col, shape):
    return torch.bincount(row * shape[1] + col, minlength=shape[0] * shape[1]).view(shape).cpu()


def assert_uniform(counts):
    assert 1e-5 < scipy.stats.chisquare(counts.flatten()).pvalue < 1 - 1e-5


def test_no_negatives(device, mode):
    for csr in [ring(5, device), ring(1, device), from_mask(torch.ones(0, 0), device)]:
        none = torch.zeros(0, dtype=torch.long)
        assert_same(mode(csr.sample_negatives)(0), (none, none))


def test_distinct_negatives_of_a_ring(device, mode):
    row, col = mode(ring(50, device).sample_negatives)(200, replace=False)
    assert len((row * 50 + col).unique()) == len(row) == 200
    assert (col != (row + 1) % 50).all()


def test_a_duplicate_does_not_hide_the_only_negative(device, mode):
    csr = from_mask(torch.tensor([[0, 1], [0, 0]]), device, repeats=2)
    row, col = mode(csr.sample_negatives)(20, exclude_diagonal=True)
    assert (row.tolist(), col.tolist()) == ([1] * 20, [0] * 20)


DRAWS = {
    "cells": lambda csr, **options: csr.sample_negatives(30, **options)[1],
    "distinct cells": lambda csr, **options: csr.sample_negatives(30, replace=False, **options)[1],
    "cols": lambda csr, **options: csr.sample_negative_cols(csr.coo()[0], 2, **options),
}
every_sampler = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


@every_sampler
def test_the_seed_decides(draw, device, mode):
    csr, draw = ring(50, device), mode(draw)
    results = []
    for _ in range(2):
        torch.manual_seed(5)
        results.append(draw(csr))
    assert_same(*results)
    assert not draw(csr).equal(results[0])


@every_sampler
def test_a_generator_is_used_in_place_of_the_default(draw, device):
    csr, generator = ring(50, device), torch.Generator(device)
    torch.manual_seed(5)
    first = draw(csr, generator=generator.manual_seed(5))
    assert_same(draw(csr), first)
    assert not draw(csr, generator=generator).equal(first)


@pytest.mark.gpu
@every_sampler
def test_each_replay_draws_afresh(draw):
    csr, graph = ring(50, "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = draw(csr)
    seen = set()
    for _ in range(4):
        graph.replay()
        seen.add(tuple(result.flatten().tolist()))
    assert len(seen) == 4


@pytest.mark.parametrize("exclude_diagonal", [False, True])
@pytest.mark.parametrize("shape", [(9, 14), (150, 4), (6, 300)])
def test_cells_are_uniform(shape, exclude_diagonal, device):
    # Rows from empty to full, so that drawing the row first would show.
    stored = torch.rand(shape) < torch.linspace(-0.1, 1.1, shape[0])[:, None]
    csr = from_mask(stored, device, repeats=2)
    allowed = ~(stored | (torch.eye(*shape).bool() & exclude_diagonal))
    counts = histogram(*csr.sample_negatives(200_000, exclude_diagonal=exclude_diagonal), shape)
    assert not counts[~allowed].any()
    assert_uniform(counts[allowed])


def test_cols_are_uniform_and_independent(device):
    stored = torch.rand(4, 12) < torch.tensor([0, 0.3, 0.5, 0.7])[:, None]
    rows = torch.arange(4, device=device)[:, None].expand(4, 30_000)
    cols = from_mask(stored, device, repeats=3).sample_negative_cols(rows, 2)
    for absent, pairs in zip(~stored, cols, strict=True):
        counts, allowed = histogram(*pairs.T, (12, 12)), absent[:, None] & absent
        assert not counts[~allowed].any()
        assert_uniform(counts[allowed])


@pytest.mark.parametrize(("absent", "count"), [(2, 2), (4, 4), (9, 2), (300, 1)])
def test_every_sequence_without_replacement_is_as_likely(absent, count, device):
    csr = from_mask(torch.zeros(1, absent), device)
    draws = torch.stack([csr.sample_negatives(count, replace=False)[1] for _ in range(5000)])
    counts = draws.unique(dim=0, return_counts=True)[1].cpu()
    assert len(counts) == perm(absent, count)
    assert_uniform(counts)


def test_neighbouring_draws_without_replacement_are_unrelated(device):
    col = from_mask(torch.zeros(1, 3_000_000), device).sample_negatives(200_000, replace=False)[1]
    for bins in [col % 20, col // 150_000]:
        for lag in [1, 2048]:
            assert_uniform(histogram(bins[:-lag], bins[lag:], (20, 20)))


@given(
    shape=st.tuples(st.integers(0, 25), st.integers(0, 25)),
    share=st.sampled_from([0, 0.1, 0.5, 0.98, 1]),
    repeats=st.integers(1, 2),
    exclude=st.booleans(),
)
def test_all_absent_cells_can_be_drawn_and_no_more(shape, share, repeats, exclude, device):
    stored = torch.rand(shape) < share
    csr = from_mask(stored, device, repeats)
    allowed = ~(stored | (torch.eye(*shape).bool() & exclude))
    for form, mask in [(csr, allowed), (csr.T, allowed.T)]:
        absent = int(mask.sum())
        cells = form.sample_negatives(absent, replace=False, exclude_diagonal=exclude)
        assert_same(histogram(*cells, mask.shape), mask.long())
        with pytest.raises(RuntimeError, match=f"{absent + 1} distinct negatives from {absent} "):
            form.sample_negatives(absent + 1, replace=False, exclude_diagonal=exclude)


def test_one_absent_cell_in_millions(device):
    stored = torch.ones(2000, 1500, dtype=torch.bool)
    stored[1234, 567] = False
    csr = from_mask(stored, device)
    row, col = csr.sample_negatives(100_000)
    assert (row.unique().tolist(), col.unique().tolist()) == ([1234], [567])
    assert csr.sample_negative_cols(row).unique().tolist() == [567]


@pytest.mark.parametrize("replace", [False, True])
def test_2_to_the_62_cells(replace, device):
    shape = (4, 2**60)
    csr = CSR.from_coo(*random_coo(100, shape, device), shape)
    row, col = csr.sample_negatives(50_000, replace=replace)
    assert_uniform(histogram(row, col >> 57, (4, 8)))
    assert_uniform(histogram(row, col % 8, (4, 8)))


def test_a_full_matrix_is_an_error(device):
    with pytest.raises(RuntimeError, match="cannot draw 3 negatives from 0 absent cells"):
        from_mask(torch.ones(2, 3), device).sample_negatives(3)


# On a GPU these are device asserts: see test_cuda.py.
def test_what_only_the_kernel_sees(mode):
    csr = from_mask(torch.tensor([[1, 0], [1, 1]]), "cpu", repeats=2)
    with pytest.raises(IndexError, match="row 1 is full"):
        mode(csr.sample_negative_cols)(torch.tensor([0, 1]))
    with pytest.raises(IndexError, match="row 2 is out of range for 2 rows"):
        mode(csr.sample_negative_cols)(torch.tensor([0, 2]))
    with pytest.raises((RuntimeError, IndexError), match="negatives from 1 absent cells"):
        mode(csr.sample_negatives)(2, replace=False)


def test_the_reference_generator_gives_the_published_answers():
    assert references.philox(0, 0) == 0x9B00DBD8_BC57AC4C_E169C58D_6627E8D5
    assert references.philox(2**128 - 1, 2**64 - 1) == 0x6D5451FD_A20BC7C6_41C83B0E_408F276D


@pytest.mark.parametrize("col_range", [(0, 90), (0, 40), (35, 90), (17, 61)])
def test_negative_cols_within_a_range(col_range, device, mode):
    stored = torch.rand(3, 90) < 0.6
    rows = torch.arange(3, device=device)
    cols = mode(from_mask(stored, device, 2).sample_negative_cols)(rows, 3000, col_range=col_range)
    counts = histogram(rows[:, None].expand_as(cols).flatten(), cols.flatten(), (3, 90))
    allowed = ~stored & (torch.arange(90) >= col_range[0]) & (torch.arange(90) < col_range[1])
    assert_same(counts > 0, allowed)
    assert_uniform(counts[1][allowed[1]])


def test_a_range_of_columns_that_has_no_negative():
    csr, rows = ring(5, "cpu"), torch.tensor([1])
    with pytest.raises(IndexError, match="row 1 is full"):
        csr.sample_negative_cols(rows, col_range=(2, 3))
    for col_range in [(-1, 3), (3, 2), (0, 6)]:
        with pytest.raises(RuntimeError, match="range of columns must lie within 0 to 5"):
            csr.sample_negative_cols(rows, col_range=col_range)


@pytest.mark.parametrize("exclude_diagonal", [False, True])
@pytest.mark.parametrize("nodes", [6, 70])
def test_undirected_negatives(nodes, exclude_diagonal, device, mode):
    stored = torch.rand(nodes, nodes) < 0.3
    allowed = (~(stored | stored.T)).triu(int(exclude_diagonal))
    sample, count = from_mask(stored, device, 2).sample_negatives, int(allowed.sum())
    options = {"undirected": True, "exclude_diagonal": exclude_diagonal}
    counts = histogram(*mode(sample)(30 * count, **options), stored.shape)
    assert_same(counts > 0, allowed)
    assert_uniform(counts[allowed])
    assert_same(histogram(*sample(count, replace=False, **options), stored.shape), allowed.long())
    with pytest.raises(RuntimeError, match=f"negatives from {count} absent cells"):
        sample(count + 1, replace=False, **options)


def test_undirected_negatives_need_a_square():
    with pytest.raises(ValueError, match="needs a square CSR"):
        from_mask(torch.zeros(2, 3), "cpu").sample_negatives(1, undirected=True)
