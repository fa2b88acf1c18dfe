"""Our sampler behind PyG's interface. A Data is a graph with one type of node and one of edge."""

import copy
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import (
    BaseSampler,
    HeteroSamplerOutput,
    NegativeSampling,
    NumNeighbors,
    SamplerOutput,
)
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.sampler.neighbor_sampler import edge_sample, node_sample

from torch_ext._graph.host import numbered
from torch_ext._library import ops
from torch_ext._ops.seeds import draw_seed
from torch_ext.pyg.loader.relations import CALLER, check_nodes, checked_times, grouped

_ONLY_EDGE_TYPE = (None, None, None)
# That of the batch which this thread is making. None is torch's own.
_GENERATOR: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


class SubgraphSampler(BaseSampler):  # type: ignore[misc]
    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        device: Any,
        *,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
    ) -> None:
        if not isinstance(data, Data | HeteroData):
            raise NotImplementedError(
                f"torch_ext.{CALLER} takes a Data or a HeteroData, and no feature or graph store. "
                f"Got {type(data).__name__}"
            )
        self.subgraph_type = SubgraphType(subgraph_type)
        if self.subgraph_type == SubgraphType.induced:
            raise NotImplementedError(
                f"torch_ext.{CALLER} lacks subgraph_type='induced', which directed=False also means"
            )
        if temporal_strategy not in ("uniform", "last"):
            raise ValueError(
                f"temporal_strategy must be 'uniform' or 'last', got {temporal_strategy!r}"
            )
        self.replace, self.temporal_strategy = bool(replace), temporal_strategy
        self.is_temporal = time_attr is not None
        self.disjoint = bool(disjoint) or self.is_temporal
        self.num_neighbors = num_neighbors

        self.is_hetero = isinstance(data, HeteroData)
        nodes = dict(data.node_items()) if self.is_hetero else {None: data}
        edges = dict(data.edge_items()) if self.is_hetero else {_ONLY_EDGE_TYPE: data}
        self._counts = {kind: store.num_nodes for kind, store in nodes.items()}
        for kind in {*nodes, *(end for edge_type in edges for end in edge_type[::2])}:
            if self._counts.get(kind) is None:
                raise ValueError(f"torch_ext.{CALLER}: set num_nodes for the nodes {kind!r}")
        homes = [store.edge_index.device for store in edges.values() if "edge_index" in store]
        self.device = numbered([*homes, "cpu"][0] if device is None else device)

        node_times, edge_times = _times(nodes, edges, time_attr)
        self._node_times = {
            kind: checked_times("the nodes' times", times, self._counts[kind]).cpu()
            for kind, times in node_times.items()
        }
        if weight_attr is not None and not any(weight_attr in store for store in edges.values()):
            raise ValueError(f"torch_ext.{CALLER}: no edges have the weight_attr {weight_attr!r}")
        self._relations = {
            kind: grouped(
                store,
                (self._counts[kind[0]], self._counts[kind[2]]),
                self.device,
                None if weight_attr is None else store.get(weight_attr),
                edge_times.get(kind),
                self._node_times.get(kind[0]),
            )
            for kind, store in edges.items()
        }
        self._fanouts()

    @property
    def num_neighbors(self) -> Any:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, value: Any) -> None:
        values, default = (
            (value.values, value.default) if isinstance(value, NumNeighbors) else (value, None)
        )
        # A new one, since it remembers the edge types that it was first asked about.
        self._num_neighbors = NumNeighbors(values, default)

    def _fanouts(self) -> list[int]:
        """A row for each hop and a column for each relation."""
        if self.is_hetero:
            by_type = self.num_neighbors.get_values(list(self._relations))
            columns = [by_type[kind] for kind in self._relations]
        else:
            columns = [self.num_neighbors.get_values()]
        fanouts = [operator.index(k) for hop in zip(*columns, strict=True) for k in hop]
        if min(fanouts, default=0) < -1:
            raise ValueError(f"torch_ext.{CALLER}: num_neighbors must be -1 or more: {fanouts}")
        return fanouts

    def check_seeds(self, kind: str | None, seeds: Tensor) -> None:
        check_nodes("seed", seeds, self._counts[kind])

    def usage(self, kind: str | None) -> Tensor:
        """How many edges each node of this type is the source of."""
        counts = torch.zeros(self._counts[kind], dtype=torch.long, device=self.device)
        for edge_type, relation in self._relations.items():
            if edge_type[0] == kind:
                counts += relation.sources.bincount(minlength=len(counts))
        return counts

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        token = _GENERATOR.set(torch.Generator().manual_seed(seed))
        try:
            yield
        finally:
            _GENERATOR.reset(token)

    def sample_from_nodes(self, index: Any) -> Any:
        return self._directed_as_asked(node_sample(index, self._sample))

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Any:
        if type(neg_sampling) is NegativeSampling:
            neg_sampling = copy.copy(neg_sampling)
            neg_sampling.sample = partial(_negatives, neg_sampling)
        counts = self._counts if self.is_hetero else self._counts[None]
        times = (self._node_times or None) if self.is_hetero else self._node_times.get(None)
        return self._directed_as_asked(
            edge_sample(index, self._sample, counts, self.disjoint, times, neg_sampling)
        )

    def _directed_as_asked(self, out: Any) -> Any:
        return out.to_bidirectional() if self.subgraph_type == SubgraphType.bidirectional else out

    def _sample(self, seeds: Any, times: Any) -> Any:
        if not self.is_hetero:
            seeds, times = {None: seeds}, None if times is None else {None: times}
        deadlines = self._deadlines(seeds, times) if self.is_temporal else None
        node_bits = max(1, *self._counts.values()).bit_length() if self.disjoint else 0
        keys, trees = {}, 0
        for kind, nodes in seeds.items():
            keys[kind] = nodes.long()
            if self.disjoint:
                keys[kind] = keys[kind] + (torch.arange(trees, trees + len(nodes)) << node_bits)
                trees += len(nodes)
        if trees << node_bits >= 2**63:
            raise ValueError(f"torch_ext.{CALLER}: {trees} disjoint seeds are too many here")

        kinds, relations = list(self._counts), self._relations
        hops = self.num_neighbors.num_hops
        none = torch.empty(0, dtype=torch.long)
        # One copy to the device.
        inputs = [
            draw_seed(2, none.device, _GENERATOR.get()),
            none if deadlines is None else deadlines,
        ]
        inputs += [keys.get(kind, none) for kind in kinds]
        joined = torch.cat(inputs).to(self.device, non_blocking=True)
        seed, on_device, *lists = joined.split([len(one) for one in inputs])
        indptr, sources, ids, weights, entry_times = (
            [relation[field] for relation in relations.values()] for field in range(5)
        )
        found, edges, edge_ids, nodes_by_hop, edges_by_hop = ops._sample_subgraph.default(
            *(indptr, sources, ids, weights, entry_times),
            [kinds.index(kind[0]) for kind in relations],
            [kinds.index(kind[2]) for kind in relations],
            list(self._counts.values()),
            *(lists, hops, self._fanouts(), seed, node_bits, on_device, self.replace),
            self.temporal_strategy == "last",
        )

        def by_node_type(values: Any) -> Any:
            return dict(zip(kinds, values, strict=True)) if self.is_hetero else values[0]

        def by_edge_type(values: Any) -> Any:
            return dict(zip(relations, values, strict=True)) if self.is_hetero else values[0]

        mask = (1 << node_bits) - 1
        return (HeteroSamplerOutput if self.is_hetero else SamplerOutput)(
            node=by_node_type([key & mask for key in found] if self.disjoint else found),
            row=by_edge_type([pair[0] for pair in edges]),
            col=by_edge_type([pair[1] for pair in edges]),
            edge=by_edge_type(edge_ids),
            batch=by_node_type([key >> node_bits for key in found]) if self.disjoint else None,
            num_sampled_nodes=by_node_type(_rows(nodes_by_hop, len(kinds), hops + 1)),
            num_sampled_edges=by_edge_type(_rows(edges_by_hop, len(relations), hops)),
        )

    def _deadlines(self, seeds: dict[Any, Tensor], times: dict[Any, Tensor] | None) -> Tensor:
        if times is None:
            if not set(seeds) <= set(self._node_times):
                raise ValueError(
                    f"torch_ext.{CALLER}: the seeds have no time of their own, so give input_time"
                )
            times = {kind: self._node_times[kind][nodes] for kind, nodes in seeds.items()}
        return torch.cat(
            [checked_times("the seeds' times", times[kind], len(seeds[kind])) for kind in seeds]
        )


