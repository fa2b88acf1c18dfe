"""GATConv, GATv2Conv and TransformerConv, with every option, beside PyG's own."""

import copy
import random
from functools import partial

import pytest
import torch
from inputs import assert_same, largest_allocation, ops_called
from toolchain import need_pyg
from torch.autograd import functional
from torch.utils.checkpoint import checkpoint

need_pyg()

from torch_geometric import EdgeIndex, nn

from torch_ext import pyg

FLAG = [False, True]
SHARED = {"heads": [1, 3], "concat": FLAG, "bias": FLAG, "edge_dim": [None, 1, 2]}
SHARED |= {"aggr": ["add", "add", "mean"], "dropout": [0, 1e-30]}
GATS = {"negative_slope": [0.2, 0.7], "add_self_loops": FLAG, "residual": FLAG}
GATS |= {"fill_value": ["mean", "add", "max", "mul", 0.5, torch.tensor([2.0]), None]}
OPTIONS = {
    "GATConv": SHARED | GATS,
    "GATv2Conv": SHARED | GATS | {"share_weights": FLAG},
    "TransformerConv": SHARED | {"beta": FLAG, "root_weight": FLAG},
}
every_layer = pytest.mark.parametrize("name", OPTIONS)


def pair(name, device, channels=4, **options):
    ours, theirs = (getattr(home, name)(channels, 2, **options) for home in (pyg, nn))
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(device).double(), theirs.double()


def is_fused(layer):
    return pyg.report(layer).splitlines()[1].endswith("fused")


def leaf(*shape):
    return torch.randn(shape, dtype=torch.double, requires_grad=True)


def outcome(layer, x, graph, edge_attr, **keywords):
    """The results and all their gradients, on the CPU."""
    device = next(layer.parameters()).device
    leaves = [one for one in (*(x if isinstance(x, tuple) else [x]), edge_attr) if one is not None]
    arguments = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda t: t.to(device), (x, edge_attr)
    )
    out = layer(arguments[0], graph.to(device), arguments[1], **keywords)
    out, (edges, weights) = out if isinstance(out, tuple) else (out, (graph, out[:0]))
    loss = out.sin().sum() + weights.square().sum()
    options = {"allow_unused": True, "materialize_grads": True}
    results = [out, weights, *torch.autograd.grad(loss, [*leaves, *layer.parameters()], **options)]
    if edges is not graph:
        results.append(
            edges.to_dense() if edges.layout != torch.strided else torch.stack(list(edges))
        )
    return [one.cpu() for one in results]


