"""Layers that stand in for PyG's own, and `accelerate` for a whole model. See docs/pyg.md."""

import importlib.util

if importlib.util.find_spec("torch_geometric") is None:
    raise ModuleNotFoundError("torch_ext.pyg needs PyG: pip install torch_geometric")

from torch_ext.pyg import data  # noqa: F401 (teaches PyG to count a CSR's edges)
from torch_ext.pyg.acceleration import accelerate
from torch_ext.pyg.aggregation import Aggregation
from torch_ext.pyg.conv.appnp import APPNP
from torch_ext.pyg.conv.gat import GATConv
from torch_ext.pyg.conv.gatv2 import GATv2Conv
from torch_ext.pyg.conv.gcn import GCNConv
from torch_ext.pyg.conv.gcn2 import GCN2Conv
from torch_ext.pyg.conv.gin import GINConv
from torch_ext.pyg.conv.gine import GINEConv
from torch_ext.pyg.conv.graph import GraphConv
from torch_ext.pyg.conv.lg import LGConv
from torch_ext.pyg.conv.rgcn import RGCNConv
from torch_ext.pyg.conv.sage import SAGEConv
from torch_ext.pyg.conv.sg import SGConv
from torch_ext.pyg.conv.transformer import TransformerConv
from torch_ext.pyg.graphs import to_csr
from torch_ext.pyg.loader.loaders import LinkNeighborLoader, NeighborLoader
from torch_ext.pyg.padding import pad
from torch_ext.pyg.pool import global_add_pool, global_max_pool, global_mean_pool
from torch_ext.pyg.reporting import report

__all__ = [
    "APPNP",
    "Aggregation",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "LGConv",
    "LinkNeighborLoader",
    "NeighborLoader",
    "RGCNConv",
    "SAGEConv",
    "SGConv",
    "TransformerConv",
    "accelerate",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "pad",
    "report",
    "to_csr",
]
