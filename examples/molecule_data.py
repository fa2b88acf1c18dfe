"""Molecules for graph_regression.py and force_field.py: generated, or read from a file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from graph_data import GraphError, whole_numbers
from torch import Tensor
from torch_geometric.data import Data

BOND_LENGTH = 1.7  # Å; atoms that are closer are joined
ELEMENTS = 119
MOST_ATOMS = 5000  # all pairs of a molecule are compared


def molecule(z: Tensor, pos: Tensor, y: Tensor) -> Any:
    distance = torch.cdist(pos, pos).fill_diagonal_(torch.inf)
    is_bond = distance < BOND_LENGTH
    return Data(z, is_bond.nonzero().T, distance[is_bond][:, None].float(), y=y.view(1))


def generate_molecules(count: int = 2000) -> list[Any]:
    """Chains that wander in space. The target sums a term for each bond and its two elements."""
    molecules = []
    for atoms in torch.randint(15, 36, (count,)).tolist():
        steps = torch.nn.functional.normalize(torch.randn(atoms, 3)) * (
            1.1 + torch.rand(atoms, 1) / 2
        )
        data = molecule(torch.randint(6, 10, (atoms,)), steps.cumsum(0), torch.zeros(1))
        data.y = ((data.x[data.edge_index] - 7).prod(0) * data.edge_attr[:, 0]).sum().view(1)
        molecules.append(data)
    return molecules


def _numbers(name: str, array: Any) -> Tensor:
    if array.dtype.kind not in "iuf":
        raise GraphError(f"{name} must hold numbers")
    return torch.from_numpy(array.astype(np.float64))


def _require_finite(what: str, rows: Tensor) -> None:
    if len(bad := rows.isfinite().logical_not().nonzero()):
        raise GraphError(f"{what} {int(bad[0, 0])} is not finite")


def read_molecules(path: Path, target: int) -> list[Any]:
    parts = read_atoms(path, target)
    if (most := max(len(z) for z, _, _ in parts)) > MOST_ATOMS:
        raise GraphError(f"a molecule may have at most {MOST_ATOMS} atoms, got {most}")
    return [molecule(*part) for part in parts]


def read_atoms(path: Path, target: int) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each molecule's elements, positions and target."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            if missing := {"ptr", "z", "pos", "y"} - set(arrays.files):
                raise GraphError(f"{path} lacks {', '.join(sorted(missing))}")
            ptr = whole_numbers("ptr", arrays["ptr"])
            z = whole_numbers("z", arrays["z"], highest=ELEMENTS - 1)
            pos, y = _numbers("pos", arrays["pos"]), _numbers("y", arrays["y"])
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise GraphError(f"cannot read {path} as an .npz file: {error}") from None

    sizes, y = ptr.diff(), y[:, None] if y.dim() == 1 else y
    if len(sizes) == 0 or ptr[0] != 0 or ptr[-1] != len(z) or sizes.min() < 1:
        raise GraphError(f"ptr must rise from 0 to the number of atoms, {len(z)}")
    if pos.shape != (len(z), 3):
        raise GraphError(f"pos must have shape [{len(z)}, 3], got {list(pos.shape)}")
    if y.dim() != 2 or len(y) != len(sizes):
        raise GraphError(f"y must have a row for each of the {len(sizes)} molecules")
    if not 0 <= target < y.shape[1]:
        raise GraphError(f"--target is {target}, and y has {y.shape[1]} columns")
    _require_finite("the position of atom", pos)
    _require_finite("the target of molecule", y[:, target])
    cuts = sizes.tolist()
    return list(zip(z.split(cuts), pos.split(cuts), y[:, target], strict=True))