@every_layer
@pytest.mark.parametrize("batch", range(3))
def test_drawn_options_and_graphs(name, batch, device):
    compared = 0
    for seed in range(40 * batch, 40 * batch + 40):
        torch.manual_seed(seed)
        chooser = random.Random(seed)
        options = {key: chooser.choice(some) for key, some in OPTIONS[name].items()}
        size = chooser.choice([(7, 7), (7, 7), (7, 5), (5, 7)])
        is_pair = size != (7, 7) or chooser.random() < 0.2
        if not is_pair and chooser.random() < 0.3:
            options["flow"] = "target_to_source"
        ours, theirs = pair(name, device, chooser.choice([4, (4, 4)]), **options)
        cells = torch.tensor(chooser.choices(range(size[0] * size[1]), k=chooser.choice([1, 30])))
        edges = torch.stack([cells // size[1], cells % size[1]])
        graph = chooser.choice(
            [edges, edges.int(), pyg.to_csr(edges, size), EdgeIndex(edges, sparse_size=size)]
        )
        x = (leaf(size[0], 4), leaf(size[1], 4)) if is_pair else leaf(7, 4)
        keywords = {"return_attention_weights": chooser.choice([None, False, True])}
        if name == "GATConv" and is_pair and chooser.random() < 0.3:
            x, keywords["size"] = (x[0], None), size
        edge_attr = None
        if options["edge_dim"] and (name == "TransformerConv" or chooser.random() < 0.8):
            width = chooser.choice([(), (1,)]) if options["edge_dim"] == 1 else (2,)
            edge_attr = leaf(len(cells), *width)
        print(seed, options, size, type(graph), keywords)
        try:
            expected = outcome(theirs, x, edges.clone(), edge_attr, **keywords)
        # Such as features for the loops, where a target is not a source.
        except (IndexError, RuntimeError):
            continue
        actual = outcome(ours, x, graph, edge_attr, **keywords)
        # Both skip the edges where they are the very graph that was given.
        torch.testing.assert_close(*zip(*zip(actual, expected, strict=False), strict=True))
        assert is_fused(ours)
        compared += 1
    assert compared >= 30


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@every_layer
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
@pytest.mark.parametrize("shape", [(7, 7), (5, 7), (7, 5)], ids=str)
@pytest.mark.parametrize("weights", [None, True])
def test_sparse_tensors(name, layout, shape, weights, device):
    graph = (torch.rand(shape) * (torch.rand(shape) < 0.4)).double().to_sparse(layout=layout)
    # With more targets than sources, PyG fails on the mean.
    options = {} if name == "TransformerConv" else {"fill_value": 1.0}
    ours, theirs = pair(name, device, heads=2, **options)
    x = leaf(shape[1], 4), leaf(shape[0], 4)
    results = [
        outcome(one, x, graph.clone(), None, return_attention_weights=weights)
        for one in (ours, theirs)
    ]
    torch.testing.assert_close(*zip(*zip(*results, strict=False), strict=True))
    assert is_fused(ours)


def test_loops_only_for_ids_that_both_sides_have(mode, device):
    layer = pyg.GATv2Conv(1, 1, bias=False).to(device)
    for name, parameter in layer.named_parameters():
        torch.nn.init.constant_(parameter, name != "att")
    x = torch.tensor([[10.0], [20]], device=device), torch.zeros(4, 1, device=device)
    edges = torch.tensor([[0, 1], [1, 3]], device=device)
    assert mode(layer)(x, edges).flatten().tolist() == [10, 15, 0, 20]


@every_layer
def test_which_weights_come_back_under_dropout(name, device):
    layer = pair(name, device, dropout=1.0)[0]
    x, edges = leaf(5, 4).to(device), torch.tensor([[1, 2], [0, 0]], device=device)
    out, (_, weights) = layer(x, edges, return_attention_weights=True)
    assert float(weights.detach().sum()) == pytest.approx(int(name == "TransformerConv"))
    own = layer.lin_skip(x) if name == "TransformerConv" else layer.bias.expand_as(out)
    torch.testing.assert_close(out, own)
    assert not layer.eval()(x, edges).allclose(own)


@every_layer
def test_a_seed_drops_the_same_edges_on_every_path(name, device):
    layer = pair(name, device, heads=2, dropout=0.5)[0]
    # Without loops, which returning the weights drops from the list.
    x, edges = leaf(7, 4).to(device), torch.randint(7, (2, 30), device=device)
    edges = edges[:, edges[0] != edges[1]]
    calls = [
        lambda: layer(x, edges),
        lambda: layer(x, pyg.to_csr(edges, 7)),
        lambda: layer(x, edges, return_attention_weights=True)[0],
        lambda: checkpoint(layer, x, edges, use_reentrant=False),
    ]
    results = []
    for call in calls:
        torch.manual_seed(1)
        out = call()
        results.append([out, *torch.autograd.grad(out.sin().sum(), [x, *layer.parameters()])])
    for result in results[1:]:
        torch.testing.assert_close(result, results[0])


@every_layer
@pytest.mark.parametrize(
    "form", [torch.clone, lambda edges: pyg.to_csr(edges, 7)], ids=["edges", "CSR"]
)
def test_second_order_and_forward_mode(name, form, device):
    ours, theirs = pair(name, device, heads=2)
    x, edges = leaf(7, 4), torch.randint(7, (2, 30))
    results = []
    for layer, given, graph in [(ours, x.to(device), form(edges.to(device))), (theirs, x, edges)]:
        (force,) = torch.autograd.grad(layer(given, graph).sin().sum(), given, create_graph=True)
        _, tangent = torch.func.jvp(lambda x, f=layer, g=graph: f(x, g), (given,), (given.cos(),))
        gradients = torch.autograd.grad(force.square().sum(), [x, *layer.parameters()])
        results.append([tangent, *gradients])
    torch.testing.assert_close(*results, check_device=False)


@every_layer
def test_accelerate_fuses_and_compiles_with_edge_features(name, mode, device):
    theirs = pair(name, "cpu", heads=2, edge_dim=3)[1]
    ours = pyg.accelerate(copy.deepcopy(theirs)).to(device)
    x, edges, edge_attr = leaf(7, 4), torch.randint(7, (2, 30)), leaf(30, 3)
    compiled = mode(ours)
    torch.testing.assert_close(*(outcome(one, x, edges, edge_attr) for one in (compiled, theirs)))
    assert "_attention_backward" in ops_called(lambda: outcome(compiled, x, edges, edge_attr))


@every_layer
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_autocast(name, edge_dim, device):
    layer = getattr(pyg, name)(4, 8, heads=2, edge_dim=edge_dim).to(device)
    x, edges = torch.randn(7, 4, device=device), torch.randint(7, (2, 30), device=device)
    edge_attr = edge_dim and torch.randn(30, 3, device=device)
    results = []
    for is_on in [True, False]:
        with torch.autocast(device, torch.bfloat16, is_on):
            out = layer(x, edges, edge_attr).float()
        gradients = torch.autograd.grad(out.sum(), list(layer.parameters()))
        results.append(torch.cat([one.flatten() for one in (out, *gradients)]))
    assert torch.dist(*results) < 0.03 * results[1].norm()


@every_layer
def test_lazy_sizes_and_a_graph_without_nodes(name, device):
    layer = getattr(pyg, name)(-1, 2, heads=2, edge_dim=-1).to(device)
    edges = torch.randint(7, (2, 30), device=device)
    x, edge_attr = torch.randn(7, 4, device=device), torch.randn(30, 3, device=device)
    torch.testing.assert_close(layer(x, edges, edge_attr), layer(x, edges, edge_attr))
    assert_same(layer(x[:0], edges[:, :0], edge_attr[:0]), x[:0])
    with pytest.raises(ValueError, match="edge_attr must have a row for each of the 30 edges"):
        layer(x, edges, edge_attr[1:])


@pytest.mark.parametrize("name", ["GATv2Conv", "TransformerConv"])
@pytest.mark.parametrize("frozen", ["nothing", "x", "weight", "bias", "lin_l.weight", "lin_key"])
def test_the_linear_maps_with_frozen_parts(name, frozen, device):
    x, edges, results = leaf(7, 4).requires_grad_(frozen != "x"), torch.randint(7, (2, 30)), []
    for layer, where in zip(pair(name, device, heads=2), [device, "cpu"], strict=True):
        for key, parameter in layer.named_parameters():
            parameter.requires_grad_(frozen == "x" or frozen not in key)
        wanted = [one for one in (x, *layer.parameters()) if one.requires_grad]
        results.append(torch.autograd.grad(layer(x.to(where), edges.to(where)).sin().sum(), wanted))
    torch.testing.assert_close(*results, check_device=False)


@pytest.mark.parametrize("name", ["GATv2Conv", "TransformerConv"])
def test_the_linear_maps_of_many_nodes_and_with_a_hook(name, device):
    ours, theirs = pair(name, device, heads=32)
    x, edges = leaf(70_000, 4), torch.randint(70_000, (2, 1000))
    torch.testing.assert_close(*(outcome(one, x, edges, None) for one in (ours, theirs)))
    for layer in (ours, theirs):
        linear = layer.lin_r if name == "GATv2Conv" else layer.lin_query
        linear.register_forward_hook(lambda _, inputs, out: 2 * out)
    torch.testing.assert_close(*(outcome(one, x[:50], edges % 50, None) for one in (ours, theirs)))


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_the_features_of_an_old_loop_count_for_nothing(name, device):
    x, edges = leaf(2, 4), torch.tensor([[0, 1, 1], [1, 0, 1]])
    edge_attr = torch.tensor([0.5, 0.5, torch.inf], dtype=torch.double, requires_grad=True)
    layers = pair(name, device, edge_dim=1)
    torch.testing.assert_close(*(outcome(one, x, edges, edge_attr) for one in layers))


def test_no_edges_with_features_of_no_width(device):
    x, edges = leaf(2, 4), torch.zeros(2, 0, dtype=torch.long)
    layers = pair("GATConv", device, edge_dim=3, add_self_loops=False)
    torch.testing.assert_close(*(outcome(one, x, edges, leaf(0)) for one in layers))


@every_layer
def test_the_gradient_by_the_returned_weights(name, device):
    x, edges, edge_attr, results = leaf(7, 4), torch.randint(7, (2, 30)), leaf(30, 3), []
    for layer, where in zip(pair(name, device, heads=2, edge_dim=3), [device, "cpu"], strict=True):
        arguments = (one.to(where) for one in (x, edges, edge_attr))
        out, (_, weights) = layer(*arguments, return_attention_weights=True)
        results.append(torch.autograd.grad(out.sin().sum(), weights))
    torch.testing.assert_close(*results, check_device=False)


@every_layer
def test_a_vectorised_jacobian(name, device):
    x, edges = leaf(7, 4), torch.randint(7, (2, 30))
    results = [
        functional.jacobian(partial(layer, edge_index=edges.to(where)), x.to(where), vectorize=True)
        for layer, where in zip(pair(name, device, heads=2), [device, "cpu"], strict=True)
    ]
    torch.testing.assert_close(*results, check_device=False)


def test_gat_makes_no_row_of_features_for_an_edge(device):
    layer = pyg.GATConv(4, 64, heads=2, edge_dim=2).to(device)
    x, edges = torch.randn(50, 4, device=device), torch.randint(50, (2, 200_000), device=device)
    edge_attr = torch.randn(200_000, 2, device=device)
    largest = largest_allocation(lambda: layer(x, edges, edge_attr).sum().backward())
    assert largest < 200_000 * 128 * 4 / 4


@pytest.mark.gpu
@every_layer
def test_edge_features_and_dropout_wait_for_nothing(name, syncs_raise):
    layer = getattr(pyg, name)(4, 2, edge_dim=3, dropout=0.5).cuda()
    x, edges, edge_attr = (
        t.cuda() for t in (torch.randn(7, 4), torch.randint(7, (2, 30)), torch.randn(30, 3))
    )
    with syncs_raise():
        layer(x, edges, edge_attr).sum().backward()
    assert layer.lin_edge.weight.grad.any()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["GCN", "SAGE", "GAT", "GATv2", "Transformer"])
def test_gradients_that_sum_over_many_nodes(kind):
    theirs = getattr(nn, f"{kind}Conv")(8, 64).to("cuda", torch.double)
    x, grad = (torch.randn(40_000, width, dtype=torch.double, device="cuda") for width in (8, 64))
    edges = torch.randint(40_000, (2, 100_000), device="cuda")
    torch.testing.assert_close(
        *(
            torch.autograd.grad(layer(x, edges), list(layer.parameters()), grad)
            for layer in [pyg.accelerate(copy.deepcopy(theirs)), theirs]
        )
    )
