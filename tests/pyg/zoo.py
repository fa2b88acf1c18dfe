"""A small call of every conv layer that PyG ships, and of its aggregations and graph models."""

from types import SimpleNamespace

import torch
from torch.nn import Linear
from torch_geometric import nn
from torch_geometric.nn import aggr, models

NODES, EDGES = 12, 40


def inputs(device):
    """No edge repeats, since PyG would share the gradient of a maximum among the copies."""
    cells = torch.randperm(NODES * NODES)[:EDGES].sort().values
    edges = torch.stack([cells % NODES, cells // NODES])
    g = SimpleNamespace(
        x=torch.randn(NODES, 4),
        pos=torch.randn(NODES, 3),
        e=edges,
        attr=torch.rand(EDGES, 4),
        kind=torch.randint(3, (EDGES,)),
        node_kind=torch.randint(2, (NODES,)),
        batch=torch.arange(NODES) // 4,
    )
    for name, tensor in vars(g).items():
        setattr(g, name, tensor.to(device))
    g.x.requires_grad_()
    return g


def plain(g):
    return g.x, g.e


def with_attr(g):
    return g.x, g.e, g.attr


def with_kind(g):
    return g.x, g.e, g.kind


def with_start(g):
    return g.x, g.x.cos(), g.e


def with_pos(g):
    return g.x, g.pos, g.e


def typed(g):
    return {"a": g.x}, {("a", "to", "a"): g.e}


def pooled(g):
    return g.x, g.batch


TYPES = (["a"], [("a", "to", "a")])
DEGREES = torch.tensor([1, 3, 5, 2])
SCALED = {"aggregators": ["mean", "max", "std"], "scalers": ["amplification"], "deg": DEGREES}

# Each name has (a function that gives its constructor's arguments, one that gives its call's).
CONVS = dict.fromkeys(
    [
        "GCNConv",
        "SAGEConv",
        "GraphConv",
        "ResGatedGraphConv",
        "GATConv",
        "GATv2Conv",
        "TransformerConv",
        "TAGConv",
        "ARMAConv",
        "SGConv",
        "MFConv",
        "FeaStConv",
        "LEConv",
        "ClusterGCNConv",
        "GENConv",
        "FiLMConv",
        "SuperGATConv",
        "GeneralConv",
        "MixHopConv",
        "HypergraphConv",
    ],
    (lambda: (4, 4), plain),
) | {
    "SimpleConv": (tuple, plain),
    "AGNNConv": (tuple, plain),
    "LGConv": (tuple, plain),
    "WLConvContinuous": (tuple, plain),
    "WLConv": (tuple, lambda g: (g.node_kind, g.e)),
    "ChebConv": (lambda: (4, 4, 3), plain),
    "GatedGraphConv": (lambda: (4, 2), plain),
    "GINConv": (lambda: (Linear(4, 4),), plain),
    "GINEConv": (lambda: (Linear(4, 4),), with_attr),
    "SSGConv": (lambda: (4, 4, 0.1), plain),
    "APPNP": (lambda: (2, 0.1), plain),
    "EGConv": (lambda: (4, 8), plain),
    "RGCNConv": (lambda: (4, 4, 3), with_kind),
    "FastRGCNConv": (lambda: (4, 4, 3), with_kind),
    "RGATConv": (lambda: (4, 4, 3), with_kind),
    "SignedConv": (lambda: (4, 4, True), lambda g: (g.x, g.e, g.e.flip(0))),
    "DNAConv": (lambda: (4,), lambda g: (torch.stack([g.x, g.x.cos()], 1), g.e)),
    "PointNetConv": (lambda: (Linear(7, 4),), with_pos),
    "GMMConv": (lambda: (4, 4, 4, 2), with_attr),
    "NNConv": (lambda: (4, 4, Linear(4, 16)), with_attr),
    "CGConv": (lambda: (4, 4), with_attr),
    "EdgeConv": (lambda: (Linear(8, 4),), plain),
    "PPFConv": (lambda: (Linear(8, 4),), lambda g: (g.x, g.pos, g.pos.cos(), g.e)),
    "PointTransformerConv": (lambda: (4, 4), with_pos),
    "PointGNNConv": (lambda: (Linear(4, 3), Linear(7, 4), Linear(4, 4)), with_pos),
    "PNAConv": (lambda: (4, 4, *SCALED.values()), plain),
    "GCN2Conv": (lambda: (4, 0.1), with_start),
    "FAConv": (lambda: (4,), with_start),
    "PDNConv": (lambda: (4, 4, 4, 4), with_attr),
    "HGTConv": (lambda: (4, 4, TYPES), typed),
    "HANConv": (lambda: (4, 4, TYPES), typed),
    "HeteroConv": (lambda: ({TYPES[1][0]: nn.GATConv(4, 4)},), typed),
    "HEATConv": (lambda: (4, 4, 2, 3, 4, 4, 4), lambda g: (g.x, g.e, g.node_kind, g.kind, g.attr)),
    "GPSConv": (lambda: (4, nn.GINConv(Linear(4, 4))), lambda g: (g.x, g.e, g.batch)),
    "AntiSymmetricConv": (lambda: (4,), plain),
    "DirGNNConv": (lambda: (nn.GCNConv(4, 4),), plain),
    "MeshCNNConv": (lambda: (4, 4), lambda g: (g.x, mesh(g.e.device))),
}
AGGREGATIONS = dict.fromkeys(
    [
        "Sum",
        "Mean",
        "Max",
        "Min",
        "Mul",
        "Var",
        "Std",
        "Softmax",
        "PowerMean",
        "Median",
        "VariancePreserving",
    ],
    (tuple, pooled),
) | {
    "Multi": (lambda: (["sum", "std", "max"],), pooled),
    "Quantile": (lambda: (0.3,), pooled),
    "LSTM": (lambda: (4, 4), pooled),
    "GRU": (lambda: (4, 4), pooled),
    "Sort": (lambda: (2,), pooled),
    "Attentional": (lambda: (Linear(4, 1),), pooled),
    "DeepSets": (lambda: (Linear(4, 4), Linear(4, 4)), pooled),
    "SetTransformer": (lambda: (4,), pooled),
    "DegreeScaler": (lambda: tuple(SCALED.values()), pooled),
    "Equilibrium": (lambda: (4, 4, [4]), pooled),
    "LCM": (lambda: (4, 4), pooled),
}
MODELS = dict.fromkeys(
    ["GCN", "GraphSAGE", "GIN", "GAT", "EdgeCNN"], (lambda: (4, 4, 2), plain)
) | {
    "GraphUNet": (lambda: (4, 4, 4, 2), plain),
    "LabelPropagation": (lambda: (2, 0.5), plain),
    "AttentiveFP": (lambda: (4, 4, 4, 4, 2, 2), lambda g: (*with_attr(g), g.batch)),
    "LINKX": (lambda: (NODES, 4, 4, 4, 2), plain),
    "LightGCN": (lambda: (NODES, 4, 2), lambda g: (g.e,)),
    "PMLP": (lambda: (4, 4, 4, 2), plain),
    "RECT_L": (lambda: (4, 4), plain),
    "SignedGCN": (lambda: (4, 4, 2), lambda g: (g.x, g.e, g.e.flip(0))),
    "DeepGCNLayer": (lambda: (nn.GENConv(4, 4),), plain),
    "GAE": (lambda: (models.GCN(4, 4, 2),), plain),
    "NeuralFingerprint": (lambda: (4, 4, 4, 2), lambda g: (g.x, g.e, g.batch)),
    "SGFormer": (lambda: (4, 4, 4), lambda g: (g.x, g.e, g.batch)),
    "Polynormer": (lambda: (4, 4, 4), lambda g: (g.x, g.e, g.batch)),
    "ARLinkPredictor": (lambda: (4, 4), plain),
    "GroupAddRev": (lambda: (nn.SAGEConv(2, 2), -1, 2, True), plain),
}


def mesh(device):
    """Each node has four neighbours, listed together."""
    targets = torch.arange(NODES, device=device).repeat_interleave(4)
    return torch.stack(
        [(targets + torch.arange(4 * NODES, device=device) % 4 + 1) % NODES, targets]
    )


# Other names of those above, and layers that need a compiled package or cuGraph.
NOT_TRIED = {"MessagePassing", "ECConv", "PointConv", "SplineConv", "DynamicEdgeConv", "XConv"}
NOT_TRIED |= {
    "PANConv",
    "GravNetConv",
    "FusedGATConv",
    "CuGraphSAGEConv",
    "CuGraphGATConv",
    "CuGraphRGCNConv",
}

ZOO = {
    name + suffix: (getattr(home, name + suffix), *recipe)
    for home, suffix, recipes in [
        (nn, "", CONVS),
        (aggr, "Aggregation", AGGREGATIONS),
        (models, "", MODELS),
    ]
    for name, recipe in recipes.items()
    if hasattr(home, name + suffix)
}
