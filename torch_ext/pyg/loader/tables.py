"""Reading a batch's rows from the graph's attributes, where PyG's own way would be slow."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from torch_ext import _compat
from torch_ext._graph.host import HostFeatures
from torch_ext.distributed import ShardedFeatures

# Given an attribute's place, whether it is of nodes, the attribute and ids.
Reader = Callable[[tuple[Any, str], bool, Tensor, Tensor], Any]


def stores_of(data: Any) -> dict[Any, Any]:
    if isinstance(data, HeteroData):
        return dict([*data.node_items(), *data.edge_items()])
    return {None: data.stores[0]}


def _is_table(data: Any, store: Any, name: str, value: Any) -> bool:
    return (
        type(value) in (Tensor, torch.nn.Parameter)
        and value.layout == torch.strided
        and name != "edge_index"
        and (store.is_node_attr(name) or store.is_edge_attr(name))
        and data.__cat_dim__(name, value, store) == 0
    )


def _is_constant(value: Any) -> bool:
    """Not on a GPU, whose work is ordered by the caller's stream, and not being trained."""
    return not isinstance(value, Tensor) or (value.is_cpu and not value.requires_grad)


def can_be_read_ahead(data: Any) -> bool:
    return all(
        _is_constant(value) or _is_table(data, store, name, value)
        for store in stores_of(data).values()
        for name, value in store.items()
    )


def filtered(
    data: Any,
    sample: Any,
    pygs_filter: Callable[[Any], Any],
    read: Reader,
    edges_device: torch.device | None = None,
) -> Any:
    """pygs_filter(data), but with each table's rows from `read`.

    PyG gets tables without columns in their place, which tell it all else that it needs.
    """
    hollow, wanted = copy.copy(data), []
    # PyG may count the nodes of a Data from its edge_index, which may be hollow too.
    needs_count = not isinstance(data, HeteroData) and "num_nodes" not in data
    if needs_count:
        hollow.num_nodes = data.num_nodes
    stand_ins = stores_of(hollow)
    for kind, store in stores_of(data).items():
        for name, value in store.items():
            if name == "edge_index" and edges_device is not None:
                # It says where PyG puts the batch's edges.
                stand_ins[kind][name] = torch.empty((), device=edges_device).expand(value.shape)
            elif _is_table(data, store, name, value):
                is_of_nodes = store.is_node_attr(name)
                ids = sample.node if is_of_nodes else sample.edge
                ids = ids if kind is None else ids.get(kind)
                if ids is not None:
                    stand_ins[kind][name] = ids.new_empty(len(value), 0)
                    wanted.append(((kind, name), is_of_nodes, value, ids))
    batch = pygs_filter(hollow)
    if needs_count:
        del batch.num_nodes
    stores = stores_of(batch)
    for (kind, name), is_of_nodes, table, ids in wanted:
        # PyG may have put a batch's own labels in its place, or dropped it.
        if getattr(stores[kind].get(name), "shape", None) == (len(ids), 0):
            stores[kind][name] = read((kind, name), is_of_nodes, table, ids)
    return batch


@dataclass
class Later:
    """Rows that are read when their batch is used, in the thread that uses it."""

    table: Tensor | ShardedFeatures
    ids: Tensor

    def read(self) -> Tensor:
        ids = self.ids.to(self.table.device, non_blocking=self.ids.is_cpu)
        return (
            self.table.index_select(0, ids) if isinstance(self.table, Tensor) else self.table[ids]
        )


def with_all_rows(batch: Any) -> Any:
    for store in batch.stores:
        for name, rows in list(store.items()):
            if isinstance(rows, Later):
                store[name] = rows.read()
    return batch


def pinned(value: Any) -> Any:
    is_plain = type(value) is Tensor and value.layout == torch.strided
    return value.pin_memory() if is_plain and _is_constant(value) else value


def read_on_host(pins: bool, _place: Any, _is_of_nodes: bool, table: Tensor, ids: Tensor) -> Any:
    if not _is_constant(table):
        return Later(table, pinned(ids) if pins else ids)
    rows = torch.empty((len(ids), *table.shape[1:]), dtype=table.dtype, pin_memory=pins)
    return torch.index_select(table, 0, ids, out=rows)


def with_ids_on_host(batch: Any, data: Any, device: torch.device) -> Any:
    """Where PyG leaves them, and where scripts use them as indices."""
    given = stores_of(data)
    for kind, store in stores_of(batch).items():
        for name in ["n_id", "e_id", "batch"]:
            if name in store and (name == "batch" or name not in given.get(kind, ())):
                store[name] = store[name].to("cpu", non_blocking=True)
    torch.cuda.current_stream(device).synchronize()
    return batch


class DeviceReader:
    """Reads each table in place, as HostFeatures that are made when it is first met or changes."""

    def __init__(self, cache_rows: int, usage_of: Callable[[Any], Tensor]) -> None:
        self._cache_rows, self._usage_of = cache_rows, usage_of
        self._known: dict[Any, tuple[Tensor, int, HostFeatures]] = {}

    def __call__(
        self, place: tuple[Any, str], is_of_nodes: bool, table: Tensor, ids: Tensor
    ) -> Tensor:
        if not _is_constant(table):
            return table.index_select(0, ids.to(table.device))
        version = _compat.version_of(table)
        known = self._known.get(place)
        if known is None or known[0] is not table or known[1] != version:
            rows = self._cache_rows if is_of_nodes else 0
            usage = self._usage_of(place[0]) if rows > 0 else None
            features = HostFeatures(table, ids.device, cache_rows=rows, usage=usage)
            known = self._known[place] = table, version, features
        return known[2][ids]
