"""Small inputs whose values can be worked out by hand, and the layers among torch's exporters."""

import copy
import importlib.util
from math import inf

import pytest
import torch
from toolchain import need, need_pyg

need_pyg()

from test_pyg import Network, assert_match, floats, pair, random_edges, speeds_up
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch_geometric import EdgeIndex, nn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

from torch_ext import CSR, pyg

LAYERS = ["GCNConv", "SAGEConv", "GATConv"]


@pytest.fixture
def edge_index_mode(mode, request):
    if request.node.callspec.params["mode"] == "compiled" and torch.__version__ < "2.12":
        pytest.skip("torch 2.11 cannot compile any function of an EdgeIndex")
    return mode


def unit(make, device, **options):
    layer = make(1, 1, bias=False, **options).to(device)
    for name, parameter in layer.named_parameters():
        torch.nn.init.constant_(parameter, 0 if "att" in name else 1)
    return layer


def values(tensor):
    return pytest.approx(tensor.flatten().tolist(), abs=1e-3)


def test_a_csr_from_the_rows_of_an_edge_index(t, edge_index_mode):
    def cells(edges):
        return torch.stack(CSR.from_coo(edges[0], edges[1], (3, 4)).coo())

    edges = EdgeIndex(t([[2, 0], [1, 3]]), sparse_size=(3, 4))
    assert edge_index_mode(cells)(edges).tolist() == [[2, 0], [1, 3]]
    assert make_fx(cells)(edges)(edges).tolist() == [[2, 0], [1, 3]]
    with FakeTensorMode() as fakes:
        assert cells(fakes.from_tensor(edges)).shape == (2, 2)


def test_a_mask_on_a_cached_layer(t, device, mode):
    layer = unit(pyg.GCNConv, device, cached=True)
    x, edges = t([[1.0], [10], [100]]), t([[0, 1], [2, 0]])
    for _ in range(2):
        assert values(mode(layer)(x, edges)) == [7.571, 10, 50.5]
    set_masks(layer, t([0.0, 1]), edges, apply_sigmoid=False)
    assert values(layer(x, edges)) == [7.571, 10, 50]
    clear_masks(layer)
    assert speeds_up(layer, x, edges)


def in_inference_mode(function, *arguments):
    with torch.inference_mode():
        function(*arguments)


FIRST_USES = {
    "inference": lambda layer, *arguments: in_inference_mode(layer, *arguments),
    "compiled inference": lambda layer, *arguments: in_inference_mode(
        torch.compile(layer, backend="aot_eager", fullgraph=True), *arguments
    ),
    "saved in inference": lambda layer, *_: in_inference_mode(copy.deepcopy, layer),
    "export": lambda layer, *arguments: torch.export.export(layer, arguments),
    "hessian": lambda layer, x, edges: torch.func.hessian(lambda x: layer(x, edges).sum())(x),
    "trace": lambda layer, *arguments: torch.jit.trace(layer, arguments),
}


@pytest.mark.parametrize("use", FIRST_USES.values(), ids=FIRST_USES)
@pytest.mark.parametrize("is_a_copy", [False, True])
def test_no_use_spoils_a_cache(use, is_a_copy, device):
    ours, theirs = pair("GCNConv", device, cached=True)
    x, edges = floats(30, 5, device=device), random_edges(device)
    ours(x, edges)
    ours = copy.deepcopy(ours) if is_a_copy else ours
    for _ in range(2):
        use(ours, x.detach(), edges)
    for features in [x, floats(2, 30, 5, device=device)]:
        assert_match(ours, theirs, features, edges, edges)


