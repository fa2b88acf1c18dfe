"""NeighborSampler, and the layers on its blocks against PyG's on the whole graph."""

import copy

import pytest
import torch
from inputs import assert_close, assert_same
from toolchain import need_pyg

need_pyg()

from torch_geometric import nn

from torch_ext import HostFeatures, NeighborSampler, pyg

NODES, WIDTH = 40, 6
# Above every degree, so that the sample is the whole neighbourhood.
ALL = 20


def linear():
    return torch.nn.Linear(WIDTH, WIDTH)


def with_a_hook(layer):
    layer.lin.register_forward_hook(lambda _layer, _inputs, out: out.tanh())
    return layer


# Each with the shape of what it takes for an edge.
LAYERS = {
    "sage": (lambda: nn.SAGEConv(WIDTH, WIDTH), None),
    "sage max": (lambda: nn.SAGEConv(WIDTH, WIDTH, "max", root_weight=False), None),
    "sage project": (lambda: nn.SAGEConv(WIDTH, WIDTH, project=True), None),
    "sage std": (lambda: nn.SAGEConv(WIDTH, WIDTH, "std"), None),
    "graph": (lambda: nn.GraphConv(WIDTH, WIDTH), ()),
    "graph median": (lambda: nn.GraphConv(WIDTH, WIDTH, "median"), ()),
    "gcn": (lambda: nn.GCNConv(WIDTH, WIDTH), None),
    "gcn hooked": (lambda: with_a_hook(nn.GCNConv(WIDTH, WIDTH)), None),
    "gcn without loops": (lambda: nn.GCNConv(WIDTH, WIDTH, add_self_loops=False), None),
    "gcn weighted": (lambda: nn.GCNConv(WIDTH, WIDTH, normalize=False), ()),
    "gin": (lambda: nn.GINConv(linear(), 0.3, train_eps=True), None),
    "gine": (lambda: nn.GINEConv(linear()), (WIDTH,)),
    "gat": (lambda: nn.GATConv(WIDTH, 3, 2), None),
    "gat edges": (lambda: nn.GATConv(WIDTH, 3, 2, edge_dim=2), (2,)),
    "gat max": (lambda: nn.GATConv(WIDTH, 3, 2, edge_dim=2, aggr="max"), (2,)),
    "gatv2": (lambda: nn.GATv2Conv(WIDTH, 3, 2, edge_dim=2), (2,)),
    "gatv2 without loops": (lambda: nn.GATv2Conv(WIDTH, 3, 2, add_self_loops=False), None),
    "transformer": (lambda: nn.TransformerConv(WIDTH, 3, 2, edge_dim=2), (2,)),
}


@pytest.fixture
def edges(device):
    """With duplicates, self loops and isolated nodes."""
    loops = torch.tensor([0, 3, 3, 7]).expand(2, -1)
    return torch.cat([torch.randint(NODES - 4, (2, 130)), loops], 1).to(device)


def on_blocks(layers, x, blocks, per_edge=None):
    if blocks[0].sources is not None:
        x = x[blocks[0].sources]
    for layer, block in zip(layers, blocks, strict=True):
        x = layer(x, block, *([] if per_edge is None else [per_edge[block.edge_ids]])).tanh()
    return x


