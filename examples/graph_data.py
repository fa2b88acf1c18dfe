"""Graphs for the examples: read from a file, or generated."""

import bz2
import codecs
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


class GraphError(Exception):
    """The graph cannot be used, for the reason given."""


@dataclass(frozen=True)
class Edges:
    """The cells (row[i], col[i]) of a matrix, in any order and possibly repeated."""

    row: Tensor
    col: Tensor
    shape: tuple[int, int]


def generate_communities(nodes: int = 4000, communities: int = 40, degree: int = 24) -> Edges:
    """Nineteen edges in twenty stay inside a community, and some nodes are far more popular."""
    size = nodes // communities
    row = torch.randint(nodes, (nodes * degree // 2,))
    inside = row // size * size + (torch.rand(row.shape).square() * size).long()
    col = torch.where(torch.rand(row.shape) < 0.95, inside, torch.randint(nodes, row.shape))
    return Edges(row, col, (nodes, nodes))


def read_graph(path: Path) -> Edges:
    """Reads an `.npz` with `row` and `col` or from `scipy.sparse.save_npz`, or Matrix Market."""
    try:
        with path.open("rb") as file:
            is_npz = file.read(2) == b"PK"
        return _checked(*(_read_npz(path) if is_npz else _read_matrix_market(path)))
    # NumPy, SciPy and the decompressors raise a dozen types between them.
    except Exception as error:
        raise GraphError(f"cannot read {path}: {error}") from error


def _read_npz(path: Path) -> tuple[Any, Any, Any]:
    with np.load(path, allow_pickle=False) as arrays:
        if "row" in arrays and "col" in arrays:
            return arrays["row"], arrays["col"], arrays.get("shape")
        if "format" not in arrays:
            raise ValueError(f"expected arrays named row and col, found {arrays.files}")
    matrix = scipy.sparse.load_npz(path).tocoo()
    return matrix.row, matrix.col, matrix.shape


def _read_matrix_market(path: Path) -> tuple[Any, Any, Any]:
    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    elif content.startswith(b"BZh"):
        content = bz2.decompress(content)
    # SciPy refuses what editors leave: byte-order marks, a blank first line, other white space.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").strip()
    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(f"{text}\n".encode())))
    return matrix.row, matrix.col, matrix.shape


def _whole_numbers(name: str, array: Any) -> Tensor:
    array = np.atleast_1d(np.squeeze(array))
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be a list of numbers, got {array.dtype} {array.shape}")
    is_id = (array >= 0) & (array < 2**53) & (array == np.floor(array))
    if not is_id.all():
        at = int(is_id.argmin())
        raise ValueError(f"{name}[{at}] is {array[at]}, not a whole number from 0 to 2**53 - 1")
    return torch.from_numpy(array.astype(np.int64))


def _checked(any_row: Any, any_col: Any, any_shape: Any) -> Edges:
    row, col = _whole_numbers("row", any_row), _whole_numbers("col", any_col)
    if len(row) != len(col) or len(row) == 0:
        raise ValueError(f"expected as many rows as cols, and some; got {len(row)} and {len(col)}")
    needed = [int(row.max()) + 1, int(col.max()) + 1]
    shape = [max(needed)] * 2 if any_shape is None else _whole_numbers("shape", any_shape).tolist()
    if len(shape) != 2 or shape[0] < needed[0] or shape[1] < needed[1]:
        raise ValueError(f"shape is {shape}, but the ids, which count from 0, need {needed}")
    return Edges(row, col, (shape[0], shape[1]))
