"""What a loader does differently when its data has ShardedFeatures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NodeSamplerInput

from torch_ext.distributed import SeedBatches, ShardedFeatures
from torch_ext.distributed._team import fingerprint
from torch_ext.pyg.loader.relations import CALLER
from torch_ext.pyg.loader.tables import Later, stores_of

# The type of node or edge, which is None in a Data, and the attribute's name.
Place = tuple[Any, str]


def _sharded_in(data: Any) -> dict[Place, ShardedFeatures]:
    found = {
        (kind, name): value
        for kind, store in stores_of(data).items()
        for name, value in store.items()
        if isinstance(value, ShardedFeatures)
    }
    return dict(sorted(found.items(), key=lambda item: repr(item[0])))


def _is_of_edges(place: Place) -> bool:
    return isinstance(place[0], tuple) or (place[0] is None and "edge" in place[1])


def _describe(loader: Any, deals: bool) -> str:
    for place, table in (tables := _sharded_in(loader.data)).items():
        store = stores_of(loader.data)[place[0]]
        if _is_of_edges(place) and len(table) != store.num_edges:
            raise ValueError(f"{place[1]} has {len(table)} rows, for {store.num_edges} edges")
        if not _is_of_edges(place) and len(table) != store.num_nodes:
            raise ValueError(
                f"{place[1]} has {len(table)} rows, for {store.num_nodes} nodes. PyG cannot count "
                "the nodes by a ShardedFeatures, so set num_nodes"
            )
    if not deals:
        return f"{list(tables)}, {len(loader.batch_sampler or loader.sampler)} batches"
    inputs = loader.input_data
    is_of_nodes = isinstance(inputs, NodeSamplerInput)
    seeds = inputs.node if is_of_nodes else torch.cat([inputs.row, inputs.col])
    return f"{list(tables)}, all ranks' seeds as {fingerprint(seeds)}"


@dataclass(frozen=True)
class ShardedTables:
    rank: int
    # None if the caller brought a sampler, and so deals the seeds out itself.
    batches: SeedBatches | None

    @classmethod
    def around(
        cls, set_up: Callable[[], None], loader: Any, data: Any, options: dict[str, Any]
    ) -> "ShardedTables | None":
        """Sets the loader up. If it has such tables and that fails on one rank, it fails on all."""
        tables = _sharded_in(data) if isinstance(data, Data | HeteroData) else {}
        if not tables:
            set_up()
            return None
        team = next(iter(tables.values()))._team
        deals = options.get("sampler") is None and options.get("batch_sampler") is None

        def describe() -> str:
            set_up()
            return _describe(loader, deals)

        team.agree(CALLER, describe)
        if not deals:
            return cls(team.rank, None)
        batches = SeedBatches(
            torch.arange(len(loader.dataset), device="cpu"),
            loader.batch_size,
            shuffle=bool(options.get("shuffle")),
            drop_last=loader.drop_last,
            generator=loader.generator,
            group=team.group,
        )
        negatives = getattr(loader, "neg_sampling", None)
        if negatives and negatives.is_triplet() and len(batches) * team.size > len(loader.dataset):
            raise ValueError(
                f"torch_ext.{CALLER}: triplets need a seed in each batch, and some rank would get "
                "none. Pass drop_last=True"
            )
        return cls(team.rank, batches)

    @staticmethod
    def with_rows_due(batch: Any, sample: Any) -> Any:
        """Every rank must ask for them in the same order, which workers would not keep."""
        stores = stores_of(batch)
        for (kind, name), table in _sharded_in(batch).items():
            ids = sample.edge if _is_of_edges((kind, name)) else sample.node
            ids = ids if kind is None or ids is None else ids.get(kind)
            del stores[kind][name]
            if ids is not None:
                stores[kind][name] = Later(table, ids)
        return batch
