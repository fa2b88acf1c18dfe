"""Every layer in every form of graph, beside PyG's own."""

import copy
import random
from functools import partial

import pytest
import torch
from inputs import assert_same, largest_allocation, ops_called
from toolchain import need_pyg
from torch.utils.checkpoint import checkpoint

need_pyg()

from torch_geometric import EdgeIndex, nn

import torch_ext
from torch_ext import pyg

FLAG = [False, True]
NORMALISING = {"cached": FLAG, "add_self_loops": FLAG}
REDUCTIONS = {"aggr": ["add", "mean", "max"]}
# For each layer, its first arguments and the options to draw.
LAYERS = {
    "GCNConv": (lambda: (4, 4), NORMALISING | {"improved": FLAG}),
    "SAGEConv": (lambda: (4, 4), REDUCTIONS),
    "GATConv": (lambda: (4, 2), {"heads": [1, 2], "concat": FLAG, "bias": FLAG}),
    "GraphConv": (lambda: (4, 4), REDUCTIONS),
    "GINConv": (lambda: (torch.nn.Linear(4, 4), 0.3), REDUCTIONS | {"train_eps": FLAG}),
    "GINEConv": (lambda: (torch.nn.Linear(4, 4), 0.3), REDUCTIONS | {"edge_dim": [None, 4]}),
    "LGConv": (tuple, {"normalize": FLAG}),
    "SGConv": (lambda: (4, 4, 2), NORMALISING),
    "APPNP": (lambda: (3, 0.2), NORMALISING | {"normalize": FLAG}),
    "GCN2Conv": (lambda: (4, 0.1, 0.5, 2), NORMALISING | {"shared_weights": FLAG}),
    "RGCNConv": (lambda: (4, 4, 3), REDUCTIONS | {"root_weight": FLAG}),
}
BIPARTITE = ["SAGEConv", "GATConv", "GraphConv", "GINConv", "GINEConv", "RGCNConv"]
WEIGHTED = ["GCNConv", "GraphConv", "LGConv", "SGConv", "APPNP", "GCN2Conv"]
every_layer = pytest.mark.parametrize("name", LAYERS)


def pair(name, device, **options):
    ours, theirs = (getattr(home, name)(*LAYERS[name][0](), **options) for home in (pyg, nn))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(device).double(), theirs.to(device).double()


# PyG generates a class's propagate from its first instance. If that one has an aggregation module,
# as in other tests, no later one takes a sparse tensor.
for first in LAYERS:
    pair(first, "cpu")


def call(layer, x, graph, by_edge=None):
    first = (x, x.cos()) if isinstance(layer, nn.GCN2Conv) else (x,)
    return layer(*first, graph, *([] if by_edge is None else [by_edge]))


def with_gradients(layer, x, graph, by_edge, leaves):
    out = call(layer, x, graph, by_edge)
    if not out.requires_grad:
        return [out]
    options = {"allow_unused": True, "materialize_grads": True, "retain_graph": True}
    return [out, *torch.autograd.grad(out.sin().sum(), [*leaves, *layer.parameters()], **options)]


def of_edges(name, count, device, weighted=False):
    if name == "RGCNConv":
        return torch.randint(3, (count,)).to(device)
    if name == "GINEConv" or weighted:
        values = torch.randn(count, 4) if name == "GINEConv" else torch.rand(count) + 0.1
        return values.double().to(device).requires_grad_()
    return None


def is_fused(layer):
    return pyg.report(layer).splitlines()[1].endswith("fused")