CHANGES = {
    "message": lambda layer: setattr(layer, "message", lambda x_j: 2 * x_j),
    "propagate": lambda layer: setattr(layer, "propagate", lambda _, x, size: 2 * x[0]),
    "aggregator": lambda layer: setattr(layer.aggr_module, "forward", lambda x, **_: 2 * x),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_compiled_code_notices_a_later_override(change, compile_afresh):
    layer = unit(pyg.SAGEConv, "cpu", root_weight=False)
    compiled = compile_afresh(layer, backend="aot_eager")
    arguments = torch.ones(1, 1), torch.zeros(2, 1, dtype=torch.long)
    assert compiled(*arguments).item() == 1
    change(layer)
    assert compiled(*arguments).item() == 2


def test_a_half_model_stays_so_with_float32_weights(t, device):
    layer = unit(pyg.GCNConv, device).bfloat16()
    assert layer(t([[1], [2]], torch.bfloat16), t([[0], [1]]), t([0.5])).dtype == torch.bfloat16


def test_a_subclass_that_doubles_propagate(t, device, mode):
    class Doubling(pyg.SAGEConv):
        def propagate(self, *args, **kwargs):
            return 2 * super().propagate(*args, **kwargs)

    layer = unit(Doubling, device, root_weight=False)
    assert values(mode(layer)(t([[1.0], [10], [100]]), t([[0, 1], [2, 0]]))) == [20, 0, 2]


@pytest.mark.parametrize(
    ("kind", "name", "doubling"),
    [
        (nn.SAGEConv, "message", lambda self, x_j: 2 * x_j),
        (nn.MessagePassing, "_index_select", lambda self, x, index: 2 * x[index]),
        (nn.MeanAggregation, "forward", lambda self, x, **_: 2 * x),
    ],
)
def test_a_method_that_is_replaced_in_pygs_class(kind, name, doubling, monkeypatch):
    layer = unit(pyg.SAGEConv, "cpu", root_weight=False)
    monkeypatch.setattr(kind, name, doubling)
    assert layer(torch.ones(1, 1), torch.zeros(2, 1, dtype=torch.long)).item() == 2


@pytest.mark.parametrize("name", ["GCNConv", "GATConv"])
@pytest.mark.parametrize("form", [lambda edges, _: edges, pyg.to_csr], ids=["tensor", "CSR"])
def test_an_infinite_feature_on_a_node_with_a_self_loop(name, form, t, device, mode):
    layer = unit(getattr(pyg, name), device)
    if name == "GATConv":
        # Or the scores would be NaN.
        layer._score = lambda features, _: torch.zeros_like(features)
    x = t([[inf], [1.0]])
    result = mode(layer)(x if name == "GCNConv" else (x, None), form(t([[0], [0]]), 2))
    assert result.flatten().tolist() == [inf, 1]


def test_sources_alone_with_an_edge_index_of_another_size(t, device, edge_index_mode):
    edges = EdgeIndex(t([[0, 5], [3, 1]]), sparse_size=(6, 4))
    x = torch.arange(6.0, device=device)[:, None]
    layer = edge_index_mode(unit(pyg.GATConv, device))
    assert values(layer((x, None), edges)) == [0, 3, 2, 1.5, 4, 5]


@pytest.mark.parametrize("options", [{}, {"normalize": False}, {"cached": True}], ids=str)
def test_float64_weights_widen_the_result(options, t, device, mode):
    arguments = t([[1.0], [10]]), t([[0], [1]]), t([1 / 3], torch.double)
    ours, theirs = (unit(home.GCNConv, device, **options) for home in (pyg, nn))
    for _ in range(2):
        torch.testing.assert_close(mode(ours)(*arguments), theirs(*arguments), rtol=1e-12, atol=0)


@pytest.mark.filterwarnings("error:.*(performance drop|batching rule)")
def test_the_jacobian_of_a_layer(t, device, mode):
    layer, edges = unit(pyg.GCNConv, device), t([[0, 1], [1, 0]])
    jacobian = mode(torch.func.jacrev(lambda x: layer(x, edges)))(t([[1.0], [2]]))
    assert values(jacobian) == [0.5] * 4


@pytest.mark.filterwarnings("error:.*(performance drop|batching rule)")
@pytest.mark.parametrize("name", LAYERS)
def test_ensembles_and_per_sample_gradients(name, device):
    ours, theirs = pair(name, device)
    xs = torch.randn(3, 30, 5, dtype=torch.double, device=device)
    graphs = torch.stack([random_edges(device) for _ in xs])
    members = {key: torch.randn(3, *p.shape).to(p) for key, p in ours.named_parameters()}

    def gradient(layer):
        def loss(parameters, x, edges):
            return torch.func.functional_call(layer, parameters, (x, edges)).sin().sum()

        return torch.func.grad(loss)

    csr, first = pyg.to_csr(graphs[0], 30), {key: all[0] for key, all in members.items()}
    ensemble = torch.vmap(gradient(ours), (0, None, None))(members, xs[0], csr)
    per_sample = torch.vmap(gradient(ours), (None, 0, 0))(first, xs, graphs)
    for i in range(3):
        member = {key: all[i] for key, all in members.items()}
        for actual, arguments in [
            (ensemble, (member, xs[0], graphs[0])),
            (per_sample, (first, xs[i], graphs[i])),
        ]:
            actual = {key: all[i] for key, all in actual.items()}
            torch.testing.assert_close(actual, gradient(theirs)(*arguments))


# On a GPU these are device asserts: see test_cuda.py.
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("edge", "end"), [([25, 2], "source 25"), ([2, 20], "target 20")])
def test_an_edge_out_of_range_is_named(name, edge, end, mode):
    layer, edges = unit(getattr(pyg, name), "cpu"), torch.tensor([[0, 1], edge]).T
    with pytest.raises(IndexError, match=f"edge 1 of edge_index has the {end}, .* for 20 nodes"):
        mode(layer)(torch.ones(20, 1), edges)


