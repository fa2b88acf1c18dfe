"""Giving every batch the same shapes."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from torch_ext.pyg.functions import plain

_MASKS = ("node_mask", "edge_mask", "graph_mask")


def _kind_of(batch: Any, key: str, value: Tensor, counts: dict[str, int]) -> str:
    """Whether a tensor has a row for each node, edge or graph."""
    dim = batch.__cat_dim__(key, value)
    kinds = [kind for kind, count in counts.items() if value.dim() and value.shape[dim] == count]
    # Where two counts are equal, the batch remembers how the graphs shared the tensor out.
    cuts = vars(batch).get("_slice_dict") or {}
    if len(kinds) > 1 and key in cuts:
        of_kind = {
            "node": batch.ptr,
            "edge": cuts["edge_index"],
            "graph": torch.arange(counts["graph"] + 1),
        }
        kinds = [kind for kind in kinds if cuts[key].tolist() == of_kind[kind].tolist()]
    if len(kinds) > 1:
        kinds = [kind for kind in kinds if kind == _kind_by_name(key)]
    if not kinds or (key != "edge_index" and batch.__inc__(key, value) != 0):
        raise ValueError(
            f"pad cannot tell how to pad {key!r}, of shape {list(value.shape)}. It pads tensors "
            "that have a row for each node, edge or graph, and that hold no node ids"
        )
    return kinds[0]


def _kind_by_name(key: str) -> str:
    return "edge" if "edge" in key else "graph" if key == "y" or "graph" in key else "node"


def pad(batch: Any, num_nodes: int, num_edges: int) -> Any:
    """Adds one spare graph to a batch, so that it has these many nodes and edges.

    The spare edges are self loops of the spare nodes, and all spare features are 0. No message
    reaches a real node from them, but a batch norm counts the spare nodes: see docs/pyg.md.

    Args:
        batch: a Batch of Data objects, which is left as it is.
        num_nodes: more than the batch has, since the spare graph needs a node.
        num_edges: at least as many as the batch has.

    Returns:
        A new Batch with `node_mask`, `edge_mask` and `graph_mask`, which are true for what is real.
    """
    if not isinstance(batch, Batch) or not isinstance(batch, Data) or "edge_index" not in batch:
        raise TypeError("pad takes a Batch of Data objects that have an edge_index")
    if taken := [mask for mask in _MASKS if mask in batch]:
        raise ValueError(f"pad would overwrite the batch's {taken[0]}")
    edges = plain(batch.edge_index)
    nodes, graphs = batch.num_nodes, batch.num_graphs
    counts = {"node": nodes, "edge": edges.shape[1], "graph": graphs}
    sizes = {"node": num_nodes, "edge": num_edges, "graph": graphs + 1}
    if num_nodes <= nodes or num_edges < counts["edge"]:
        raise ValueError(
            f"the batch needs room for {nodes + 1} nodes, one of them spare, and {counts['edge']} "
            f"edges, but was given {num_nodes} and {num_edges}"
        )

    # Spread over the spare nodes, so that no row is long.
    loops = torch.arange(num_edges - counts["edge"], device=edges.device, dtype=edges.dtype)
    loops = loops % (num_nodes - nodes) + nodes
    padded: dict[str, Any] = {
        "edge_index": torch.cat([edges, loops.expand(2, -1)], dim=1),
        "batch": torch.nn.functional.pad(batch.batch, (0, num_nodes - nodes), value=graphs),
        "ptr": torch.nn.functional.pad(batch.ptr, (0, 1), value=num_nodes),
    }
    for key, value in batch.items():
        if key == "num_nodes":
            padded[key] = num_nodes
        elif key not in padded and isinstance(value, Tensor):
            kind, dim = _kind_of(batch, key, value, counts), batch.__cat_dim__(key, value)
            shape = list(value.shape)
            shape[dim] = sizes[kind] - counts[kind]
            padded[key] = torch.cat([value, value.new_zeros(shape)], dim)
        elif key not in padded:
            padded[key] = value
    for mask, kind in zip(_MASKS, counts, strict=True):
        padded[mask] = torch.arange(sizes[kind], device=edges.device) < counts[kind]
    return Batch(**padded)