@every_layer
def test_drawn_options_and_graphs(name, device):
    for seed in range(40):
        torch.manual_seed(seed)
        chooser = random.Random(seed)
        options = {key: chooser.choice(some) for key, some in LAYERS[name][1].items()}
        if name == "RGCNConv":
            options |= chooser.choice([{}, {"num_bases": 2}, {"num_blocks": 2}])
        size = chooser.choice([(7, 7), (7, 5), (5, 7)]) if name in BIPARTITE else (7, 7)
        if size == (7, 7) and chooser.random() < 0.3:
            options["flow"] = "target_to_source"
        ours, theirs = pair(name, device, **options)
        cells = chooser.sample(range(size[0] * size[1]), chooser.choice([0, 1, 20, 30]))
        cells = torch.tensor(cells, dtype=torch.long, device=device)
        edges = torch.stack([cells // size[1], cells % size[1]])
        by_row = EdgeIndex(edges, sparse_size=size).sort_by(chooser.choice(["row", "col"]))[0]
        edges = chooser.choice([edges, by_row.as_tensor()])
        forms = [edges, edges.int(), pyg.to_csr(edges, size), EdgeIndex(edges, sparse_size=size)]
        graph = chooser.choice(forms + [by_row] * edges.equal(by_row))

        leaves = [torch.randn(n, 4).double().to(device).requires_grad_() for n in size]
        x = leaves[0] if size == (7, 7) else tuple(leaves)
        by_edge = of_edges(name, len(cells), device, name in WEIGHTED and chooser.random() < 0.5)
        leaves += [by_edge] if by_edge is not None and by_edge.requires_grad else []
        print(seed, options, size, type(graph))
        # The second time from any cache.
        for _ in range(2):
            torch.testing.assert_close(
                with_gradients(ours, x, graph, by_edge, leaves),
                with_gradients(theirs, x, edges, by_edge, leaves),
            )
        assert is_fused(ours)


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
@pytest.mark.parametrize("name", [name for name in LAYERS if name != "RGCNConv"])
def test_sparse_tensors(name, layout, device):
    ours, theirs = pair(name, device)
    dense = (torch.rand(7, 7) * (torch.rand(7, 7) < 0.4)).double()
    graph = dense.to_sparse(layout=layout)
    x = torch.randn(7, 4, dtype=torch.double, requires_grad=True)
    by_edge = of_edges(name, int(dense.count_nonzero()), "cpu")
    expected = with_gradients(theirs.cpu(), x, graph, by_edge, [x])
    by_edge = None if by_edge is None else by_edge.to(device)
    actual = with_gradients(ours, x.to(device), graph.to(device), by_edge, [x])
    torch.testing.assert_close(actual, expected, check_device=False)
    assert is_fused(ours)


@pytest.mark.parametrize("aggr", ["mean", "max"])
@pytest.mark.parametrize("ids", [None, [3, 3, 0, 1]], ids=str)
def test_relations_without_features(aggr, ids, device):
    ours, theirs = pair("RGCNConv", device, aggr=aggr, num_bases=2)
    edges, types = torch.randint(4, (2, 20), device=device), of_edges("RGCNConv", 20, device)
    x = None if ids is None else torch.tensor(ids, device=device)
    torch.testing.assert_close(
        *(with_gradients(one, x, edges, types, []) for one in (ours, theirs))
    )
    assert is_fused(ours)


def test_appnp_drops_edges(device):
    layer, x = pyg.APPNP(2, 0.25, dropout=1.0), torch.randn(5, 3, device=device)
    assert_same(layer(x, torch.randint(5, (2, 20), device=device)), x / 4)


def test_attention_dropout_that_drops_nothing(device):
    ours, theirs = pair("GATConv", device, heads=2, dropout=1e-30)
    x = torch.randn(7, 4, dtype=torch.double, device=device, requires_grad=True)
    edges = torch.randint(7, (2, 30), device=device)
    for graph in [edges, pyg.to_csr(edges, 7)]:
        torch.testing.assert_close(
            with_gradients(ours, x, graph, None, [x]), with_gradients(theirs, x, edges, None, [x])
        )


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv", "GINEConv"])
def test_a_large_graph_with_long_rows(name, device):
    ours, theirs = pair(name, device)
    edges = (torch.rand(2, 150_000, device=device) ** 5 * 2000).long()
    x = torch.randn(2000, 4, dtype=torch.double, device=device, requires_grad=True)
    by_edge = of_edges(name, edges.shape[1], device)
    leaves = [x] if by_edge is None else [x, by_edge]
    results = [with_gradients(layer, x, edges, by_edge, leaves) for layer in (ours, ours, theirs)]
    assert_same(results[0], results[1])
    torch.testing.assert_close(results[0], results[2], rtol=1e-6, atol=1e-6)


@every_layer
def test_a_result_may_be_changed_in_place(name, device):
    layer, edges = pair(name, device)[0], torch.randint(7, (2, 30), device=device)
    x = torch.randn(7, 4, dtype=torch.double, device=device, requires_grad=True)
    by_edge = of_edges(name, 30, device)
    outs = call(layer, x, edges, by_edge).relu_(), call(layer, x, edges, by_edge).relu()
    assert_same(*(torch.autograd.grad(out.sum(), x) for out in outs))


@pytest.mark.gpu
@every_layer
def test_no_layer_waits_for_the_gpu(name, syncs_raise):
    layer, edges = pair(name, "cuda")[0], torch.randint(7, (2, 30)).cuda()
    x, by_edge = torch.randn(7, 4).double().cuda().requires_grad_(), of_edges(name, 30, "cuda")
    with syncs_raise():
        results = with_gradients(layer, x, edges, by_edge, [x])
    assert results[1].any()


@pytest.mark.slow
@every_layer
def test_compiled_and_exported(name, device, compile_afresh):
    class Model(torch.nn.Module):
        def forward(self, x, edges, by_edge):
            return call(self.layer, x, edges, by_edge)

    def inputs(nodes):
        x = torch.randn(nodes, 4, dtype=torch.double, device=device, requires_grad=True)
        edges = torch.randint(nodes, (2, 3 * nodes), device=device)
        return x, edges, of_edges(name, 3 * nodes, device)

    model = Model()
    model.layer = pair(name, device)[0]
    nodes, edges = torch.export.Dim("n"), torch.export.Dim("e")
    sizes = {0: nodes}, {1: edges}, None if inputs(9)[2] is None else {0: edges}
    exported = torch.export.export(model, inputs(9), dynamic_shapes=sizes).module()
    arguments = inputs(11)
    results = [
        (out := form(*arguments), *torch.autograd.grad(out.sin().sum(), arguments[0]))
        for form in (model, exported, compile_afresh(model, backend="aot_eager", dynamic=True))
    ]
    torch.testing.assert_close(results[1:], [results[0]] * 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SAGEConv", {}),
        ("GraphConv", {"bias": False}),
        ("GINConv", {"train_eps": True, "aggr": "mean"}),
        ("GINEConv", {"train_eps": True}),
    ],
)
def test_every_derivative_of_a_layer_with_a_term_for_its_own_row(name, options, device):
    layer, edges = pair(name, device, **options)[0], torch.randint(4, (2, 9), device=device)
    by_edge = [of_edges(name, 9, device)] if name == "GINEConv" else []
    names, parameters = zip(*layer.named_parameters(), strict=True)

    def function(x, *own):
        state = dict(zip(names, own, strict=True))
        return torch.func.functional_call(layer, state, (x, edges, *by_edge))

    inputs = torch.randn(4, 4, dtype=torch.double, device=device, requires_grad=True), *parameters
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)
    out = function(*inputs)
    grads = torch.randn(3, *out.shape, dtype=out.dtype, device=device)
    backward = partial(torch.autograd.grad, out, inputs, retain_graph=True)
    one_by_one = [torch.stack(each) for each in zip(*map(backward, grads), strict=True)]
    torch.testing.assert_close(torch.vmap(backward)(grads), one_by_one)


