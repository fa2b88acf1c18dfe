"""Graphs for the examples: read from a file, or generated."""

import bz2
import gzip
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
import torch
from torch import Tensor

MASKS = ["train_mask", "val_mask", "test_mask"]
CSR_FEATURES = ["x_indptr", "x_indices", "x_shape", "x_data"]
# A model has an output for every number up to the largest label.
LARGEST_LABEL = 2**20


class GraphError(Exception):
    """The graph cannot be used, for the reason given."""


@dataclass(frozen=True)
class Edges:
    """The cells (row[i], col[i]) of a matrix, in any order and possibly repeated."""

    row: Tensor
    col: Tensor
    shape: tuple[int, int]


@dataclass(frozen=True)
class LabelledGraph:
    edges: Edges
    # A sparse matrix of nodes by features.
    features: Edges
    feature_values: Tensor
    # -1 for a node without one.
    label: Tensor
    # The nodes to train on, to validate on and to test on, all of them labelled.
    splits: list[Tensor]


def generate_communities(nodes: int = 4000, communities: int = 40, degree: int = 24) -> Edges:
    """Nineteen edges in twenty stay inside a community, and some nodes are far more popular."""
    size = nodes // communities
    row = torch.randint(nodes, (nodes * degree // 2,))
    inside = row // size * size + (torch.rand(row.shape).square() * size).long()
    col = torch.where(torch.rand(row.shape) < 0.95, inside, torch.randint(nodes, row.shape))
    return Edges(row, col, (nodes, nodes))


def generate_topics(nodes: int = 2100, topics: int = 7, words: int = 140) -> LabelledGraph:
    """A community is a topic. A node has ten words, of which two on average are its topic's."""
    label = torch.arange(nodes) // (nodes // topics)
    node = torch.arange(nodes).repeat_interleave(10)
    of_topic = label[node] * (words // topics) + torch.randint(words // topics, node.shape)
    word = torch.where(torch.rand(node.shape) < 0.2, of_topic, torch.randint(words, node.shape))
    return LabelledGraph(
        generate_communities(nodes, topics, degree=8),
        Edges(node, word, (nodes, words)),
        torch.ones(len(node)),
        label,
        list(torch.randperm(nodes).split([140, 500, nodes - 640])),
    )


def read_labelled_graph(path: Path) -> LabelledGraph:
    """Reads an `.npz` graph that also has `y`, `train_mask`, `val_mask`, `test_mask` and features.

    The features are a matrix `x`, or CSR arrays `x_indptr`, `x_indices`, `x_data` and `x_shape`.
    """
    edges = read_graph(path)
    try:
        if not _is_npz(path):
            raise ValueError("only an .npz file can hold them")
        with np.load(path, allow_pickle=False) as arrays:
            return _labelled(edges, arrays)
    except Exception as error:
        raise GraphError(f"cannot read features and labels from {path}: {error}") from error


def _labelled(edges: Edges, arrays: Any) -> LabelledGraph:
    needed = ["y", *MASKS, *(CSR_FEATURES if "x" not in arrays and "x_data" in arrays else ["x"])]
    if missing := [name for name in needed if name not in arrays]:
        raise ValueError(f"it lacks {', '.join(missing)}, and has {arrays.files}")
    x = _features(arrays)
    nodes = x.shape[0]
    if max(edges.shape) > nodes:
        raise ValueError(f"the graph has shape {edges.shape}, but only {nodes} nodes have features")

    def for_each_node(name: str, lowest: int, highest: int) -> Tensor:
        numbers = whole_numbers(name, arrays[name], lowest, highest)
        if len(numbers) != nodes:
            raise ValueError(f"{name} has {len(numbers)} values for {nodes} nodes")
        return numbers

    label = for_each_node("y", -1, LARGEST_LABEL)
    splits = []
    for name in MASKS:
        splits.append((for_each_node(name, 0, 1).bool() & (label >= 0)).nonzero()[:, 0])
        if len(splits[-1]) == 0:
            raise ValueError(f"{name} has no labelled node")
    return LabelledGraph(
        Edges(edges.row, edges.col, (nodes, nodes)),
        Edges(torch.tensor(x.row), torch.tensor(x.col), x.shape),
        torch.tensor(x.data),
        label,
        splits,
    )


def _features(arrays: Any) -> Any:
    """In one form however they were stored, since dropout goes by the position of an entry."""
    name = "x" if "x" in arrays else "x_data"
    values = arrays[name]
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got {values.dtype}")
    values = values.astype(np.float32)
    if name == "x":
        if values.ndim != 2:
            raise ValueError(f"x must be a matrix of nodes by features, got shape {values.shape}")
        x = scipy.sparse.coo_array(values)
    else:
        indptr, indices, shape = (whole_numbers(n, arrays[n]).numpy() for n in CSR_FEATURES[:3])
        if len(shape) != 2:
            raise ValueError(f"x_shape must be [nodes, features], got {shape.tolist()}")
        _check_offsets("x_indptr", indptr, len(indices))
        x = scipy.sparse.csr_array((values.ravel(), indices, indptr), shape.tolist()).tocoo()
    x.sum_duplicates()
    x.eliminate_zeros()
    if x.shape[1] == 0:
        raise ValueError(f"there are no features: their shape is {x.shape}")
    if not np.isfinite(x.data).all():
        raise ValueError("a feature is infinite or NaN")
    return x


def _check_offsets(name: str, indptr: Any, entries: int) -> None:
    """SciPy trusts them, and would write out of bounds."""
    if len(indptr) == 0 or indptr[-1] != entries or (indptr[1:] < indptr[:-1]).any():
        raise ValueError(f"{name} must ascend from 0 to the number of entries, {entries}")


def _is_npz(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def read_graph(path: Path) -> Edges:
    """Reads an `.npz` with `row` and `col` or from `scipy.sparse.save_npz`, or Matrix Market."""
    try:
        return _checked(*(_read_npz(path) if _is_npz(path) else _read_matrix_market(path)))
    # NumPy, SciPy and the decompressors raise a dozen types between them.
    except Exception as error:
        raise GraphError(f"cannot read {path}: {error}") from error


def _read_npz(path: Path) -> tuple[Any, Any, Any]:
    with np.load(path, allow_pickle=False) as arrays:
        if "row" in arrays and "col" in arrays:
            return arrays["row"], arrays["col"], arrays.get("shape")
        if "format" not in arrays:
            raise ValueError(f"expected arrays named row and col, found {arrays.files}")
        if "indptr" in arrays:
            # SciPy may save spare room after the entries.
            used = arrays["indices"][: arrays["indptr"].max(initial=0)]
            _check_offsets("indptr", arrays["indptr"], len(used))
    matrix = scipy.sparse.load_npz(path).tocoo()
    return matrix.row, matrix.col, matrix.shape


def _read_matrix_market(path: Path) -> tuple[Any, Any, Any]:
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open}.get(path.suffix.lower(), open)
    # Only a comment can hold anything but ASCII.
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        text = io.StringIO(f"{file.read().strip()}\n")
    try:
        matrix = scipy.sparse.coo_array(scipy.io.mmread(text))
    except ValueError as error:
        raise ValueError(f"as Matrix Market in UTF-8, with plain spaces: {error}") from error
    return matrix.row, matrix.col, matrix.shape


def whole_numbers(name: str, array: Any, lowest: int = 0, highest: int = 2**53 - 1) -> Tensor:
    array = np.atleast_1d(np.squeeze(array))
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a list of numbers, got {array.dtype} {array.shape}")
    exact = array.astype(np.float64)
    is_valid = (exact >= lowest) & (exact <= highest) & (exact == np.floor(exact))
    if not is_valid.all():
        at = int(is_valid.argmin())
        raise ValueError(
            f"{name}[{at}] is {array[at]}, not a whole number from {lowest} to {highest}"
        )
    return torch.from_numpy(array.astype(np.int64))


def _checked(any_row: Any, any_col: Any, any_shape: Any) -> Edges:
    row, col = whole_numbers("row", any_row), whole_numbers("col", any_col)
    if len(row) != len(col) or len(row) == 0:
        raise ValueError(f"expected as many rows as cols, and some; got {len(row)} and {len(col)}")
    needed = [int(row.max()) + 1, int(col.max()) + 1]
    shape = [max(needed)] * 2 if any_shape is None else whole_numbers("shape", any_shape).tolist()
    if len(shape) != 2 or shape[0] < needed[0] or shape[1] < needed[1]:
        raise ValueError(f"shape is {shape}, but the ids, which count from 0, need {needed}")
    return Edges(row, col, (shape[0], shape[1]))
