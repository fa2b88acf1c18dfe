"""PyG counts the edges of an object that it does not know as 0, and offers no hook to do better.

This is the one change that importing torch_ext.pyg makes to PyG. It affects only a Data or
HeteroData that holds a CSR.
"""

from typing import Any

from torch_geometric.data.storage import EdgeStorage

from torch_ext._graph.csr import CSR

_as_pyg_counts = EdgeStorage.num_edges.fget


def _num_edges(storage: Any) -> int:
    count: int = _as_pyg_counts(storage)
    if count == 0 and "num_edges" not in storage:
        for name in ("edge_index", "adj_t", "adj"):
            # A batch holds a list of what it could not join.
            held = storage.get(name)
            graphs = held if isinstance(held, list) else [held]
            if graphs and all(isinstance(graph, CSR) for graph in graphs):
                return sum(graph.nnz for graph in graphs)
    return count


EdgeStorage.num_edges = property(_num_edges)
