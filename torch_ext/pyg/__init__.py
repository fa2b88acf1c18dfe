"""Layers that stand in for PyG's own, and an Aggregation for any other. See docs/pyg.md."""

import importlib.util

if importlib.util.find_spec("torch_geometric") is None:
    raise ModuleNotFoundError("torch_ext.pyg needs PyG: pip install torch_geometric")

from torch_ext.pyg import data  # noqa: F401 (teaches PyG to count a CSR's edges)
from torch_ext.pyg.aggregation import Aggregation
from torch_ext.pyg.conv.gat import GATConv
from torch_ext.pyg.conv.gcn import GCNConv
from torch_ext.pyg.conv.sage import SAGEConv
from torch_ext.pyg.graphs import to_csr

__all__ = ["Aggregation", "GATConv", "GCNConv", "SAGEConv", "to_csr"]
