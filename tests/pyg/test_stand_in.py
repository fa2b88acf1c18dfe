"""stand_in() lasts for a process, so each of these has its own."""

import pytest
from toolchain import need_pyg, python, succeeded

need_pyg()

pytestmark = pytest.mark.slow

IMPORTS = """
from torch_geometric import nn
from torch_geometric.nn import GCNConv, SAGEConv, TransformerConv, global_add_pool
from torch_geometric.utils import scatter, segment, softmax
"""
SCRIPT = """
import importlib.util, inspect, torch, torch_ext
from torch.profiler import profile, ProfilerActivity
{before}
torch_ext.stand_in()
torch_ext.stand_in()
{after}
import torch_scatter
from torch_scatter.composite import scatter_softmax
from torch_scatter.utils import broadcast
from torch_ext import pyg

assert torch_scatter.scatter_max is torch_ext.scatter.scatter_max
assert torch_scatter.scatter is torch_ext.scatter.scatter
assert importlib.util.find_spec("torch_scatter").name == "torch_scatter"
assert broadcast(torch.arange(3), torch.empty(2, 3, 4), -2)[1, :, 3].tolist() == [0, 1, 2]
assert "dim_size" in inspect.signature(scatter).parameters

torch.set_default_device("{device}")
x, index, ptr = torch.tensor([[1.0], [3], [3]]), torch.tensor([0, 1, 1]), torch.tensor([0, 1, 3])
compiled = torch.compile(global_add_pool, backend="aot_eager", fullgraph=True)
for call, op, expected in [
    (lambda: global_add_pool(x, index), "_scatter", [1, 6]),
    (lambda: scatter(x, index, reduce="amax"), "_scatter", [1, 3]),
    (lambda: scatter(x.long(), index, reduce="mean"), None, [1, 3]),
    (lambda: scatter(x, index, reduce="any"), None, [1, 3]),
    (lambda: softmax(x, index), "_softmax", [1, 0.5, 0.5]),
    (lambda: softmax(x, ptr=ptr), "segment_softmax", [1, 0.5, 0.5]),
    (lambda: segment(x, ptr), "_segment_csr", [1, 6]),
    (lambda: segment(-x, ptr, "amax"), "_segment_csr", [-1, -3]),
    (lambda: segment(-x, ptr, "amin"), "_segment_csr", [-1, -3]),
    (lambda: segment(x, ptr, "prod"), None, [1, 9]),
    (lambda: segment(x.long(), ptr), "_segment_csr", [1, 6]),
    (lambda: segment(-x.to(torch.int8), ptr, "max"), "_segment_csr", [-1, -3]),
    (lambda: torch.jit.trace(global_add_pool, (x, index))(x, index), None, [1, 6]),
    (lambda: compiled(x, index), "_scatter_sum", [1, 6]),
]:
    with profile(activities=[ProfilerActivity.CPU]) as run:
        assert call().flatten().tolist() == expected
    assert op is None or f"torch_ext::{{op}}" in [event.name for event in run.events()], op

layer, edges = SAGEConv(1, 2), torch.stack([index, index.flip(0)])
scripted = torch.jit.script(layer)
torch.testing.assert_close(scripted(x, edges), layer(x, edges))
assert "torch_ext::" not in str(scripted.inlined_graph)

def train():
    torch.manual_seed(0)
    layers = pyg.accelerate(torch.nn.ModuleList([GCNConv(8, 8), TransformerConv(8, 8)]))
    x, edges, batch = torch.randn(500, 8), torch.randint(500, (2, 20_000)), torch.randint(4, (500,))
    for layer in layers:
        x = layer(x, edges).tanh()
    global_add_pool(x, batch).square().sum().backward()
    return torch.cat([parameter.grad.flatten() for parameter in layers.parameters()])

print(train().equal(train()))
"""
POINTS = """
import torch_cluster
from torch_cluster.knn import knn_graph
from torch_geometric import transforms, utils
from torch_geometric.data import Data

assert torch_cluster.fps is torch_ext.cluster.fps and knn_graph is torch_ext.cluster.knn_graph
assert importlib.util.find_spec("torch_cluster").name == "torch_cluster"
pos, batch = torch.rand(40, 3), torch.arange(40) // 25
edges = knn_graph(pos, 4, batch, loop=True)

def runs(op, call):
    with profile(activities=[ProfilerActivity.CPU]) as run:
        result = call()
    assert f"torch_ext::{{op}}" in [event.name for event in run.events()], op
    return result

energies = runs("_radius", lambda: nn.SchNet(8, 8, 2)(batch + 1, pos, batch))
assert energies.shape == (2, 1)

dynamic = nn.DynamicEdgeConv(torch.nn.Linear(6, 2), 4)
fixed = nn.EdgeConv(dynamic.nn)(pos, edges)
torch.testing.assert_close(runs("_knn", lambda: dynamic(pos, batch)), fixed)
assert nn.GravNetConv(3, 5, 2, 2, 4)(pos, batch).shape == (40, 5)
assert nn.XConv(3, 5, 3, 4, 2)(pos, pos, batch).shape == (40, 5)

picks = runs("_fps", lambda: nn.fps(x=pos, batch=batch, ratio=0.2))
pairs = runs("_radius", lambda: nn.radius(pos, pos[picks], 0.5, batch, batch[picks]))
assert nn.PointNetConv()(None, (pos, pos[picks]), pairs.flip(0)).shape == (8, 3)
assert nn.nearest(pos[picks], pos, batch[picks], batch).equal(picks)
assert nn.knn(pos, pos, 4, batch, batch).flip(0).equal(edges)
assert nn.knn_graph(pos, 4, batch, True).equal(edges)
assert transforms.RadiusGraph(9.0, max_num_neighbors=50)(Data(pos=pos)).num_edges == 40 * 39
assert nn.voxel_grid(pos, 2.0, batch).equal(batch)
assert nn.graclus(edges).bincount().max() == 2
assert not utils.dropout_path(edges, 0.5)[1].all()

if "{device}" == "cpu":
    try:
        dynamic(pos, batch.flip(0))
        raise SystemExit("an unsorted batch was taken")
    except (ValueError, IndexError):
        pass
torch.set_default_device("cpu")
cycle = torch.stack([torch.arange(9), torch.arange(1, 10) % 9])
node2vec = nn.Node2Vec(cycle, 4, 3, 3, p=0.5)
walks, negatives = next(iter(node2vec.loader(batch_size=2)))
assert walks.tolist() == [[0, 1, 2], [1, 2, 3]]
node2vec.loss(walks, negatives).backward()
assert transforms.RootedRWSubgraph(2)(Data(edge_index=cycle, num_nodes=9)).n_id.numel() == 27
"""


@pytest.mark.parametrize("when", ["before", "after"])
def test_with_pyg_imported(when, device):
    script = (SCRIPT + POINTS).format(**{"before": "", "after": "", when: IMPORTS}, device=device)
    assert succeeded(python("-c", script)) == "True\n"
