"""The two loaders. PyG's classes still choose each batch's seeds and lay out its attributes."""

import copy
import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.types import Device
from torch.utils.data import get_worker_info
from torch_geometric import loader

from torch_ext.pyg.loader import tables
from torch_ext.pyg.loader.ahead import Epoch, ahead
from torch_ext.pyg.loader.relations import CALLER, checked_times
from torch_ext.pyg.loader.sharded import ShardedTables
from torch_ext.pyg.loader.subgraphs import SubgraphSampler

_OF_THE_SAMPLER = (
    *("replace", "subgraph_type", "disjoint"),
    *("temporal_strategy", "time_attr", "weight_attr"),
)


def _seed_from(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device="cpu"))


class _Loader:
    """Goes before PyG's loader among the bases."""

    def __init__(
        self: Any, *args: Any, device: Device = None, cache_rows: int = 0, **kwargs: Any
    ) -> None:
        call = inspect.signature(super().__init__).bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        options = given.pop("kwargs")
        set_up = partial(self._set_up, given, options, device, cache_rows)
        self._sharded = ShardedTables.around(set_up, self, given["data"], options)

    def _set_up(
        self: Any, given: dict[str, Any], options: dict[str, Any], device: Device, cache_rows: int
    ) -> None:
        if given["neighbor_sampler"] is not None:
            raise NotImplementedError(f"torch_ext.{CALLER} does not take a neighbor_sampler")
        if not given["directed"]:
            given["subgraph_type"] = "induced"
        sampler = given["neighbor_sampler"] = self._subgraphs = SubgraphSampler(
            given["data"],
            given["num_neighbors"],
            device,
            **{name: given[name] for name in _OF_THE_SAMPLER},
        )
        self._reader = None
        if device is not None and sampler.device.type == "cuda":
            self._reader = tables.DeviceReader(cache_rows, sampler.usage)
        elif cache_rows != 0:
            raise ValueError(f"torch_ext.{CALLER}: cache_rows needs a GPU as `device`")
        self._may_filter_ahead = given["filter_per_worker"] is not False
        self._may_pin = options.get("pin_memory", True)
        super().__init__(**given, **options)
        self._check_inputs()

    def __len__(self: Any) -> int:
        return len(self._batches_of_indices())

    def _batches_of_indices(self: Any) -> Any:
        if self._sharded is not None and self._sharded.batches is not None:
            return self._sharded.batches
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __iter__(self: Any) -> Iterator[Any]:
        # Each batch has its own seed, so the batches are the same for any number of workers.
        rank = 0 if self._sharded is None else self._sharded.rank
        seeds = torch.Generator().manual_seed(_seed_from(self.generator) + rank)
        jobs = ((index, _seed_from(seeds)) for index in self._batches_of_indices())
        if self.num_workers == 0 or self._subgraphs.device.type != "cpu":
            return Epoch(map(self._whole_batch, jobs), self)
        # A subclass's own steps may need the caller's thread.
        if (
            type(self).collate_fn not in _PYGS_COLLATION
            or type(self).filter_fn != _Loader.filter_fn
        ):
            return Epoch(map(self._whole_batch, jobs), self)
        if self._may_filter_ahead and tables.can_be_read_ahead(self.data):
            batches = ahead(lambda job: self._filtered(self._sampled(job)), jobs, self.num_workers)
            return Epoch(map(self._finished, batches), self)
        return Epoch(map(self.filter_fn, ahead(self._sampled, jobs, self.num_workers)), self)

    def _whole_batch(self: Any, job: tuple[Any, int]) -> Any:
        with self._subgraphs.seeded(job[1]):
            return self(job[0])

    def _sampled(self: Any, job: tuple[Any, int]) -> Any:
        with self._subgraphs.seeded(job[1]):
            return self._sample(self.input_data[job[0]])

    def filter_fn(self, out: Any) -> Any:
        return self._finished(self._filtered(out))

    def _filtered(self: Any, sample: Any) -> Any:
        if self.transform_sampler_output is not None:
            sample = self.transform_sampler_output(sample)
        batch = self._laid_out(sample)
        return batch if self._sharded is None else self._sharded.with_rows_due(batch, sample)

    def _laid_out(self: Any, sample: Any) -> Any:
        def pygs_filter(data: Any) -> Any:
            bare = copy.copy(self)
            bare.data, bare.transform, bare.transform_sampler_output = data, None, None
            return super(_Loader, bare).filter_fn(sample)  # type: ignore[misc]

        device = self._subgraphs.device
        if self._reader is not None:
            batch = tables.filtered(self.data, sample, pygs_filter, self._reader, device)
            return batch.to(device, non_blocking=True)
        if device.type == "cuda":
            return tables.with_ids_on_host(pygs_filter(self.data), self.data, device)
        pins = self.pin_memory or (self._may_pin and torch.cuda.is_initialized())
        pins = pins and torch.cuda.is_available() and get_worker_info() is None
        batch = tables.filtered(self.data, sample, pygs_filter, partial(tables.read_on_host, pins))
        return batch.apply(tables.pinned) if pins else batch

    def _finished(self: Any, batch: Any) -> Any:
        """Always in the caller's thread, where a random transform follows torch's seed."""
        batch = tables.with_all_rows(batch)
        return batch if self.transform is None else self.transform(batch)


