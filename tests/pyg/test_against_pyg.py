"""Seeded draws of a layer's options, graph, hooks, overrides and masks, each beside PyG's own."""

import copy
import functools
import pickle
import random
import types

import pytest
import torch
from toolchain import need_pyg

need_pyg()

from test_pyg import assert_match, floats, speeds_up
from torch_geometric import EdgeIndex, nn
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from torch_ext import pyg

FLAG = [False, True]
OPTIONS = {
    "GCNConv": {
        "improved": FLAG,
        "cached": FLAG,
        "normalize": [True, True, False],
        "add_self_loops": [None, False],
        "aggr": ["add", "add", "add", "mean"],
    },
    "SAGEConv": {
        "normalize": FLAG,
        "root_weight": FLAG,
        "project": FLAG,
        "aggr": ["mean", "sum", "max", "min", "var"],
    },
    "GATConv": {
        "heads": [1, 3],
        "concat": FLAG,
        "add_self_loops": FLAG,
        "residual": FLAG,
        "negative_slope": [0.2, 0.7],
        "aggr": ["add", "add", "add", "mean"],
    },
}
SHARED_OPTIONS = {"bias": FLAG, "flow": ["source_to_target"] * 3 + ["target_to_source"]}
STEPS = ["propagate", "message", "aggregate", "update"]


def doubled(method):
    @functools.wraps(method)
    def twice(*args, **kwargs):
        return 2 * method(*args, **kwargs)

    return twice


@functools.cache
def overriding(base, step):
    original = getattr(nn.MessagePassing if step in ("propagate", "edge_updater") else base, step)
    name = f"{base.__module__.partition('.')[0]}_{base.__name__}_{step}"
    return type(name, (base,), {step: doubled(original), "__module__": __name__})


def change(layer, kind, step):
    """Each doubles something, or has to leave the layer as it was."""
    if kind == "attribute":
        setattr(layer, step, doubled(getattr(layer, step)))
    elif kind == "bound method":
        setattr(layer, step, types.MethodType(doubled(getattr(layer, step).__func__), layer))
    elif kind == "hook":
        name = {"update": "message", "edge_updater": "edge_update"}.get(step, step)
        getattr(layer, f"register_{name}_forward_hook")(lambda _, inputs, result: 2 * result)
    elif kind == "aggregator hook":
        layer.aggr_module.register_forward_hook(lambda _, inputs, result: 2 * result)
    elif kind == "aggregator method":
        layer.aggr_module.forward = doubled(layer.aggr_module.forward)
    elif kind == "removed hook":
        layer.register_message_forward_hook(lambda _, inputs, result: 2 * result).remove()


def draw_graph(chooser, size):
    """Some have self loops. None has a duplicate, with which PyG shares a maximum's gradient."""
    # Not from torch's generator, whose state depends on the device that the layers are on.
    cells = chooser.sample(range(size[0] * size[1]), chooser.choice([0, 1, 9, 24]))
    cells = torch.tensor(cells, dtype=torch.long)
    edges = torch.stack([cells // size[1], cells % size[1]])
    forms = ["tensor", "int32", "EdgeIndex", "unsized EdgeIndex", "sorted EdgeIndex", "CSR"]
    form = chooser.choice(forms)
    if form == "sorted EdgeIndex":
        return form, EdgeIndex(edges, sparse_size=size).sort_by("col")[0]
    if "EdgeIndex" in form:
        return form, EdgeIndex(edges, sparse_size=size if form == "EdgeIndex" else None)
    return form, edges


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("batch", range(4))
def test_any_layer_gives_what_pygs_does(name, batch, device):
    compared = fused = 0
    for seed in range(50 * batch, 50 * batch + 50):
        outcome = compare_one(name, seed, "cpu")
        # On a GPU, what PyG refuses would be a device assert.
        if outcome is not None and device != "cpu":
            outcome = compare_one(name, seed, device)
        compared, fused = compared + (outcome is not None), fused + bool(outcome)
    assert compared >= 35
    assert 5 <= fused < compared


def compare_one(name, seed, device):
    """Whether ours was fused, or None if PyG refuses what was drawn."""
    torch.manual_seed(seed)
    chooser = random.Random(seed)
    options = {key: chooser.choice(some) for key, some in (OPTIONS[name] | SHARED_OPTIONS).items()}
    kinds = ["subclass", "attribute", "bound method", "hook", "aggregator hook"]
    kind = chooser.choice([*kinds, "aggregator method", "removed hook", *[None] * 8])
    step = chooser.choice(STEPS + ["edge_update", "edge_updater"] * (name == "GATConv"))
    classes = [getattr(home, name) for home in (pyg, nn)]
    classes = [overriding(base, step) if kind == "subclass" else base for base in classes]
    ours, theirs = (make(3, 2, **options).to(device).double() for make in classes)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    change(ours, kind, step)
    change(theirs, kind, step)

    is_square = name == "GCNConv" or options["flow"] != "source_to_target" or chooser.random() < 0.5
    size = (6, 6) if is_square else chooser.choice([(6, 4), (4, 6)])
    form, edges = draw_graph(chooser, size)
    edges = edges.to(device)
    x, keywords = floats(size[0], 3, device=device), {}
    if not is_square:
        x = x, chooser.choice([None, floats(size[1], 3, device=device)])
        keywords = {"size": size} if form == "CSR" or chooser.random() < 0.5 else {}
    if name == "GCNConv" and chooser.random() < 0.5:
        keywords = {"edge_weight": torch.rand(edges.shape[1], device=device).double() + 0.1}
    print(options, kind, step, form, size, list(keywords), is_square or x[1] is None)
    graph = pyg.to_csr(edges, size) if form == "CSR" else edges.clone()
    graph = graph.int() if form == "int32" else graph
    try:
        # A copy, since this call may fill a cache.
        copy.copy(theirs)(x, edges.clone(), **keywords)
    except (IndexError, RuntimeError, ValueError):
        return None

    is_fused = speeds_up(functools.partial(copy.copy(ours), **keywords), x, graph)
    if kind not in (None, "removed hook"):
        assert not is_fused
    for event in chooser.choices(["call", "masks", "copy", "reset"], k=3):
        plain_edges = edges.as_tensor() if isinstance(edges, EdgeIndex) else edges
        if event == "masks" and is_square and kind is None:
            mask = torch.rand(edges.shape[1], device=device).double()
            for layer in [ours, theirs]:
                set_masks(layer, mask, plain_edges, apply_sigmoid=False)
        elif event == "copy" and kind is None:
            ours = chooser.choice([copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])(ours)
        elif event == "reset":
            ours._cached_edge_index = theirs._cached_edge_index = None
        assert_match(ours, theirs, x, graph, edges.clone(), **keywords)
        clear_masks(ours)
        clear_masks(theirs)
    return is_fused