@pytest.mark.parametrize("frozen", ["lin_l.weight", "lin_l.bias", "lin_r.weight"])
def test_sage_with_a_frozen_parameter_and_a_backward_pass_under_autocast(frozen, device):
    layers = [layer.float() for layer in pair("SAGEConv", device)]
    x = torch.randn(7, 4, device=device, requires_grad=True)
    edges, grads = torch.randint(7, (2, 30), device=device), []
    for layer in layers:
        layer.get_parameter(frozen).requires_grad_(False)
        leaves = [x, *(one for one in layer.parameters() if one.requires_grad)]
        loss = layer(x, edges).sin().sum()
        with torch.autocast(device, enabled=layer is layers[0]):
            grads.append(torch.autograd.grad(loss, leaves))
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["SAGEConv", "GraphConv"])
def test_checkpointing_a_layer_whose_second_call_differs_from_its_first(name, device):
    x = torch.randn(7, 6, device=device, requires_grad=True)
    edges = torch.randint(7, (2, 20), device=device)
    # A lazy layer has a hook until it has been called.
    ours, theirs = getattr(pyg, name)(-1, 6).to(device), getattr(nn, name)(6, 6).to(device)
    out = checkpoint(ours, x, edges, use_reentrant=False)
    theirs.load_state_dict(ours.state_dict())
    torch.testing.assert_close(
        torch.autograd.grad(out.sin().sum(), [x, *ours.parameters()]),
        with_gradients(theirs, x, edges, None, [x])[1:],
        rtol=1e-4,
        atol=1e-4,
    )


