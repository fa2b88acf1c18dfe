"""neighbor_list with a capacity. The ops whose sizes depend on the data are in tests/points."""

import itertools

import torch
from inputs import FLOATS, Call

from op_table.row import Op


def neighbor_list(pos, cutoff, *, capacity, batch=None, cell=None, pbc=None):
    """In the op's order, for points in a cell that has one bin, or within a cutoff of 0."""
    graphs = torch.zeros(len(pos), dtype=torch.long) if batch is None else batch.long()
    cells = torch.zeros(3, 3) if cell is None else cell
    cells = (cells[graphs] if cells.dim() == 3 else cells.expand(len(pos), 3, 3)).double()
    flags = torch.full([3], cell is not None) if pbc is None else pbc
    flags = flags[graphs] if flags.dim() == 2 else flags.expand(len(pos), 3)
    shifts = torch.tensor(list(itertools.product(range(-2, 3), repeat=3))).flip(1)
    offsets = shifts.double() @ cells
    is_allowed = (flags[:, None] | (shifts == 0)).all(2)
    row, col = (graphs[:, None] == graphs).nonzero().T
    vectors = (pos[col].double() - pos[row].double())[:, None] + offsets[row]
    is_itself = (row == col)[:, None] & (shifts == 0).all(1)
    pair, image = ((vectors.norm(dim=2) < cutoff) & is_allowed[row] & ~is_itself).nonzero().T
    order = (row[pair] * len(shifts) + image).argsort(stable=True)[:capacity]
    spare = capacity - len(order)
    ids = (torch.cat([x[pair[order]], x.new_full([spare], len(pos) - 1)]) for x in (row, col))
    shift = torch.cat([shifts[image[order]], shifts.new_zeros(spare, 3)]).int()
    return *ids, shift, torch.tensor(len(pair))


def eighths(n):
    return torch.randint(7, (n, 3)) / 8


def sized(n):
    cell = (1.5 * torch.eye(3)).repeat(n // 4 + 5, 1, 1)
    return Call(eighths(n), 1.0, batch=torch.arange(n) // 4, cell=cell, capacity=500)


def samples():
    yield Call(eighths(0), 1.0, capacity=0)
    yield Call(eighths(5), 0.0, capacity=3)
    for dtype, capacity in zip(FLOATS, [0, 9, 2000, 9000], strict=True):
        pos, cell = eighths(40).to(dtype), torch.eye(3, dtype=dtype)
        batch = torch.randint(3, (40,), dtype=torch.int32).sort().values
        yield Call(pos, 0.875, capacity=capacity)
        yield Call(pos, 1.25, cell=cell, capacity=capacity)
        pbc = torch.tensor([[1, 0, 1], [0, 0, 0], [0, 1, 0]]).bool()
        yield Call(pos, 1.25, batch=batch, cell=cell.float(), pbc=pbc, capacity=capacity)


def bad():
    pos, cell, flags = eighths(4), torch.eye(3), torch.ones(3).bool()
    for call, message in [
        (Call(pos.bool(), 1.0), "dtype of pos"),
        (Call(pos[:, :2], 1.0), r"pos must have shape \[4, 3\]"),
        (Call(pos, -1.0), "cutoff must not be negative or NaN, got -1"),
        (Call(pos, torch.nan), "cutoff must not be negative or NaN"),
        (Call(pos, 1.0, batch=torch.zeros(4)), "dtype of batch"),
        (Call(pos, 1.0, cell=cell[:2]), r"cell must have shape \[3, 3\]"),
        (Call(pos, 1.0, pbc=flags), "pbc needs a cell"),
        (Call(pos, 1.0, cell=cell, pbc=flags[:2]), r"pbc must have shape \[3\]"),
        (Call(pos, 1.0, cell=cell[None], pbc=flags.repeat(2, 1)), "a row for each of the 1 cells"),
    ]:
        yield Call(*call.args, **call.kwargs, capacity=9), message
    yield Call(pos, 1.0, capacity=-1), "capacity must not be negative"


ROWS = [Op("neighbor_list", neighbor_list, sized, samples, bad)]
