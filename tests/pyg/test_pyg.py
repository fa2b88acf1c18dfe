"""Each layer beside PyG's own, with the same weights."""

import copy

import pytest
import torch
from inputs import assert_same, ops_called, random_coo
from toolchain import need_pyg
from torch._dynamo.testing import CompileCounterWithBackend

need_pyg()

from torch_geometric import EdgeIndex, nn
from torch_geometric.explain.algorithm.utils import set_masks

from torch_ext import CSR, pyg

NODES, EDGES = 30, 200
FORMS = {
    "tensor": lambda edges, size: edges,
    "EdgeIndex": lambda edges, size: EdgeIndex(edges.contiguous(), sparse_size=size),
    "CSR": pyg.to_csr,
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def random_edges(device, size=(NODES, NODES), count=EDGES):
    """With duplicates, self loops, and nodes that no edge reaches."""
    return torch.stack(random_coo(count, (size[0] - 3, size[1] - 3), device))


def floats(*shape, device):
    return torch.randn(*shape, dtype=torch.double, device=device, requires_grad=True)


def pair(name, device, channels=5, **options):
    theirs, ours = (
        getattr(home, name)(channels, 4, **options).to(device).double() for home in (nn, pyg)
    )
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_match(ours, theirs, x, graph, edges, *more, **options):
    inputs = [t for t in [*(x if isinstance(x, tuple) else [x]), *more] if t is not None]
    results = []
    for layer, adjacency in [(ours, graph), (theirs, edges)]:
        out = layer(x, adjacency, *more, **options)
        gradients = torch.autograd.grad(
            out.sin().sum(),
            [*inputs, *layer.parameters()],
            allow_unused=True,
            materialize_grads=True,
        )
        results.append((out, *gradients))
    torch.testing.assert_close(*results)


def speeds_up(layer, *arguments):
    return bool(
        {"csr_spmm", "_propagate", "_gat", "_attend", "_spmm"}
        & set(ops_called(lambda: layer(*arguments)))
    )


def case(name, is_fast=True, **options):
    return pytest.param(name, options, is_fast, id=f"{name}-{options}")


@every_form
@pytest.mark.parametrize(
    ("name", "options", "is_fast"),
    [
        case("GCNConv"),
        case("GCNConv", improved=True, bias=False),
        case("GCNConv", add_self_loops=False),
        case("GCNConv", normalize=False),
        case("GCNConv", flow="target_to_source"),
        case("GCNConv", False, aggr="mean"),
        case("SAGEConv"),
        case("SAGEConv", aggr="sum", normalize=True, root_weight=False),
        case("SAGEConv", aggr="max"),
        case("SAGEConv", aggr="min", flow="target_to_source"),
        case("SAGEConv", project=True),
        case("SAGEConv", False, aggr=["mean", "std"]),
        case("GATConv"),
        case("GATConv", heads=3, negative_slope=0.5, residual=True),
        case("GATConv", heads=2, concat=False, add_self_loops=False, bias=False),
        case("GATConv", heads=2, flow="target_to_source"),
        case("GATConv", aggr="mean"),
        case("GATConv", False, aggr="max"),
    ],
)
def test_outputs_and_gradients(name, options, is_fast, form, device):
    ours, theirs = pair(name, device, **options)
    x = floats(NODES, 5, device=device)
    with_loops = random_edges(device)
    for edges in [with_loops, with_loops[:, with_loops[0] != with_loops[1]], with_loops[:, :0]]:
        assert_match(ours, theirs, x, form(edges, (NODES, NODES)), edges)
    assert speeds_up(ours, x, form(with_loops, (NODES, NODES))) == is_fast


@every_form
@pytest.mark.parametrize(
    "options", [{}, {"improved": True}, {"add_self_loops": False}, {"normalize": False}], ids=str
)
@pytest.mark.parametrize("loops", [False, True])
def test_edge_weights(options, loops, form, device):
    edges = random_edges(device).unique(dim=1)
    edges = edges[:, torch.randperm(edges.shape[1])]
    edges = edges if loops else edges[:, edges[0] != edges[1]]
    weight = (floats(edges.shape[1], device=device).abs() + 0.1).detach().requires_grad_()
    x = floats(NODES, 5, device=device)
    assert_match(*pair("GCNConv", device, **options), x, form(edges, (NODES, NODES)), edges, weight)


def test_of_repeated_self_loops_the_last_weight_counts():
    ours, theirs = pair("GCNConv", "cpu")
    arguments = (
        floats(2, 5, device="cpu"),
        torch.tensor([[0, 1, 0], [0, 0, 0]]),
        torch.tensor([5.0, 1, 9]).double(),
    )
    torch.testing.assert_close(ours(*arguments), theirs(*arguments))


@every_form
@pytest.mark.parametrize("name", ["SAGEConv", "GATConv"])
@pytest.mark.parametrize("size", [(NODES, 12), (12, NODES)])
@pytest.mark.parametrize("has_targets", [False, True])
def test_bipartite_graphs(name, size, has_targets, form, device):
    x = (
        floats(size[0], 5, device=device),
        floats(size[1], 6, device=device) if has_targets else None,
    )
    edges = random_edges(device, size)
    assert_match(*pair(name, device, (5, 6)), x, form(edges, size), edges, size=size)


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_real_graphs(name, real_graph, device):
    size = tuple(real_graph["shape"].tolist())
    edges = (
        torch.stack([torch.from_numpy(real_graph[end]) for end in ["row", "col"]]).long().to(device)
    )
    x = floats(max(size), 5, device=device)
    assert_match(*pair(name, device), x, pyg.to_csr(edges, max(size)), edges)


@every_form
def test_what_falls_back_to_pyg(form, device):
    edges, x = random_edges(device), floats(NODES, 5, device=device)
    graph = form(edges, (NODES, NODES))
    ours, theirs = pair("GATConv", device, edge_dim=3)
    assert_match(ours, theirs, x, graph, edges, floats(EDGES, 3, device=device))
    torch.testing.assert_close(
        *(
            layer(x, g, return_attention_weights=True)[1][1]
            for layer, g in [(ours, graph), (theirs, edges)]
        )
    )
    assert_match(*pair("GCNConv", device), floats(2, NODES, 5, device=device), graph, edges)


def test_hooks_and_overrides_are_called():
    class Silent(pyg.SAGEConv):
        def message(self, x_j):
            return x_j * 0

    x, graph = torch.randn(NODES, 5), pyg.to_csr(random_edges("cpu"), NODES)
    assert not Silent(5, 4, root_weight=False, bias=False)(x, graph).any()
    hooked = pyg.GCNConv(5, 4)
    hooked.register_message_forward_hook(lambda layer, inputs, message: message * 0)
    assert not hooked(x, graph).any()


@pytest.mark.parametrize("name", ["GCNConv", "SAGEConv", "GATConv"])
def test_explanation_masks_and_tracing(name):
    layers, edges, x = pair(name, "cpu"), random_edges("cpu"), floats(NODES, 5, device="cpu")
    larger = floats(40, 5, device="cpu"), random_edges("cpu", (40, 40))
    torch.testing.assert_close(torch.jit.trace(layers[0], (x, edges))(*larger), layers[1](*larger))
    mask = torch.rand(EDGES)
    for layer in layers:
        set_masks(layer, mask, edges)
    assert_match(*layers, x, edges, edges)


def test_sparse_features_and_integer_messages():
    ours, theirs = pair("GCNConv", "cpu")
    x, edges = torch.randn(NODES, 5).double().relu(), random_edges("cpu")
    torch.testing.assert_close(ours(x.to_sparse(), edges), theirs(x, edges))
    assert pyg.Aggregation()(torch.tensor([[3], [4]]), torch.tensor([1, 1])).tolist() == [[0], [7]]


def test_a_cached_layer_keeps_its_first_graph_until_reset(device):
    ours, theirs = pair("GCNConv", device, cached=True)
    x = floats(NODES, 5, device=device)
    for edges in [random_edges(device), random_edges(device)]:
        assert_match(ours, theirs, x, edges, edges)
    assert_same(copy.deepcopy(ours)(x, edges), ours(x, edges))
    assert_match(ours, theirs, floats(2, NODES, 5, device=device), edges, edges)
    ours._cached_edge_index = theirs._cached_edge_index = None
    assert_match(ours, theirs, x, edges, edges)


@pytest.mark.parametrize("is_reset", [False, True])
def test_a_graph_that_the_fallback_cached_is_kept(is_reset, device):
    ours, theirs = pair("GCNConv", device, cached=True)
    x, batched = floats(NODES, 5, device=device), floats(2, NODES, 5, device=device)
    if is_reset:
        ours(x, random_edges(device))
        ours._cached_edge_index = None
    for features in [batched, x]:
        edges = random_edges(device)
        assert_match(ours, theirs, features, edges, edges)


def test_attention_dropout(device):
    layer = pyg.GATConv(5, 4, dropout=1.0).to(device)
    x, edges = torch.randn(NODES, 5, device=device), random_edges(device)
    assert not layer(x, edges).any()
    assert layer.eval()(x, edges).all()


@pytest.mark.parametrize("reduce", ["add", "mean", "max", "min"])
def test_the_aggregation_in_another_layer(reduce, device):
    theirs = nn.GraphConv(5, 4, reduce).to(device).double()
    ours = nn.GraphConv(5, 4, pyg.Aggregation(reduce)).to(device).double()
    ours.load_state_dict(theirs.state_dict())
    edges = random_edges(device).unique(dim=1)
    by_target = (
        EdgeIndex(edges.contiguous(), sparse_size=(NODES, NODES)).sort_by("col")[0].fill_cache_()
    )
    for graph in [edges, by_target]:
        assert_match(ours, theirs, floats(NODES, 5, device=device), graph, edges)
    assert_match(ours, theirs, floats(2, NODES, 5, device=device), edges, edges)


def test_bad_input_is_refused():
    x, edges = torch.randn(NODES, 5), random_edges("cpu")
    with pytest.raises(ValueError, match="the CSR has 40 sources and 40 targets"):
        pyg.GCNConv(5, 4)(x, pyg.to_csr(edges, 40))
    with pytest.raises(ValueError, match=r"shape \[2, edges\], got \[200, 2\]"):
        pyg.SAGEConv(5, 4)(x, edges.T)
    with pytest.raises(ValueError, match=r"edge_weight must have shape \[200\], got \[201\]"):
        pyg.GCNConv(5, 4)(x, edges, torch.ones(201))
    with pytest.raises(
        IndexError, match=r"edge_index has the source \d+, out of range for 30 nodes"
    ):
        pyg.GATConv(5, 4)(x, edges + 9)
    with pytest.raises(ValueError, match=r"size is \(30, 3\), but the features are for \(30, 30\)"):
        pyg.SAGEConv(5, 4)(x, edges, (NODES, 3))
    with pytest.raises(ValueError, match="got 'median'"):
        pyg.Aggregation("median")


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()

        self.layers = torch.nn.ModuleList(
            [pyg.GCNConv(5, 6), pyg.SAGEConv(6, 7), pyg.GATConv(7, 4, 2)]
        )
        self.other = nn.GraphConv(8, 3, pyg.Aggregation("max"))

    def forward(self, x, graph):
        for layer in self.layers:
            x = layer(x, graph).tanh()
        return self.other(x, graph) if not isinstance(graph, (CSR, EdgeIndex)) else x


@pytest.mark.slow
@every_form
def test_one_compiled_graph_serves_many_graphs(form, device, compile_afresh):
    network = Network().to(device).double()
    counter = CompileCounterWithBackend("inductor" if form is pyg.to_csr else "aot_eager")
    compiled = compile_afresh(network, backend=counter, dynamic=True)
    counts = []
    for nodes in [20, 33]:
        graph = form(random_edges(device, (nodes, nodes), 31 * nodes), (nodes, nodes))
        assert_match(compiled, network, floats(nodes, 5, device=device), graph, graph)
        counts.append(counter.frame_count)
    x = floats(nodes, 5, device=device)
    assert {"_propagate", "_attention"} <= set(ops_called(lambda: compiled(x, graph)))
    # An EdgeIndex makes its size a constant.
    assert counts[0] == counts[1] or isinstance(graph, EdgeIndex)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_and_half_models(dtype, device):
    network, x = Network().to(device), torch.randn(NODES, 5, device=device)
    graph = pyg.to_csr(random_edges(device), NODES)
    exact = network(x, graph)
    with torch.autocast(device, dtype):
        mixed = network(x, graph)
    for result in [mixed, copy.deepcopy(network).to(dtype)(x.to(dtype), graph)]:
        result.sum().backward()
        torch.testing.assert_close(result.float(), exact, rtol=0, atol=0.03)
