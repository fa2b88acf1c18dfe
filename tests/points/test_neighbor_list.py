"""neighbor_list beside vesin and SciPy. tests/contract covers what it promises with a capacity."""

import importlib.util
import math

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from inputs import assert_same, counts, largest_allocation
from scipy.spatial import KDTree
from toolchain import need

from torch_ext import neighbor_list


def pairs_of(pos, cutoff, device, **options):
    """Sorted tuples of (row, col, *shift), after a check of what every result promises."""
    options = {name: x.to(device) if torch.is_tensor(x) else x for name, x in options.items()}
    row, col, shift, count = neighbor_list(torch.as_tensor(pos).to(device), cutoff, **options)
    assert (row.diff() >= 0).all()
    assert count.item() == len(row)
    pairs = sorted(map(tuple, torch.column_stack([row, col, shift]).tolist()))
    assert pairs == sorted((j, i, -x, -y, -z) for i, j, x, y, z in pairs)
    return pairs


def by_vesin(pos, cutoff, cell, pbc, first=0):
    need(importlib.util.find_spec("vesin"), "vesin")
    if len(pos) == 0:
        return []
    finder = importlib.import_module("vesin").NeighborList(cutoff=cutoff, full_list=True)
    row, col, shift = finder.compute(pos.numpy(), cell.numpy(), np.array(pbc), "ijS")
    columns = [row.astype(int) + first, col.astype(int) + first, shift]
    return sorted(map(tuple, np.column_stack(columns).tolist()))


CUBE = 4 * torch.eye(3)


def test_a_point_far_outside_the_cell(device):
    pairs = pairs_of([[0.5, 0, 0], [27.75, 0, 0]], 1, device, cell=CUBE)
    assert pairs == [(0, 1, -7, 0, 0), (1, 0, 7, 0, 0)]


@pytest.mark.parametrize("form", [list, tuple, np.array, torch.tensor])
def test_an_open_axis_is_not_wrapped(form, device):
    pos = [[0, 0, 0.25], [0, 0, 3.75], [0, 0, 4.25]]
    for cell in [
        CUBE,
        torch.diag(torch.tensor([4, 4, 0])),
        CUBE.index_fill(0, torch.tensor(2), math.nan),
    ]:
        pairs = pairs_of(pos, 1, device, cell=cell, pbc=form([True, True, False]))
        assert pairs == [(1, 2, 0, 0, 0), (2, 1, 0, 0, 0)]


def test_a_sheared_cell(device):
    cell = torch.tensor([[6.0, 0, 0], [5, 2, 0], [0, 0, 9]])
    pairs = pairs_of([[0, 0, 0], [4.4, 0.8, 0]], 1.5, device, cell=cell)
    assert pairs == [(0, 1, 0, -1, 0), (1, 0, 0, 1, 0)]


def test_one_atom_meets_its_own_images_but_not_at_the_cutoff(device):
    for cutoff, count in [(1, 0), (1.2, 6), (1.5, 18), (2, 26), (10, 4138)]:
        assert len(pairs_of(torch.zeros(1, 3), cutoff, device, cell=torch.eye(3))) == count
    assert pairs_of(torch.zeros(1, 3), 9, device, cell=torch.eye(3), pbc=False) == []


def test_a_crystal_whose_atoms_lie_on_the_bins_edges(device):
    pos = torch.cartesian_prod(*[torch.arange(-3, 5.0)] * 3)
    row = torch.tensor(pairs_of(pos, 2, device, cell=8 * torch.eye(3)))[:, 0]
    assert row.bincount().unique().tolist() == [26]


