"""The two loaders. PyG's classes still choose each batch's seeds and lay out its attributes."""

import copy
import inspect
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.types import Device
from torch_geometric import loader

from torch_ext.pyg.loader import tables
from torch_ext.pyg.loader.relations import CALLER, checked_times
from torch_ext.pyg.loader.subgraphs import SubgraphSampler

_OF_THE_SAMPLER = (
    *("replace", "subgraph_type", "disjoint"),
    *("temporal_strategy", "time_attr", "weight_attr"),
)
# These say how to run worker processes, and there are none.
_OF_PROCESSES = (
    *("persistent_workers", "prefetch_factor", "multiprocessing_context"),
    *("worker_init_fn", "timeout", "in_order"),
)


def _seed_from(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device="cpu"))


class _Loader:
    """Goes before PyG's loader among the bases."""

    def __init__(
        self: Any, *args: Any, device: Device = None, cache_rows: int = 0, **kwargs: Any
    ) -> None:
        pygs_init: Any = super().__init__
        call = inspect.signature(pygs_init).bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        options = given.pop("kwargs")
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
        self._device = None if device is None else sampler.device
        self._workers, self._pins = options.pop("num_workers", 0), options.pop("pin_memory", None)
        if self._workers < 0:
            raise ValueError(f"torch_ext.{CALLER}: num_workers is negative: {self._workers}")
        options = {name: value for name, value in options.items() if name not in _OF_PROCESSES}
        # So that torch's iterator gives what collate_fn returns.
        given["filter_per_worker"] = True
        pygs_init(**given, **options)
        self._check_inputs()

    def collate_fn(self, index: Any) -> Any:
        return index

    def __call__(self, index: Any) -> Any:
        return self._finished(self._batch(index, _seed_from(None)))

    def __iter__(self: Any) -> Iterator[Any]:
        # Each batch has its own seed, so the batches are the same for any number of workers.
        seeds = torch.Generator().manual_seed(_seed_from(self.generator))
        indices = super().__iter__()  # type: ignore[misc]
        jobs = ((index, _seed_from(seeds)) for index in indices)
        if self._workers == 0 or self._subgraphs.device.type != "cpu":
            return (self._finished(self._batch(*job)) for job in jobs)
        ahead: Iterator[Any] = self._ahead(jobs)
        return ahead

    def _ahead(self: Any, jobs: Iterator[tuple[Any, int]]) -> Iterator[Any]:
        # Each thread's kernels use all of torch's threads, so more would only fight for the cores.
        threads = min(self._workers, max(2, (os.cpu_count() or 1) // torch.get_num_threads()))
        gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
        pool = ThreadPoolExecutor(threads, "torch_ext_loader", torch.cuda.set_device, (gpu,))
        pending: deque[Future[Any]] = deque()
        try:
            for job in jobs:
                pending.append(pool.submit(self._batch, *job))
                if len(pending) > threads:
                    yield self._finished(pending.popleft().result())
            while pending:
                yield self._finished(pending.popleft().result())
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _batch(self: Any, index: Any, seed: int) -> Any:
        sample = self._sample(self.input_data[index], torch.Generator().manual_seed(seed))
        if self.transform_sampler_output is not None:
            sample = self.transform_sampler_output(sample)

        def pygs_filter(data: Any) -> Any:
            bare = copy.copy(self)
            bare.data, bare.transform, bare.transform_sampler_output = data, None, None
            return bare.filter_fn(sample)

        if self._reader is not None:
            batch = tables.filtered(self.data, sample, pygs_filter, self._reader)
            return batch.to(self._device, non_blocking=True)
        wants_pinned = torch.cuda.is_initialized() if self._pins is None else self._pins
        if wants_pinned and self._subgraphs.device.type == "cpu" and torch.cuda.is_available():
            batch = tables.filtered(self.data, sample, pygs_filter, tables.read_into_pinned)
            return batch.apply(tables.pinned)
        return pygs_filter(self.data)

    def _finished(self: Any, batch: Any) -> Any:
        """In the caller's thread, where a random transform follows torch's seed."""
        return batch if self.transform is None else self.transform(batch)


class NeighborLoader(_Loader, loader.NeighborLoader):  # type: ignore[misc]
    """PyG's NeighborLoader, which samples where `edge_index` is, or on `device`.

    With a GPU as `device`, batches are made there from attributes in host memory, of which the
    `cache_rows` most used rows are kept on the GPU.
    """

    def _check_inputs(self) -> None:
        inputs = self.input_data
        self._subgraphs.check_seeds(inputs.input_type, inputs.node)
        if inputs.time is not None:
            checked_times("input_time", inputs.time, len(inputs.node))

    def _sample(self, inputs: Any, generator: torch.Generator) -> Any:
        return self._subgraphs.sample_from_nodes(inputs, generator)


class LinkNeighborLoader(_Loader, loader.LinkNeighborLoader):  # type: ignore[misc]
    """PyG's LinkNeighborLoader, with `device` and `cache_rows` as in NeighborLoader."""

    def _check_inputs(self) -> None:
        inputs = self.input_data
        source_type, _, target_type = inputs.input_type or (None, None, None)
        self._subgraphs.check_seeds(source_type, inputs.row)
        self._subgraphs.check_seeds(target_type, inputs.col)
        if inputs.time is not None:
            checked_times("edge_label_time", inputs.time, len(inputs.row))

    def _sample(self, inputs: Any, generator: torch.Generator) -> Any:
        return self._subgraphs.sample_from_edges(inputs, self.neg_sampling, generator)
