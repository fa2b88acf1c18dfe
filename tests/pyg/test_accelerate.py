import copy
import pickle

import pytest
import torch
from inputs import assert_same, ops_called
from toolchain import need_pyg
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

need_pyg()

import zoo
from test_layer_cases import free_sizes, problem, run_in_onnx
from torch_geometric import EdgeIndex, nn
from torch_geometric.explain import Explainer, GNNExplainer

from torch_ext import pyg


def results(module, arguments, x):
    torch.manual_seed(1)
    outs = [out for out in tree_leaves(module(*arguments)) if out.layout == torch.strided]
    total = sum(out.sin().sum() for out in outs)
    if not total.requires_grad:
        return outs
    leaves = [x, *(one for one in module.parameters() if one.requires_grad)]
    return [*outs, *torch.autograd.grad(total, leaves, allow_unused=True, materialize_grads=True)]


def test_the_zoo_has_every_conv_layer():
    assert set(nn.conv.__all__) - zoo.NOT_TRIED <= set(zoo.ZOO)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", zoo.ZOO)
def test_whatever_pyg_ships_gives_what_it_did(name, device):
    if (name, device) == ("MeshCNNConv", "cuda"):
        pytest.skip("PyG makes its messages on the CPU")
    kind, of_constructor, of_call = zoo.ZOO[name]
    # cuDNN's recurrent layers have no backward pass in eval mode.
    theirs = kind(*of_constructor()).to(device).train(name.startswith(("LSTM", "GRU")))
    ours, graph = copy.deepcopy(theirs), zoo.inputs(device)
    parameters = list(ours.parameters())
    assert pyg.accelerate(ours) is ours
    assert list(map(id, ours.parameters())) == list(map(id, parameters))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    actual, expected = (results(one, of_call(graph), graph.x) for one in (ours, theirs))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
    of_a_copy = results(pickle.loads(pickle.dumps(ours)), of_call(graph), graph.x)
    torch.testing.assert_close(of_a_copy, expected, rtol=1e-3, atol=1e-4)
    assert pyg.report(ours).startswith("layer")


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList(
            [
                nn.GCNConv(5, 6),
                nn.GCNConv(6, 6),
                nn.ResGatedGraphConv(6, 6),
                nn.SAGEConv(6, 6, "std"),
            ]
        )

    def forward(self, x, edge_index):
        for conv in self.convs:
            x = conv(x, edge_index).tanh()
        return x


@pytest.fixture
def models():
    theirs = Mixed()
    return pyg.accelerate(copy.deepcopy(theirs)), theirs


def rows(model):
    return [" ".join(row.split()[1:]) for row in pyg.report(model).splitlines()[1:]]


def test_the_report_follows_the_last_call(models):
    ours, theirs = models
    assert rows(ours)[0] == "GCNConv not called it has had no call outside compiled code"
    ours(*problem(30, 200))
    assert rows(ours) == [
        "GCNConv fused",
        "GCNConv fused",
        "ResGatedGraphConv our gather and scatter torch_ext has no fused form of this class",
        "SAGEConv our gather and scatter the aggregation is not one that this layer fuses",
    ]
    ours.convs[0].register_message_forward_hook(lambda *_: None)
    ours(*problem(30, 200))
    assert rows(ours)[0] == "GCNConv our gather and scatter a step of message passing has a hook"
    assert rows(theirs)[0] == "GCNConv PyG it was left as it was"


def groupings(model, x, edges):
    calls = ops_called(lambda: model(x, edges).sum().backward())
    return calls.count("_group_edges"), calls.count("_group_index")