_PYGS_COLLATION = loader.NeighborLoader.collate_fn, loader.LinkNeighborLoader.collate_fn


class NeighborLoader(_Loader, loader.NeighborLoader):  # type: ignore[misc]
    """PyG's `NeighborLoader` on our sampler. It takes the same arguments, and two more.

    Its workers are threads, and the batches are the same for any number of them. Induced subgraphs,
    `adj_t`, feature and graph stores, and a `neighbor_sampler` raise `NotImplementedError`.

    Args:
        device: where to sample. By default, where `edge_index` is. With a GPU, batches are made
            there from attributes in host memory.
        cache_rows: how many of the most used rows of each node attribute to keep on that GPU.

    Examples:
        >>> from torch_geometric.data import Data
        >>> data = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]), num_nodes=4)
        >>> (batch,) = NeighborLoader(data, [5, 5], input_nodes=torch.tensor([3]))
        >>> batch.n_id
        tensor([3, 2, 1])
    """

    def _check_inputs(self) -> None:
        inputs = self.input_data
        self._subgraphs.check_seeds(inputs.input_type, inputs.node)
        if inputs.time is not None:
            checked_times("input_time", inputs.time, len(inputs.node))

    def _sample(self, inputs: Any) -> Any:
        return self._subgraphs.sample_from_nodes(inputs)


class LinkNeighborLoader(_Loader, loader.LinkNeighborLoader):  # type: ignore[misc]
    """PyG's `LinkNeighborLoader` on our sampler. It takes the same arguments, and two more.

    It differs from PyG's as `NeighborLoader` does. Its negatives are random nodes, and so may be
    real edges. `CSR.sample_negatives` draws only absent ones.

    Args:
        device: where to sample, as in `NeighborLoader`.
        cache_rows: as in `NeighborLoader`.

    Examples:
        >>> from torch_geometric.data import Data
        >>> data = Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 3]]), num_nodes=4)
        >>> (batch,) = LinkNeighborLoader(data, [5], edge_label_index=torch.tensor([[2], [3]]))
        >>> batch.n_id, batch.edge_label_index.tolist()
        (tensor([2, 3, 1]), [[0], [1]])
    """

    def _check_inputs(self) -> None:
        inputs = self.input_data
        source_type, _, target_type = inputs.input_type or (None, None, None)
        self._subgraphs.check_seeds(source_type, inputs.row)
        self._subgraphs.check_seeds(target_type, inputs.col)
        if inputs.time is not None:
            checked_times("edge_label_time", inputs.time, len(inputs.row))

    def _sample(self, inputs: Any) -> Any:
        return self._subgraphs.sample_from_edges(inputs, self.neg_sampling)
