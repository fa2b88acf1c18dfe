"""The edges of a Data or a HeteroData, checked and grouped by target for the sampler."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_ext._graph.host import seen_from
from torch_ext._graph.sampler import check_weights
from torch_ext._library import ops
from torch_ext.pyg.functions import plain
from torch_ext.pyg.graphs import check_edges

CALLER = "pyg.loader"


class Relation(NamedTuple):
    indptr: Tensor
    sources: Tensor
    ids: Tensor
    weights: Tensor | None
    # Of each entry, ascending in each row.
    times: Tensor | None


def check_nodes(what: str, nodes: Tensor, count: int) -> None:
    """On the host, where a kernel's own check could only stop the process."""
    if nodes.dtype not in (torch.int32, torch.int64) or nodes.dim() != 1:
        raise TypeError(
            f"torch_ext.{CALLER}: each {what} must be an int32 or int64 in a 1-D tensor, got "
            f"{nodes.dtype} of shape {list(nodes.shape)}"
        )
    for end in map(int, nodes.aminmax() if len(nodes) > 0 else ()):
        if not 0 <= end < count:
            raise IndexError(
                f"torch_ext.{CALLER}: the {what} {end} is out of range for {count} nodes"
            )


def checked_times(name: str, times: Tensor, count: int) -> Tensor:
    if times.is_floating_point():
        raise TypeError(f"torch_ext.{CALLER}: {name} must be integers, got {times.dtype}")
    if times.shape != (count,):
        raise ValueError(
            f"torch_ext.{CALLER}: {name} must have shape [{count}], got {list(times.shape)}"
        )
    return times.long()


def grouped(
    store: Any,
    shape: tuple[int, int],
    device: torch.device,
    weights: Tensor | None,
    edge_times: Tensor | None,
    source_times: Tensor | None,
) -> Relation:
    """`shape` is (sources, targets). A pinned edge_index stays on the host for a GPU to read."""
    edges = store.get("edge_index", torch.empty(2, 0, dtype=torch.long))
    has_only_a_matrix = "edge_index" not in store and ("adj" in store or "adj_t" in store)
    if has_only_a_matrix or not isinstance(edges, Tensor) or edges.layout != torch.strided:
        raise NotImplementedError(
            f"torch_ext.{CALLER} needs the edges as a dense `edge_index`, and does not take `adj_t`"
        )
    check_edges(edges)
    stays_on_host = device.type == "cuda" and edges.is_pinned()
    home = edges.device if stays_on_host else device
    source, target = plain(edges).to(home)
    check_nodes("source", source, shape[0])
    check_nodes("target", target, shape[1])
    if weights is not None:
        weights = weights.detach().to(home)
        check_weights(CALLER, weights, len(source))
        weights = weights if weights.is_floating_point() else weights.double()

    times = None if source_times is None else source_times.to(home)[source]
    if edge_times is not None:
        times = checked_times("the edges' times", edge_times, len(source)).to(home)
    if times is None:
        indptr, ids = ops._group_index.default(target, shape[1])
    else:
        by_time = times.argsort(stable=True)
        indptr, ids = ops._group_index.default(target[by_time], shape[1])
        ids = by_time[ids].to(ids.dtype)
        times = times[ids]
    narrowest = torch.int32 if shape[0] < 2**31 else torch.int64
    relation = Relation(indptr, source.to(narrowest).index_select(0, ids), ids, weights, times)
    if not stays_on_host:
        return relation
    return Relation._make(None if one is None else seen_from(device, one) for one in relation)