def test_other_ids_out_of_range_are_named(t):
    with pytest.raises(IndexError, match=r"to_csr: edge_index\[0\]\[1\] is 25, .* 20 source nodes"):
        pyg.to_csr(t([[0, 25], [1, 2]]), 20)
    with pytest.raises(IndexError, match=r"index\[1\] is -7, out of range for a dim_size of 3"):
        pyg.Aggregation()(torch.ones(2, 1), torch.tensor([0, -7]), dim_size=3)


def test_data_counts_the_edges_of_a_csr():
    edges = random_edges("cpu")
    csr, typed = pyg.to_csr(edges, 30), HeteroData()
    typed["a", "to", "b"].edge_index = csr
    assert Data(edge_index=csr).num_edges == Data(adj_t=csr).num_edges == typed.num_edges == 200
    assert Batch.from_data_list([Data(num_nodes=30, edge_index=csr)] * 2).num_edges == 400
    assert (Data(edge_index=edges[:, :7]).num_edges, Data().num_edges) == (7, 0)


def test_what_cannot_take_a_csr_says_what_to_pass():
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(Network(), GNNExplainer(1), "model", config, edge_mask_type="object")
    x, edges = torch.randn(30, 5), random_edges("cpu")
    with pytest.raises((AttributeError, TypeError), match=r"not a tensor.* pass edge_index"):
        explainer(x, pyg.to_csr(edges, 30), index=0)
    assert explainer(x, edges, index=0).edge_mask.shape == (200,)
    for module in [pyg.GCNConv(1, 1), Network(), nn.GraphConv(1, 1, pyg.Aggregation())]:
        with pytest.raises(TypeError, match=r"Use torch.compile, or .* pass them an edge_index"):
            torch.jit.script(module)


def problem(nodes, edges, device="cpu"):
    return torch.randn(nodes, 5, device=device), random_edges(device, (nodes, nodes), edges)


def free_sizes():
    return {0: torch.export.Dim("n")}, {1: torch.export.Dim("e")}


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_free_sizes(strict, device):
    network = Network().to(device)
    program = torch.export.export(
        network, problem(30, 200, device), dynamic_shapes=free_sizes(), strict=strict
    )
    assert "_propagate" in program.graph_module.code
    other = problem(50, 77, device)
    torch.testing.assert_close(program.module()(*other), network(*other))


class OnOneGraph(torch.nn.Module):
    def __init__(self, layer, graph):
        super().__init__()
        self.layer, self.graph = layer, graph

    def forward(self, x):
        return self.layer(x, self.graph)


def run_in_onnx(module, example, inputs, **options):
    need(all(map(importlib.util.find_spec, ["onnxscript", "onnxruntime"])), "ONNX Runtime")
    program = torch.onnx.export(copy.deepcopy(module).eval(), example, verbose=False, **options)
    return program(*inputs)[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", [*LAYERS, "Aggregation"])
def test_onnx_export(name):
    layer = getattr(pyg, name)(5, 4) if name in LAYERS else nn.GraphConv(5, 4, pyg.Aggregation())
    # PyG's own GATConv exports only with fixed sizes.
    other, sizes = (
        (problem(30, 200), None) if name == "GATConv" else (problem(50, 77), free_sizes())
    )
    actual = run_in_onnx(layer, problem(30, 200), other, dynamic_shapes=sizes)
    torch.testing.assert_close(actual, layer(*other))


@pytest.mark.slow
def test_onnx_export_of_a_model_that_holds_a_csr():
    x, edges = problem(30, 200)
    model = OnOneGraph(pyg.SAGEConv(5, 4), pyg.to_csr(edges, 30))
    torch.testing.assert_close(run_in_onnx(model, (x,), (x,)), model(x))


def test_a_cache_put_in_from_outside_is_the_one_that_counts(t, device):
    layer, x, edges = unit(pyg.GCNConv, device, cached=True), t([[1.0], [10]]), t([[0], [1]])
    layer(x, edges)
    layer._cached_edge_index = t([[1], [0]]), t([3.0])
    assert values(layer(x, edges)) == [30, 0]