def _rows(flat: list[int], count: int, width: int) -> list[list[int]]:
    return [flat[row * width : (row + 1) * width] for row in range(count)]


def _times(
    nodes: dict[Any, Any], edges: dict[Any, Any], name: str | None
) -> tuple[dict[Any, Tensor], dict[Any, Tensor]]:
    """Of the nodes and of the edges, by type."""
    if name is None:
        return {}, {}
    of_nodes = {k: s[name] for k, s in nodes.items() if name in s and s.is_node_attr(name)}
    of_edges = {k: s[name] for k, s in edges.items() if name in s and s.is_edge_attr(name)}
    if bool(of_nodes) == bool(of_edges):
        raise ValueError(
            f"torch_ext.{CALLER}: the time_attr {name!r} must be on nodes or on edges, and is on "
            f"{'both' if of_nodes else 'neither'}"
        )
    return of_nodes, of_edges


def _negatives(options: Any, count: int, endpoint: str, nodes: int) -> Tensor:
    """NegativeSampling.sample with a batch's own generator, so that threads cannot reorder it."""
    generator = _GENERATOR.get()
    weights = options.src_weight if endpoint == "src" else options.dst_weight
    if weights is None or count == 0:
        return torch.randint(nodes, (count,), generator=generator)
    if weights.shape != (nodes,):
        raise ValueError(
            f"torch_ext.{CALLER}: {endpoint}_weight must have shape [{nodes}], got "
            f"{list(weights.shape)}"
        )
    return torch.multinomial(weights.cpu(), count, replacement=True, generator=generator)
