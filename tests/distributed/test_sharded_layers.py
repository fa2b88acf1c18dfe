"""Our layers on a ShardedCSR, under DistributedDataParallel, beside PyG's on the whole graph."""

import copy

import pytest
import torch
from inputs import assert_close, assert_same
from ranks import KINDS, place_in, split_graph, summed
from toolchain import need_pyg
from torch.nn.parallel import DistributedDataParallel

need_pyg()

from torch_geometric import nn

from torch_ext import pyg

pytestmark = pytest.mark.slow


def layers():
    """Each with the shape of what it takes for an edge, or None."""
    return [
        (nn.GCNConv(6, 3), None),
        (nn.GCNConv(6, 9, add_self_loops=False, bias=False), None),
        (nn.GCNConv(6, 9, improved=True), ()),
        (nn.GCNConv(6, 3, normalize=False), ()),
        (nn.SAGEConv(6, 3), None),
        (nn.SAGEConv(6, 9, "sum", normalize=True, root_weight=False), None),
        (nn.SAGEConv(6, 3, "max"), None),
        (nn.GraphConv(6, 3), ()),
        (nn.GINConv(torch.nn.Linear(6, 3), train_eps=True), None),
        (nn.GINEConv(torch.nn.Linear(6, 3), edge_dim=2), (2,)),
        (nn.GATConv(6, 3, 2), None),
        (nn.GATConv(6, 3, 2, concat=False, edge_dim=2, residual=True, aggr="mean"), (2,)),
        (nn.GATConv(6, 3, edge_dim=1, add_self_loops=False), ()),
        (nn.GATv2Conv(6, 3, 2, share_weights=True, add_self_loops=False), None),
        (nn.GATv2Conv(6, 3, 2, edge_dim=2, fill_value="max"), (2,)),
        (nn.TransformerConv(6, 3, 2, beta=True), None),
        (nn.TransformerConv(6, 1, 2, edge_dim=2), (2,)),
    ]


def result_and_gradients(layer, graph, tensors):
    x, *per_edge = tensors = [tensor.clone().requires_grad_() for tensor in tensors]
    layer.zero_grad()
    out = layer(x, graph, *per_edge)
    out.sin().sum().backward()
    return out, [x.grad for x in tensors], [p.grad.clone() for p in layer.parameters()]


def match_pyg(group, device, kind):
    row, col, is_mine, graph = split_graph(kind, group, device)
    for theirs, edge_shape in layers():
        ours = pyg.accelerate(copy.deepcopy(theirs.double().to(device)))
        if isinstance(theirs, nn.GCNConv):
            # PyG gives a gradient to repeated self loops that do not count.
            theirs = copy.deepcopy(ours)
        shared = DistributedDataParallel(ours, process_group=group)
        tensors = [torch.randn(41, 6)]
        tensors += [] if edge_shape is None else [torch.rand(len(row), *edge_shape)]
        tensors = [tensor.double().to(device) for tensor in tensors]
        own = [graph.nodes, is_mine]
        shares = [tensor[ids] for tensor, ids in zip(tensors, own, strict=False)]
        # It lays its buckets out again after the first step.
        first, second, third = (result_and_gradients(shared, graph, shares) for _ in range(3))
        assert_same(second, third)
        out, of_inputs, of_weights = result_and_gradients(theirs, torch.stack([col, row]), tensors)
        assert_close(first[0], out[graph.nodes])
        assert_close(first[1], [x[ids] for x, ids in zip(of_inputs, own, strict=False)])
        assert_close(first[2], [x / place_in(group)[1] for x in of_weights])


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_match_and_repeat(kind, on_ranks):
    on_ranks(match_pyg, kind)


def return_their_weights(group, device):
    row, col, _, graph = split_graph("ranges", group, device)
    x = torch.randn(41, 6, device=device)

    def as_matrix(edges, weights):
        return weights.new_zeros(41, 41, 2).index_put(tuple(edges), weights, accumulate=True)

    for kind in [nn.GATConv, nn.GATv2Conv, nn.TransformerConv]:
        layer = kind(6, 3, 2).to(device)
        _, expected = layer(x, torch.stack([col, row]), return_attention_weights=True)
        _, found = pyg.accelerate(layer)(x[graph.nodes], graph, return_attention_weights=True)
        assert_close(summed(as_matrix(*found), group), as_matrix(*expected))
        with torch.autocast(device, torch.bfloat16):
            rounded = layer(x[graph.nodes], graph)
        torch.testing.assert_close(
            rounded.float(), layer(x[graph.nodes], graph), atol=0.1, rtol=0.1
        )


def test_attention_weights_and_autocast(on_ranks):
    on_ranks(return_their_weights)


def compile_and_cast(group):
    graph = split_graph("ranges", group, "cpu")[3]
    x = torch.randn(len(graph.nodes), 6, requires_grad=True)
    stack = [pyg.SAGEConv(6, 5), pyg.GCNConv(5, 4), pyg.GATConv(4, 3), pyg.TransformerConv(3, 2)]

    def model(x):
        for layer in stack:
            x = graph.spmm(layer(x, graph).tanh(), reduce="mean")
        return x.sum()

    compiled = torch.compile(model, backend="aot_eager")
    assert_close(*(torch.autograd.grad(run(x), x) for run in (compiled, model)))
    with torch.autocast("cpu", torch.bfloat16):
        assert stack[0](x, graph).dtype == torch.bfloat16


def test_a_model_compiles_around_them(on_three_ranks):
    on_three_ranks(compile_and_cast)


def fail_together(group):
    is_odd_one = place_in(group)[0] == 2
    graph = split_graph("ranges", group, "cpu")[3]
    x = torch.ones(len(graph.nodes), 6)
    for layer, edge_shape in layers():
        per_edge = [] if edge_shape is None else [torch.ones(graph.nnz, *edge_shape)]
        with pytest.raises(ValueError, match=r"the ranks disagree.*\[\*, 6\].*rank 2.*\[\*, 5\]"):
            pyg.accelerate(layer)(x[:, is_odd_one:], graph, *per_edge)
    other = split_graph("ranges", group, "cpu")[3]
    for change in [
        lambda layer: layer.lin_l.register_forward_hook(lambda *_: None),
        lambda layer: layer.register_message_forward_hook(lambda *_: None),
        lambda layer: layer.lin_l.requires_grad_(False),
        lambda layer: setattr(layer, "lin_l", nn.Linear(6, 4)),
        lambda layer: setattr(layer, "normalize", True),
    ]:
        layer = pyg.SAGEConv(6, 3)
        if is_odd_one:
            change(layer)
        with pytest.raises(ValueError, match="the ranks disagree"):
            layer(x, graph)
    with pytest.raises(ValueError, match="the ranks disagree"):
        other.spmm(torch.ones(len(other.nodes))) if is_odd_one else graph.spmm(x[:, 0])
    for layer, message in [
        (pyg.SAGEConv(6, 3, "median"), "cannot take a ShardedCSR, since the aggregation is not"),
        (pyg.APPNP(2, 0.1), "this APPNP cannot take a ShardedCSR"),
        (nn.SAGEConv(6, 3), "only supports|ShardedCSR"),
        (pyg.SAGEConv(6, 3, flow="target_to_source"), "flow must be 'source_to_target'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            layer(x, graph)


def test_another_width_layer_or_graph_on_one_rank_raises_on_all(on_three_ranks):
    on_three_ranks(fail_together)
