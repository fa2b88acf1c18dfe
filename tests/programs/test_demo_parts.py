import argparse
import bz2
import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch
from graph_data import Edges, GraphError, generate_communities, read_graph, read_labelled_graph
from link_prediction import GuardedAdam, LinkModel, held_out_auc, split_links
from metrics import area_under_curve
from options import writable_file

ROW, COL = np.array([0, 2, 1]), np.array([3, 0, 1])
MATRIX = scipy.sparse.coo_array(([1.0, 0.5, 2.0], (ROW, COL)), shape=(3, 4))
HEADER = "%%MatrixMarket matrix coordinate pattern general\n"
TEXT = HEADER + "% a comment\n3 4 3\n1 4\n3 1\n2 2\n"


def cells(row, col):
    return sorted(zip(row.tolist(), col.tolist(), strict=True))


WRITERS = {
    "a.npz": lambda path: np.savez(path, row=ROW, col=COL, shape=[3, 4]),
    "floats.npz": lambda path: np.savez(
        path, row=ROW[:, None] * 1.0, col=COL.astype(">u2"), shape=[3, 4]
    ),
    "csr.npz": lambda path: scipy.sparse.save_npz(path, MATRIX.tocsr()),
    "spare.npz": lambda path: np.savez(
        path, format="csr", shape=[3, 4], indptr=[0, 1, 2, 3], indices=[3, 1, 0, 9], data=[1] * 4
    ),
    "coo.npz": lambda path: scipy.sparse.save_npz(path, MATRIX),
    "a.mtx": lambda path: scipy.io.mmwrite(path, MATRIX),
    "dense.mtx": lambda path: scipy.io.mmwrite(path, MATRIX.toarray()),
    "a.mtx.gz": lambda path: path.write_bytes(gzip.compress(TEXT.encode())),
    "a.mtx.bz2": lambda path: path.write_bytes(bz2.compress(TEXT.encode())),
    "windows.txt": lambda path: path.write_bytes(TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
    "old mac.mtx": lambda path: path.write_bytes(TEXT.replace("\n", "\r").encode()),
    "latin.mtx": lambda path: path.write_bytes(TEXT.replace("a comment", "é").encode("latin-1")),
    "loose.mtx": lambda path: path.write_text("\n" + TEXT.replace("\n", " \n\n").rstrip("\n")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_of_a_file_gives_the_same_graph(name, tmp_path):
    WRITERS[name](tmp_path / name)
    edges = read_graph(tmp_path / name)
    assert (edges.shape, cells(edges.row, edges.col)) == ((3, 4), cells(ROW, COL))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"src": ROW}, r"arrays named row and col, found \['src'\]"),
        ({"row": ROW, "col": COL[:2]}, "got 3 and 2"),
        ({"row": ROW, "col": -COL}, r"col\[0\] is -3"),
        ({"row": ROW / 4, "col": COL}, r"row\[1\] is 0.5"),
        ({"row": ROW, "col": COL, "shape": [3, 3]}, r"need \[3, 4\]"),
        ("0 1\n1 2\n", "Not a Matrix Market file"),
        (TEXT.encode("utf-16"), "in UTF-8, with plain spaces: Line 1"),
        (TEXT.replace("3 1", "3\xa01").encode(), "with plain spaces: Line 5"),
        (HEADER + "3 3 2\n1 2\n", "Truncated"),
        (HEADER + "3 3 1\n0 2\n", "Line 3"),
        ("PK but no archive", "cannot read"),
        ({"format": "csr"}, "is not a file in the archive"),
        (
            {
                "format": "csr",
                "shape": [2, 2],
                "indptr": [0, 10**8, 1],
                "indices": [0],
                "data": [1],
            },
            "indptr must ascend from 0 to the number of entries, 1",
        ),
        (None, "No such file"),
    ],
)
def test_a_bad_file_is_explained(content, message, tmp_path):
    path = tmp_path / "graph.npz"
    if isinstance(content, dict):
        np.savez(path, **content)
    elif content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(GraphError, match=message):
        read_graph(path)


LABELLED = {
    "row": ROW,
    "col": ROW[::-1],
    "x": np.eye(3, 2),
    "y": [1, 0, -1],
    **{f"{split}_mask": [True, False, True] for split in ["train", "val", "test"]},
}
SPARSE = {
    "x": None,
    "x_indptr": [0, 1, 2, 2],
    "x_indices": [0, 1],
    "x_data": [1, 1],
    "x_shape": [3, 2],
}


def read_changed(change, folder):
    arrays = {name: array for name, array in (LABELLED | change).items() if array is not None}
    np.savez(folder / "graph.npz", **arrays)
    return read_labelled_graph(folder / "graph.npz")


def converted(convert):
    return {k: v if v is None else convert(np.array(v)) for k, v in (LABELLED | SPARSE).items()}


