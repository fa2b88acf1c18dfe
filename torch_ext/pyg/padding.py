"""Giving every batch the same shapes."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from torch_ext.pyg.functions import plain

Counts = dict[str, int]

_MASKS = ("node_mask", "edge_mask", "graph_mask")


def _kinds_by_cuts(batch: Any, key: str) -> list[str] | None:
    """From how the graphs shared a tensor out, if the batch remembers. It does so on the CPU."""
    cuts, offsets = getattr(batch, "_slice_dict", None), getattr(batch, "_inc_dict", None)
    if not cuts or not offsets or key not in cuts:
        return None
    own = cuts[key].tolist()
    of_kind = {
        "node": [*offsets["edge_index"].tolist(), batch.num_nodes],
        "edge": cuts["edge_index"].tolist(),
        "graph": [own[1] * graph for graph in range(len(own))],
    }
    return [kind for kind, theirs in of_kind.items() if own == theirs]


def _spare_rows(batch: Any, key: str, value: Tensor, counts: Counts, sizes: Counts) -> int:
    rows = value.shape[batch.__cat_dim__(key, value)] if value.dim() else -1
    kinds = _kinds_by_cuts(batch, key)
    if kinds is None:
        kinds = [kind for kind, count in counts.items() if rows == count]
    if not kinds or batch.__inc__(key, value) != 0:
        raise ValueError(
            f"pad cannot tell how to pad {key!r}, of shape {list(value.shape)}. It pads tensors "
            "that have a row for each node or edge, or as many for every graph, and no node ids"
        )
    # Where graphs of equal sizes leave several kinds, the name decides.
    is_of_graphs = "graph" in key or (key == "y" and rows == counts["graph"])
    named = "edge" if "edge" in key else "graph" if is_of_graphs else "node"
    kind = named if named in kinds else kinds[0]
    return rows // counts[kind] if kind == "graph" else sizes[kind] - counts[kind]


def pad(batch: Any, num_nodes: int, num_edges: int) -> Any:
    """Adds one spare graph to a batch, so that it has these many nodes and edges.

    The spare edges are self loops of the spare nodes, and all spare features are 0. No message
    reaches a real node from them, but a batch norm counts the spare nodes in its statistics.

    Args:
        batch: a Batch of Data objects, which is left as it is.
        num_nodes: more than the batch has, since the spare graph needs a node.
        num_edges: at least as many as the batch has.

    Returns:
        A new Batch with `node_mask`, `edge_mask` and `graph_mask`, which are true for what is real.

    Examples:
        >>> from torch_geometric.data import Batch, Data
        >>> data = Data(x=torch.ones(2, 4), edge_index=torch.tensor([[0], [1]]))
        >>> padded = pad(Batch.from_data_list([data]), 3, 2)
        >>> padded.edge_index.tolist(), padded.node_mask
        ([[0, 2], [1, 2]], tensor([ True,  True, False]))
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
            spare = _spare_rows(batch, key, value, counts, sizes)
            shape, dim = list(value.shape), batch.__cat_dim__(key, value)
            shape[dim] = spare
            padded[key] = torch.cat([value, value.new_zeros(shape)], dim)
        elif key not in padded:
            is_by_graph = isinstance(value, list) and len(value) == graphs
            padded[key] = [*value, None] if is_by_graph else value
    for mask, kind in zip(_MASKS, counts, strict=True):
        padded[mask] = torch.arange(sizes[kind], device=edges.device) < counts[kind]
    return Batch(**padded)
