import numpy as np
import pytest
from toolchain import need_pyg

need_pyg()

from graph_data import GraphError
from molecule_data import read_molecules

ARRAYS = {
    "ptr": [0, 3, 4],
    "z": [8, 1, 1, 2],
    "pos": [[0, 0, 0], [1, 0, 0], [-0.5, 1.2, 0], [0, 0, 0]],
    "y": [[1, 2], [3, 4]],
}


def read(folder, target=1, **changes):
    arrays = {name: value for name, value in (ARRAYS | changes).items() if value is not None}
    np.savez(folder / "molecules.npz", **arrays)
    return read_molecules(folder / "molecules.npz", target)


def test_close_atoms_are_joined(tmp_path):
    water, helium = read(tmp_path)
    assert water.edge_index.tolist() == [[0, 0, 1, 2], [1, 2, 0, 0]]
    assert water.edge_attr.flatten().tolist() == pytest.approx([1, 1.3, 1, 1.3])
    assert (helium.x.tolist(), helium.num_edges, helium.y.tolist()) == ([2], 0, [4])
    assert read(tmp_path, 0, y=[5, 6], z=np.array([8, 1, 1, 2], ">f4"))[1].y.tolist() == [6]


def test_targets_keep_their_digits_and_other_columns_may_have_gaps(tmp_path):
    molecules = read(tmp_path, y=[[np.nan, 1e9 + 1], [0, 1e40]])
    assert [float(one.y) for one in molecules] == [1e9 + 1, 1e40]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pos": None}, "lacks pos"),
        ({"ptr": [0, 3, 5]}, "ptr must rise from 0 to the number of atoms, 4"),
        ({"z": [8, 1, 1, 200]}, r"z\[3\] is 200"),
        ({"y": [[1, 2], [3, np.nan]]}, "the target of molecule 1 is not finite"),
        ({"pos": np.full((4, 3), np.inf)}, "the position of atom 0 is not finite"),
        ({"y": ["a", "b"]}, "y must hold numbers"),
        ({"y": [1, 2, 3]}, "y must have a row for each of the 2"),
        ({"pos": np.zeros((4, 2))}, r"pos must have shape \[4, 3\]"),
        ({"target": 2}, "--target is 2, and y has 2 columns"),
    ],
)
def test_a_bad_file_is_explained(changes, message, tmp_path):
    with pytest.raises(GraphError, match=message):
        read(tmp_path, **changes)