LABELLED_FORMS = {
    "dense": {},
    "sparse": SPARSE,
    "halves": converted(lambda array: array.astype(np.float16)),
    "big-endian columns": converted(lambda array: array.astype(">i2")[:, None]),
    "rows of doubles": converted(lambda array: array[None] * 1.0),
    "repeats and zeros": SPARSE
    | {"x_indptr": [0, 3, 4, 4], "x_indices": [0, 1, 0, 1], "x_data": [3, 0, -2, 1]},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("change", LABELLED_FORMS.values(), ids=LABELLED_FORMS)
def test_every_form_of_a_labelled_graph_gives_the_same(change, tmp_path):
    graph = read_changed(change, tmp_path)
    assert (graph.features.row.tolist(), graph.features.col.tolist()) == ([0, 1], [0, 1])
    assert (graph.features.shape, graph.feature_values.tolist()) == ((3, 2), [1, 1])
    assert graph.label.tolist() == [1, 0, -1]
    assert [nodes.tolist() for nodes in graph.splits] == [[0]] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None, "y": None}, r"lacks y, x, and has \['row'"),
        (SPARSE | {"x_shape": None}, "lacks x_shape"),
        ({"x": np.eye(2)}, "only 2 nodes have features"),
        ({"x": np.ones(3)}, r"nodes by features, got shape \(3,\)"),
        ({"x": np.ones((3, 0))}, "there are no features"),
        ({"x": np.eye(3) * 1j}, "real numbers, got complex128"),
        ({"x": np.full((3, 1), np.nan)}, "a feature is infinite or NaN"),
        (SPARSE | {"x_indices": [0.5, 1]}, r"x_indices\[0\] is 0.5"),
        (SPARSE | {"x_indices": [0, 2]}, "exceeds matrix dimension"),
        (SPARSE | {"x_indptr": [0, 1, 1, 1]}, "x_indptr must ascend .* entries, 2"),
        (SPARSE | {"x_indptr": [0, 10**8, 0, 0]}, "x_indptr must ascend"),
        (SPARSE | {"x_shape": [3]}, r"x_shape must be \[nodes, features\]"),
        ({"y": [0, 1]}, "y has 2 values for 3 nodes"),
        ({"y": [0, -100, 1]}, r"y\[1\] is -100, not a whole number from -1"),
        ({"y": [0, 10**12, 1]}, r"y\[1\] is 1000000000000"),
        ({"y": ["a", "b", "a"]}, "y must be a list of numbers"),
        ({"train_mask": [0, 1, 2]}, r"train_mask\[2\] is 2, not a whole number from 0 to 1"),
        ({"val_mask": [0, 0, 1]}, "val_mask has no labelled node"),
    ],
)
def test_a_bad_labelled_graph_is_explained(change, message, tmp_path):
    with pytest.raises(GraphError, match=message):
        read_changed(change, tmp_path)


def test_matrix_market_holds_no_labels(tmp_path):
    (tmp_path / "graph.mtx").write_text(TEXT)
    with pytest.raises(GraphError, match=r"only an \.npz file"):
        read_labelled_graph(tmp_path / "graph.mtx")


def test_no_held_out_link_is_trained_on():
    split = split_links(generate_communities(400, 4), torch.device("cpu"))
    train, held_out = split.train, split.held_out
    assert not train.taken.contains(held_out.source, held_out.target).any()
    assert not train.taken.contains(held_out.target, held_out.source).any()
    assert held_out.taken.contains(held_out.source, held_out.target).all()
    assert len(train.source) + len(held_out.source) + 400 == held_out.taken.nnz


def test_users_and_items_with_sparse_ids_become_different_nodes():
    ids = torch.arange(20)
    split = split_links(Edges(ids * 10**9, ids * 7, (10**11, 300)), torch.device("cpu"))
    assert cells(*split.held_out.taken.coo()) == cells(ids, ids)
    assert len(LinkModel(split, 2).embedding) == 40


def test_a_node_that_links_to_all_others_is_no_source():
    spokes = torch.arange(1, 50)
    split = split_links(Edges(spokes * 0, spokes, (50, 50)), torch.device("cpu"))
    assert split.held_out.target.tolist() == [0] * 4
    assert 0 <= held_out_auc(LinkModel(split, 2), split.held_out) <= 1


def test_a_place_to_save_is_tried_and_left_as_it_was(tmp_path):
    (tmp_path / "old.pt").write_text("weights")
    for path in [tmp_path / "old.pt", tmp_path / "new.pt"]:
        assert writable_file(str(path)) == path
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.pt": "weights"}
    with pytest.raises(argparse.ArgumentTypeError, match="Is a directory"):
        writable_file(str(tmp_path))


def test_auc_counts_a_tie_as_half():
    assert area_under_curve(torch.tensor([3.0, 1]), torch.tensor([2.0, 1])) == 2.5 / 4


def test_a_step_that_overflows_is_skipped(device):
    model = torch.nn.Linear(2, 1, bias=False, device=device)
    optimizer, before = GuardedAdam(model, torch.device(device)), model.weight.detach().clone()
    optimizer.step(model.weight.sum() * 1e38)
    assert (model.weight.equal(before), optimizer.skipped, optimizer.scale) == (True, 1, 2**15)
    optimizer.step(model.weight.sum())
    assert (model.weight < before).all()