@st.composite
def systems(draw):
    """A cell of either hand, its periodic axes, and points that may lie outside it."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**32)))
    sides = torch.tensor([draw(st.sampled_from([0.4, 1.1, 2.3, 3.5, 9, -2.9])) for _ in range(3)])
    shear = draw(st.sampled_from([0, 0.2, 0.6])) * torch.randn(3, 3, generator=generator)
    assume((torch.eye(3) + shear).det().abs() > 0.3)
    cell = (sides[:, None] * (torch.eye(3) + shear)).double()
    fractions = torch.rand(draw(st.integers(0, 25)), 3, generator=generator, dtype=torch.double)
    pos = (fractions - 0.3) * draw(st.sampled_from([0.3, 1, 6])) @ cell
    return pos, cell, draw(st.tuples(*[st.booleans()] * 3))


@given(st.lists(systems(), min_size=1, max_size=3))
def test_batches_of_any_cells_match_vesin(device, batch):
    positions, cells, flags = zip(*batch, strict=True)
    sizes = torch.tensor(list(map(len, positions)))
    expected = [
        pair
        for (pos, cell, pbc), first in zip(batch, (sizes.cumsum(0) - sizes).tolist(), strict=True)
        for pair in by_vesin(pos, 1.0, cell, pbc, first)
    ]
    options = {"cell": torch.stack(cells), "pbc": torch.tensor(flags)}
    graphs = torch.repeat_interleave(sizes)
    assert pairs_of(torch.cat(positions), 1, device, batch=graphs, **options) == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("periodic", [False, True])
@counts(3000, 400_000)
def test_a_liquid_matches_scipy_and_repeats_its_order(count, periodic, dtype, device):
    side = round((count / 3) ** (1 / 3))
    pos = (torch.rand(count, 3, dtype=torch.double) * side * 0.99999).to(dtype)
    cell = side * torch.eye(3, device=device) if periodic else None
    row, col, *_ = result = neighbor_list(pos.to(device), 1, cell=cell)
    tree = KDTree(pos.double(), boxsize=side if periodic else None)
    half = torch.from_numpy(tree.query_pairs(1, output_type="ndarray"))
    expected = torch.cat([half, half.flip(1)]) @ torch.tensor([count, 1])
    assert_same((row * count + col).sort().values, expected.sort().values)
    assert_same(neighbor_list(pos.to(device), 1, cell=cell), result)


@pytest.mark.parametrize("size", [5, 40])
def test_bins_that_share_a_bucket_keep_their_own_pairs_in_order(size, device):
    """Each clump is in the same corner of its brick, and the table has under 12 bricks."""
    clumps = torch.arange(12).repeat(size)
    pos = torch.rand(len(clumps), 3) / 4 + 0.25
    pos[:, 0] += 8 * clumps
    row, col, *_ = neighbor_list(pos.to(device), 1)
    expected = (clumps[:, None] == clumps).fill_diagonal_(False).nonzero().T
    assert_same(torch.stack([row, col]), expected)


@pytest.mark.parametrize("far", [1e6, 1e12, 1e30])
def test_an_outlier_costs_nothing(far, device):
    pos = torch.rand(2000, 3, device=device) * 20
    with_outliers = torch.cat([pos, pos.new_tensor([[far, -far, far], [-far, 0, 0]])])
    assert pairs_of(with_outliers, 1, device) == pairs_of(pos, 1, device)
    assert largest_allocation(lambda: neighbor_list(with_outliers, 1)) < 200 * len(pos)


def test_graphs_that_lie_on_each_other_stay_apart(device):
    pairs = pairs_of(torch.rand(900, 3) / 2, 1, device, batch=torch.arange(900) // 3 * 7)
    assert len(pairs) == 1800
    assert all(row // 3 == col // 3 for row, col, *_ in pairs)
    assert len(pairs_of(torch.randn(40, 3) * 1e9, math.inf, device)) == 40 * 39


def test_a_cutoff_of_0_takes_linear_time(device):
    assert pairs_of(torch.rand(3000, 3) * 9, 0, device) == []
    assert pairs_of(torch.zeros(300_000, 3), 0, device) == []


def test_flags_in_other_forms_and_the_op_in_torchscript(device):
    pos, batch = torch.zeros(2, 3), torch.arange(2)
    for pbc, count in [(torch.tensor(True), 12), (np.eye(3, dtype=bool)[:2], 4)]:
        assert len(pairs_of(pos, 5, device, batch=batch, cell=CUBE, pbc=pbc)) == count
    source = "def rows(x):\n    return torch.ops.torch_ext.neighbor_list(x, 1.0)[0]\n"
    assert torch.jit.CompilationUnit(source).rows(pos.to(device)).tolist() == [0, 1]


def test_a_capacity_pads_or_cuts_the_same_list(device):
    pos, options = torch.rand(60, 3, device=device) * 4, {"cell": CUBE.to(device)}
    *whole, count = neighbor_list(pos, 1.5, **options)
    for capacity in [0, 7, int(count), int(count) + 40]:
        *padded, total = neighbor_list(pos, 1.5, **options, capacity=capacity)
        assert total == count
        for array, expected, padding in zip(padded, whole, [59, 59, 0], strict=True):
            assert len(array) == capacity
            assert_same(array[:count], expected[:capacity])
            assert (array[count:] == padding).all()


def test_a_list_of_several_huge_pages_is_complete(device):
    row, col, shift, _ = neighbor_list(torch.zeros(800, 3, device=device), 1)
    assert_same(torch.stack([row, col]), (1 - torch.eye(800)).nonzero().T)
    assert not shift.any()


@pytest.mark.gpu
def test_a_slab_replays_in_a_cuda_graph():
    pos, cell = torch.rand(300, 3, device="cuda") * 4, CUBE.cuda()
    options = {"cell": cell, "pbc": (True, False, True), "capacity": 5_000_000}
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = neighbor_list(pos, 1, **options)
    for _ in range(3):
        pos.uniform_(0, 4), cell.mul_(1.1), graph.replay()
        assert_same(result, neighbor_list(pos, 1, **options))


@pytest.mark.slow
def test_it_compiles_without_a_capacity(device, compile_afresh):
    def lengths(pos, cell):
        row, col, shift, _ = neighbor_list(pos, 1.5, cell=cell, pbc=[True, True, False])
        return (pos[col] - pos[row] + shift.to(cell.dtype) @ cell).norm(dim=1)

    arguments = torch.rand(30, 3, device=device) * 4, CUBE.to(device)
    assert_same(compile_afresh(lengths, backend="aot_eager")(*arguments), lengths(*arguments))


POS, IDS = torch.rand(4, 3), torch.tensor([0, 0, 1, 1])
FLAT = torch.tensor([[1.0, 0, 0], [0, 1, 0], [2, 3, 0]])


@pytest.mark.parametrize(
    ("pos", "options", "message"),
    [
        (POS.index_fill(0, IDS[2:] + 1, math.nan), {}, "point 2 has a coordinate that is NaN"),
        (POS / 0, {"cell": CUBE}, "point 0 has a coordinate that is NaN or infinite"),
        (POS, {"batch": IDS.flip(0)}, r"batch must be sorted, but batch\[2\] steps down"),
        (POS, {"batch": IDS - 1}, r"batch\[0\] is out of range"),
        (POS, {"batch": IDS, "cell": CUBE[None]}, r"batch\[2\] is out of range"),
        (POS, {"batch": IDS[1:]}, "batch must have a graph for each of the 4 points, got 3"),
        (POS, {"cell": FLAT}, "cell 0 is singular"),
        (POS, {"batch": IDS, "cell": torch.stack([CUBE, 0 * CUBE])}, "cell 1 is singular"),
        (POS, {"cell": CUBE * math.nan}, "cell 0 has an element that is NaN"),
        (POS, {"cell": CUBE / 4000}, "cell 0 is nearly singular, or too small for the cutoff"),
        (POS + 1e12, {"cell": CUBE}, r"point 0 lies more than 2\*\*29 cells from its cell"),
        (POS, {"pbc": True}, "pbc needs a cell"),
        (POS, {"cell": CUBE, "pbc": [True, False]}, "pbc must be a flag, three flags or a tensor"),
    ],
)
def test_a_bad_value_is_named_and_ruins_nothing(pos, options, message, device):
    with pytest.raises(ValueError, match=f"torch_ext.neighbor_list: {message}"):
        pairs_of(pos, 1, device, **options)
    assert len(pairs_of(POS, 2, device)) == 12


@pytest.mark.slow
def test_a_result_too_large_for_memory_is_refused(device):
    pos = torch.rand(500_000, 3, device=device)
    for capacity in [None, 2**50]:
        with pytest.raises(torch.OutOfMemoryError, match="the result is too large for memory"):
            neighbor_list(pos, 2, capacity=capacity)


def test_a_periodic_run_conserves_energy(device):
    """Lennard-Jones atoms, which leave the cell, under velocity Verlet."""
    cell = torch.tensor([[4.6, 0, 0], [0.9, 4.6, 0], [0, -0.7, 4.6]], dtype=torch.double).to(device)
    pos = torch.cartesian_prod(*[torch.arange(4.0, dtype=torch.double) / 4] * 3).to(device) @ cell
    velocity, step = torch.randn(64, 3, dtype=torch.double).to(device) + 2, 0.002

    def energy_and_force(pos):
        pos = pos.detach().requires_grad_()
        row, col, shift, _ = neighbor_list(pos, 2.5, cell=cell)
        squares = (pos[col] - pos[row] + shift.double() @ cell).square().sum(1)
        # Not smoothed beyond its value, so that a missing pair shows.
        energy = 2 * (squares**-6 - squares**-3 - (2.5**-12 - 2.5**-6)).sum()
        return energy.item(), -torch.autograd.grad(energy, pos)[0]

    potentials, totals, force = [], [], energy_and_force(pos)[1]
    for _ in range(300):
        velocity += step / 2 * force
        pos += step * velocity
        potential, force = energy_and_force(pos)
        velocity += step / 2 * force
        potentials.append(potential)
        totals.append(potential + velocity.square().sum().item() / 2)
    assert np.ptp(totals) < 0.002 * np.ptp(potentials)
    assert (pos @ cell.inverse()).max() > 1