@every_layer
def test_checkpointing_a_layer_whose_graph_was_reused(name, device):
    layer, edges = pair(name, device)[0], torch.randint(7, (2, 30), device=device)
    x = torch.randn(7, 4, dtype=torch.double, device=device, requires_grad=True)
    arguments = layer, x, edges, of_edges(name, 30, device)
    with torch_ext.reuse_graphs():
        outs = call(*arguments), checkpoint(call, *arguments, use_reentrant=False)
    torch.testing.assert_close(*(torch.autograd.grad(out.sin().sum(), x) for out in outs))


@pytest.mark.parametrize(
    ("name", "changed"),
    [("GINConv", "eps"), ("GINEConv", "eps"), ("SAGEConv", "x"), ("SAGEConv", "lin_r.weight")],
)
def test_what_pyg_lets_one_change_before_the_backward_pass(name, changed, device):
    edges, by_edge = torch.randint(7, (2, 30), device=device), of_edges(name, 30, device)
    leaf = torch.randn(7, 4, dtype=torch.double, device=device)
    leaf.requires_grad_(changed != "lin_r.weight")
    grads = []
    for layer in pair(name, device):
        layer.requires_grad_(not leaf.requires_grad)
        x = leaf.clone()
        out = call(layer, x, edges, by_edge)
        (layer.state_dict() | {"x": x})[changed].detach().add_(1)
        wanted = [leaf] if leaf.requires_grad else list(layer.parameters())
        grads.append(torch.autograd.grad(out.sin().sum(), wanted))
    torch.testing.assert_close(*grads)


def test_a_layer_is_two_calls():
    x, edges = torch.randn(7, 4).double(), torch.randint(7, (2, 30))
    for name, ops in [
        ("GCNConv", {"_propagate"}),
        ("GINConv", {"_propagate"}),
        ("SAGEConv", {"_propagate_with_maps", "_propagate"}),
        ("GATConv", {"_gat"}),
    ]:
        layer = pair(name, "cpu")[0].requires_grad_(False)
        calls = ops_called(lambda layer=layer: layer(x, edges))
        assert set(calls) == {"_edge_groups", "_group_edges", *ops}


def test_gine_makes_no_tensor_for_the_edges_but_the_gradient(device):
    layer = pyg.GINEConv(torch.nn.Linear(64, 64)).to(device)
    x = torch.randn(100, 64, device=device, requires_grad=True)
    edges, by_edge = (
        torch.randint(100, (2, 200_000), device=device),
        torch.randn(200_000, 64, device=device),
    )
    assert (
        largest_allocation(lambda: layer(x, edges, by_edge).sum().backward()) < by_edge.nbytes / 4
    )


def test_heterogeneous_graphs(device):
    class Model(torch.nn.Module):
        def __init__(self, home):
            super().__init__()
            self.first, self.second = home.SAGEConv((-1, -1), 4), home.GraphConv(4, 4)
            self.third = home.GINConv(torch.nn.Linear(4, 4))

        def forward(self, x, edge_index):
            return self.third(self.second(self.first(x, edge_index), edge_index), edge_index)

    x = {"a": torch.randn(5, 4, device=device), "b": torch.randn(8, 4, device=device)}
    edges = {
        (source, "to", target): torch.randint(5, (2, 12), device=device)
        for source, target in ["ab", "ba", "aa"]
    }
    for make in [
        lambda home: nn.to_hetero(Model(home), (list(x), list(edges))),
        lambda home: nn.HeteroConv({kind: home.GraphConv(4, 3) for kind in edges}),
    ]:
        ours, theirs = (make(home).to(device) for home in (pyg, nn))
        expected = theirs(x, edges)
        ours.load_state_dict(theirs.state_dict())
        for model in [ours, pyg.accelerate(copy.deepcopy(theirs))]:
            torch.testing.assert_close(model(x, edges), expected)
            assert all(row.endswith("fused") for row in pyg.report(model).splitlines()[1:])


@pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
@pytest.mark.parametrize("shape", [(9,), (9, 6), (2, 9, 6)], ids=str)
def test_global_pools(name, shape, device):
    x, batch = torch.randn(shape, device=device), torch.randint(3, (9,), device=device)
    for arguments in [(batch,), (batch, 5), (None,)]:
        torch.testing.assert_close(*(getattr(home, name)(x, *arguments) for home in (pyg, nn)))