@pytest.mark.parametrize("relabel_inputs", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_full_sample_gives_the_whole_graphs_result(name, relabel_inputs, edges, device):
    make, edge_shape = LAYERS[name]
    theirs = torch.nn.ModuleList([make(), make()]).to(device, torch.double)
    ours = pyg.accelerate(copy.deepcopy(theirs))
    x = torch.randn(NODES, WIDTH, dtype=torch.double, device=device, requires_grad=True)
    per_edge = [] if edge_shape is None else [x.new_empty(134, *edge_shape).uniform_()]
    inputs = [x, *(one.requires_grad_() for one in per_edge)]
    seeds = torch.tensor([3, 39, 5, 3, 0, 7], device=device)

    expected = x
    for layer in theirs:
        expected = layer(expected, edges, *per_edge).tanh()
    sampler = NeighborSampler(pyg.to_csr(edges, NODES), [ALL, ALL], relabel_inputs=relabel_inputs)
    out, grad = on_blocks(ours, x, sampler(seeds), *per_edge), torch.randn_like(x[:6])
    assert_close(out, expected[seeds])
    assert_close(
        torch.autograd.grad(out, [*inputs, *ours.parameters()], grad),
        torch.autograd.grad(expected[seeds], [*inputs, *theirs.parameters()], grad),
    )
    assert on_blocks(ours, x, sampler(seeds[:0]), *per_edge).shape == (0, WIDTH)


def test_a_repeated_seed_keeps_its_row(device):
    graph = pyg.to_csr(torch.tensor([[0, 1], [2, 3]], device=device), 4)
    [block] = NeighborSampler(graph, [2])(torch.tensor([2, 3, 2], device=device))
    x = torch.tensor([[10.0], [20], [0], [0]], device=device)
    assert pyg.GINConv(torch.nn.Identity()).to(device)(x, block).tolist() == [[10], [20], [10]]


def test_blocks_describe_the_sample(edges, device):
    graph, seeds = pyg.to_csr(edges, NODES), torch.tensor([1, 2, 38], device=device)
    first, last = NeighborSampler(graph, [2, 3], relabel_inputs=True)(seeds)
    assert (first.shape, first.nnz, last.shape, last.nnz) == ((9, 36), 27, (3, 9), 6)
    assert_same((last.targets, last.sources), (seeds, first.targets))
    for block, k in [(first, 3), (last, 2)]:
        source, target = block.edge_index()
        ids, padding = block.edge_ids.tensor_split([len(source)])
        assert_same(torch.stack([block.sources[source], block.targets[target]]), edges[:, ids])
        assert (padding == -1).all()
        drawn = graph.degree()[block.targets].clamp(max=k) * block.target_mask
        assert_same(target.bincount(minlength=len(drawn)), drawn)


def test_gcn_on_a_sample_is_unbiased(edges, device):
    layer = pyg.GCNConv(WIDTH, WIDTH).to(device)
    x, graph = torch.randn(NODES, WIDTH, device=device), pyg.to_csr(edges, NODES)
    [block] = NeighborSampler(graph, [2])(torch.arange(NODES, device=device).repeat(4000))
    mean = layer(x, block).view(4000, NODES, WIDTH).mean(0)
    torch.testing.assert_close(mean, layer(x, edges), atol=0.06, rtol=0)


def test_attention_weights_are_for_the_real_edges(edges, device):
    sampler = NeighborSampler(pyg.to_csr(edges, NODES), [3], relabel_inputs=True)
    [block] = sampler(torch.tensor([3, 39, 5], device=device))
    theirs = nn.GATConv(WIDTH, 3).to(device)
    x, options = torch.randn(12, WIDTH, device=device), {"return_attention_weights": True}
    assert_close(
        pyg.accelerate(copy.deepcopy(theirs))(x, block, **options),
        theirs((x, x[:3]), block.edge_index(), **options),
    )


def test_sage_on_a_block_has_second_derivatives(edges, device):
    layers = torch.nn.ModuleList(pyg.SAGEConv(2, 2) for _ in range(2)).to(device, torch.double)
    blocks = NeighborSampler(pyg.to_csr(edges, NODES), [2, 2])(torch.arange(2, device=device))
    x = torch.randn(NODES, 2, dtype=torch.double, device=device, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: on_blocks(layers, x, blocks), x, fast_mode=True)


def test_misuse_is_named():
    edges = torch.randint(NODES, (2, 99))
    graph, x = pyg.to_csr(edges, NODES), torch.ones(NODES, WIDTH)
    first, last = NeighborSampler(graph, [2, 2])(torch.arange(3))
    for call, error, message in [
        (lambda: pyg.SAGEConv(WIDTH, 1)(x, last), ValueError, "each of the 9 sources of the block"),
        (lambda: pyg.SAGEConv(WIDTH, 1)(x[:9], first), ValueError, "each of the 40 nodes"),
        (lambda: pyg.SAGEConv(6, 1, flow="target_to_source")(x, first), ValueError, "flow must"),
        (lambda: pyg.APPNP(2, 0.1)(x, first), TypeError, "APPNP does not take a Block"),
        (lambda: pyg.GCNConv(6, 1)(x, first, torch.ones(18)), ValueError, "cannot normalise"),
        (lambda: pyg.GINConv(linear())(HostFeatures(x, "cpu"), first), TypeError, "takes rows"),
        (lambda: nn.ChebConv(6, 1, 2)(x, first), TypeError, "is not an edge_index"),
        (lambda: NeighborSampler(edges, [2]), TypeError, "must be a CSR"),
        (lambda: NeighborSampler(graph, [2, -1]), ValueError, "fanouts must be"),
        (lambda: NeighborSampler(graph, [2], weights=-x[0]), ValueError, "each of the 99 edges"),
        (lambda: NeighborSampler(graph, [2], weights=-torch.ones(99)), ValueError, "0 is -1.0"),
        (lambda: NeighborSampler(graph, [2])(torch.tensor([40])), IndexError, "seed or row 40"),
        (lambda: NeighborSampler(graph, [2])(torch.tensor([-1])), IndexError, "seed or row -1"),
    ]:
        with pytest.raises(error, match=message):
            call()


def training(names, edges, device, on_host=False):
    layers = pyg.accelerate(torch.nn.ModuleList(LAYERS[name][0]() for name in names)).to(device)
    graph, x = pyg.to_csr(edges, NODES), torch.randn(NODES, WIDTH)
    graph = graph.cpu().pin_memory() if on_host and device == "cuda" else graph
    x = HostFeatures(x, device) if on_host else x.to(device)
    sampler = NeighborSampler(graph, [2] * len(names), relabel_inputs=on_host)
    return layers, lambda seeds: on_blocks(layers, x, sampler(seeds))


@pytest.mark.slow
@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_a_step_compiles_whole(on_host, backend, edges, device, compile_afresh):
    layers, step = training(["gat", "gcn", "sage", "gin"], edges, device, on_host)
    results, compiled = [], compile_afresh(step, backend=backend)
    for function in [step, compiled]:
        for size in [5, 3]:
            torch.manual_seed(size)
            with torch._inductor.config.patch(fallback_random=True):
                out = function(torch.arange(size, device=device))
            results.append((out, torch.autograd.grad(out.sum(), list(layers.parameters()))))
    torch.testing.assert_close(results[2:], results[:2], atol=1e-4, rtol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("on_host", [False, True])
def test_a_step_replays_with_a_fresh_sample(on_host, syncs_raise):
    edges, seeds = torch.randint(NODES, (2, 400)).cuda(), torch.arange(5).cuda()
    layers, forward = training(["gat", "gcn", "sage", "gin"], edges, "cuda", on_host)

    def step():
        out = forward(seeds)
        return out.detach(), *torch.autograd.grad(out.sum(), list(layers.parameters()))

    step()
    with syncs_raise():
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        static = step()
    outs = []
    for seed in range(3):
        torch.manual_seed(seed)
        graph.replay()
        torch.manual_seed(seed)
        assert_same(static, step())
        outs.append(static[0].clone())
    assert not outs[0].equal(outs[1])
