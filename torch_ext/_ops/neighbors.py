from collections.abc import Sequence

import torch
from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.numbers import plain_number


def neighbor_list(
    pos: Tensor,
    cutoff: float,
    *,
    batch: Tensor | None = None,
    cell: Tensor | None = None,
    pbc: Tensor | Sequence[bool] | bool | None = None,
    capacity: int | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Every ordered pair of points, and periodic image, that is closer than the cutoff.

    A point is not paired with itself at shift 0.

    Args:
        pos: `[n, 3]`. Points may lie outside their cell.
        cutoff: a pair has `(pos[col] - pos[row] + shift @ cell).norm() < cutoff`.
        batch: each point's graph, in ascending order.
        cell: `[3, 3]` or `[graphs, 3, 3]`, with lattice vectors as rows.
        pbc: which of them are periodic: one flag, three, or a `[graphs, 3]` tensor. By default all.
        capacity: the length of the result, so that the call need not wait for the GPU. Spare places
            pair the last point with itself, and pairs that do not fit are left out.

    Returns:
        `(row, col, shift, count)`. `row` ascends, and `shift` is int32. `count` is the number of
        pairs that exist, even past the capacity.

    Examples:
        >>> pos = torch.tensor([[0.25, 0, 0], [3.75, 0, 0]])
        >>> row, col, shift, count = neighbor_list(pos, 1.0, cell=4 * torch.eye(3))
        >>> row, col, shift.tolist()
        (tensor([0, 1]), tensor([1, 0]), [[-1, 0, 0], [1, 0, 0]])
    """
    if isinstance(pbc, Tensor):
        pbc = pbc.expand(3) if pbc.dim() == 0 else pbc
    elif getattr(pbc, "ndim", 0) == 2:
        pbc = torch.as_tensor(pbc, device=pos.device)
    elif pbc is not None:
        cell, pbc = _with_flags(cell, pbc)
    function = ops._unpadded_neighbor_list if capacity is None else ops.neighbor_list
    size = {} if capacity is None else {"capacity": plain_number(capacity)}
    row, col, shift, count = function.default(
        pos, plain_number(cutoff), batch=batch, cell=cell, pbc=pbc, **size
    )
    return row, col, shift, count


def _with_flags(
    cell: Tensor | None, pbc: Sequence[bool] | bool
) -> tuple[Tensor | None, Tensor | None]:
    """The cell and the flags for the op. They are not copied in, which no CUDA graph allows."""
    pbc = pbc.tolist() if hasattr(pbc, "tolist") else pbc
    flags = list(pbc) if isinstance(pbc, Sequence) else [pbc] * 3
    if len(flags) != 3 or any(flag not in (False, True) for flag in flags):
        raise ValueError(
            f"torch_ext.neighbor_list: pbc must be a flag, three flags or a tensor, got {pbc!r}"
        )
    if not any(flags):
        return None, None
    if cell is None:
        raise ValueError("torch_ext.neighbor_list: pbc needs a cell")
    if all(flags):
        return cell, None
    on_device = cell.new_ones(3, dtype=torch.bool)
    for axis, flag in enumerate(flags):
        if not flag:
            on_device[axis].fill_(False)
    return cell, on_device
