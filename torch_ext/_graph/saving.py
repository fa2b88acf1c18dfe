"""A CSR in files and in exported programs. docs/csr.md describes the format."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from torch_ext import _compat
from torch_ext._graph.pattern import Census, Pattern, rows_and_cols
from torch_ext._library import ops

FORMAT_VERSION = 1


def to_state(pattern: Pattern, hashed: bool) -> dict[str, Any]:
    return {
        "version": FORMAT_VERSION,
        "shape": pattern.shape,
        "indptr": pattern.indptr,
        "indices": pattern.indices,
        "order": pattern.order,
        "hashed": hashed,
    }


def from_state(state: Any) -> tuple[Pattern, Census | None, bool]:
    version = state.get("version") if isinstance(state, dict) else None
    if version != FORMAT_VERSION:
        raise RuntimeError(
            f"torch_ext.CSR: this release reads format version {FORMAT_VERSION}, and the saved "
            f"pattern has version {version!r}. If that is later, upgrade torch_ext"
        )
    kinds: dict[str, Any] = {"shape": tuple, "hashed": bool}
    kinds |= {"indptr": Tensor, "indices": Tensor, "order": Tensor | None}
    for name, kind in kinds.items():
        if name not in state or not isinstance(state[name], kind):
            raise RuntimeError(f"torch_ext.CSR: the saved pattern is damaged: no valid {name}")
    arrays = [state["indptr"], state["indices"], state["order"]]
    shape = rows_and_cols(state["shape"])
    if _compat.is_traced(*arrays) or arrays[0].is_meta:
        return Pattern.of(arrays, shape[1]), None, state["hashed"]
    with _compat.plain_tensors():
        arrays = [x.clone() if x is not None and x.is_inference() else x for x in arrays]
        *arrays, cells, on_diagonal = ops._csr_from_saved(*arrays, *shape)
        return Pattern.of(arrays, shape[1]), Census(cells, on_diagonal), state["hashed"]


def register(csr_class: type) -> None:
    """So that torch.load opens a CSR, and torch.export takes one as an input."""

    def unflatten(children: Iterable[Any], _: None) -> Any:
        (tensors,) = children
        pattern = Pattern(*(tensors.get(name) for name in Pattern._fields))
        return csr_class(pattern, None, tensors.get("hash_index"))

    key = _compat.pytree.GetAttrKey("_tensors")
    torch.serialization.add_safe_globals([csr_class])
    _compat.pytree.register_pytree_node(
        csr_class,
        lambda csr: ([csr._tensors], None),
        unflatten,
        serialized_type_name="torch_ext.CSR",
        flatten_with_keys_fn=lambda csr: ([(key, csr._tensors)], None),
    )