@pytest.mark.parametrize(
    "copied", [pyg.accelerate, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_each_call_groups_a_graph_once(copied, models):
    model, (x, edges) = copied(models[0]), problem(30, 200)
    # For the layers that are not fused, each end of the edges is an index.
    assert groupings(model, x, edges) == groupings(model, x, edges) == (1, 2)
    edges.data.copy_(problem(30, 200)[1])
    torch.testing.assert_close(model(x, edges), models[1](x, edges))
    assert ops_called(lambda: models[1](x, edges)) == []


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_a_call_that_is_cut_short_leaves_nothing_to_the_next(error, models):
    def interrupt(*_):
        raise error

    x, edges = problem(30, 200)
    with models[0].convs[1].register_forward_hook(interrupt), pytest.raises(error):
        models[0](x, edges)
    edges.data.copy_(problem(30, 200)[1])
    torch.testing.assert_close(*(model(x, edges) for model in models))
    assert not torch.ops.torch_ext._reuse_graphs(False)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_model_that_changes_its_graph_in_place(context, models):
    def rewire(_conv, inputs, _output):
        inputs[1][1].add_(1).remainder_(30)

    x, edges = problem(30, 200)
    for model in models:
        model.convs[0].register_forward_hook(rewire)
    with context():
        torch.testing.assert_close(*(model(x, edges.clone()) for model in models))


def test_scripting_is_refused_by_name():
    with pytest.raises(TypeError, match="cannot run an accelerated model"):
        torch.jit.script(pyg.accelerate(nn.EdgeConv(torch.nn.Linear(4, 4))))


def test_one_weight_for_all_the_edges():
    theirs, arguments = nn.GraphConv(5, 4), (*problem(30, 200), torch.tensor([0.5]))
    torch.testing.assert_close(
        pyg.accelerate(copy.deepcopy(theirs))(*arguments), theirs(*arguments)
    )


def test_checkpointed_layers(models):
    x, edges = problem(30, 200)
    expected = results(models[0], (x.requires_grad_(), edges), x)
    for conv in models[0].convs:
        conv.forward = lambda *args, run=conv.forward: checkpoint(run, *args, use_reentrant=False)
    assert_same(results(models[0], (x, edges), x), expected)


def test_pygs_classes_are_left_alone(mode):
    x, edges = problem(30, 200)
    ours = pyg.accelerate(nn.GraphConv(5, 4))
    result, theirs = mode(ours)(x, edges), nn.GraphConv(5, 4)
    theirs.load_state_dict(ours.state_dict())
    by_target = EdgeIndex(edges, sparse_size=(30, 30)).sort_by("col")[0]
    torch.testing.assert_close(theirs(x, by_target), result)
    assert ops_called(lambda: theirs(x, edges)) == []


def test_a_layer_that_asserts_on_its_aggr(mode, device):
    # Not the mean: torch 2.11 compiles PyG's one_hot to the wrong dtype.
    theirs, graph = nn.FastRGCNConv(4, 4, 3, aggr="add").to(device), zoo.inputs(device)
    ours = mode(pyg.accelerate(copy.deepcopy(theirs)))
    torch.testing.assert_close(*(layer(*zoo.with_kind(graph)) for layer in (ours, theirs)))


def test_an_explainer_finds_the_same_masks(models):
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    x, edges = problem(30, 200)
    masks = []
    for model in models:
        torch.manual_seed(0)
        explainer = Explainer(model, GNNExplainer(3), "phenomenon", config, edge_mask_type="object")
        masks.append(explainer(x, edges, target=torch.ones(30, 6), index=0).edge_mask)
    torch.testing.assert_close(*masks, rtol=0, atol=1e-3)
    models[0](x, edges)
    assert rows(models[0])[0] == "GCNConv fused"


@pytest.mark.slow
def test_compile_and_export(models, device, compile_afresh):
    ours, theirs = (model.to(device) for model in models)
    x, edges = problem(50, 77, device)
    forms = [compile_afresh(ours, dynamic=True, backend="aot_eager")] + [
        torch.export.export(
            ours, problem(30, 200, device), dynamic_shapes=free_sizes(), strict=strict
        ).module()
        for strict in [False, True]
    ]
    for form in forms:
        torch.testing.assert_close(form(x, edges), theirs(x, edges), rtol=0, atol=1e-3)
        assert {"_propagate", "_gather_rows"} <= set(ops_called(lambda form=form: form(x, edges)))
    assert not torch.ops.torch_ext._reuse_graphs(False)


@pytest.mark.slow
def test_onnx_export(models):
    other = problem(50, 77)
    actual = run_in_onnx(models[0], problem(30, 200), other, dynamic_shapes=free_sizes())
    torch.testing.assert_close(actual, models[1](*other), rtol=0, atol=1e-3)


@pytest.mark.gpu
def test_a_step_replays_in_a_cuda_graph(models):
    ours, theirs = (model.cuda() for model in models)
    x, edges = problem(30, 200, "cuda")
    ours(x, edges)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = torch.autograd.grad(ours(x, edges).sum(), list(ours.parameters()))
    edges.copy_(problem(30, 200)[1])
    graph.replay()
    expected = torch.autograd.grad(theirs(x, edges).sum(), list(theirs.parameters()))
    torch.testing.assert_close(replayed, expected, rtol=1e-3, atol=1e-3)
