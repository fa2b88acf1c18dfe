"""A sampled Block as a layer's graph, and the first step of every layer that takes one."""

from typing import Any

import torch
from torch import Tensor

from torch_ext._graph.block import Block
from torch_ext._graph.host import HostFeatures
from torch_ext._graph.pattern import self_loop_counts
from torch_ext._library import ops
from torch_ext.distributed import ShardedCSR
from torch_ext.pyg import sharded
from torch_ext.pyg.messages import checked_weight, messages


def paired(
    layer: Any, x: Any, graph: Any, per_edge: Any = None, *options: Any, maps_sources: bool = False
) -> tuple[Any, Any]:
    """For a block, the features as (sources, targets), and the block that goes with them.

    A layer that `maps_sources` is never handed the features of all nodes. For a ShardedCSR,
    the ranks compare their arguments. Other graphs stay.
    """
    if isinstance(graph, ShardedCSR):
        return x, sharded.agreed(layer, x, graph, per_edge, options)
    if not isinstance(graph, Block):
        return x, graph
    if layer.flow != "source_to_target":
        raise ValueError("a Block has its targets as rows, so flow must be 'source_to_target'")
    if isinstance(x, HostFeatures):
        raise TypeError(
            "a layer takes rows of HostFeatures: sample with relabel_inputs=True, and pass "
            "features[blocks[0].sources]"
        )
    source, target = (x, x) if isinstance(x, Tensor) else x
    if not isinstance(source, Tensor) or source.dim() != 2 or source.shape[0] != graph.shape[1]:
        wanted = "nodes of the graph" if graph.sources is None else "sources of the block"
        raise ValueError(
            f"x must be a matrix with a row for each of the {graph.shape[1]} {wanted}, got "
            f"{list(source.shape) if isinstance(source, Tensor) else type(source).__name__}. "
            "Each layer takes the next block, in the order in which the sampler gives them"
        )
    if graph.sources is None and maps_sources:
        graph = graph._with_a_source_per_slot()
        source = _rows_of(source, graph.sources)
    if isinstance(x, Tensor):
        is_table = graph.sources is None
        target = _rows_of(source, graph.targets) if is_table else source[: graph.shape[0]]
    elif target is not None and target.shape[0] != graph.shape[0]:
        raise ValueError(
            f"the block has {graph.shape[0]} targets, and their features {target.shape[0]} rows"
        )
    return (source, target), graph


def _rows_of(table: Tensor, nodes: Any) -> Tensor:
    """Unlike index_select's, its gradient adds up repeated nodes in a fixed order."""
    rows: Tensor = ops._gather.default(table, nodes, 0)
    return rows


def targets_lead(x: Any, graph: Any) -> bool:
    """Whether `paired` takes the targets' features from the first rows of the sources'."""
    return isinstance(graph, Block) and graph.sources is not None and isinstance(x, Tensor)


def normalised_sum(
    layer: Any, source: Tensor, target: Tensor, block: Block, weight: Tensor | None
) -> Tensor:
    """GCNConv's sum with the whole graph's degrees, scaled up to make up for what was not drawn."""
    graph = messages(layer.flow, block, block.shape, transposed=False)
    if not layer.normalize:
        return graph.spmm(source, None if weight is None else checked_weight(weight, block))
    if weight is not None:
        raise ValueError(
            "GCNConv cannot normalise the edge_weight of a Block, which has only some of each "
            "node's edges. Normalise the whole graph's weights once, and pass normalize=False"
        )
    exact = torch.promote_types(source.dtype, torch.float32)
    indptr, rows, sources = block._graph._pattern.indptr, block._rows(), block._source_nodes()

    def lengths(nodes: Tensor) -> Tensor:
        return indptr[nodes + 1] - indptr[nodes]

    def scale(nodes: Tensor) -> Tensor:
        degree = lengths(nodes)
        if layer.add_self_loops:
            degree = degree + 1 - _self_loops(block)[nodes]
        return torch.where(degree > 0, degree.to(exact).rsqrt(), 0)

    of_targets = scale(block.targets)
    share = lengths(block.targets).to(exact) / block._indptr.diff().clamp(min=1)
    weight = scale(sources) * (of_targets * share)[rows]
    if not layer.add_self_loops:
        return graph.spmm(source, weight)
    sums = graph.spmm(source, weight.masked_fill(sources == block.targets[rows], 0))
    return sums.addcmul(target, of_targets.square().to(target.dtype)[:, None])


def _self_loops(block: Block) -> Tensor:
    derived = block._graph._with_caches()._derived
    if derived is None:
        return self_loop_counts(block._graph._pattern, None)
    return derived.self_loop_counts.value
