"""stand_in() lasts for a process, so each of these has its own."""

import pytest
from toolchain import need_pyg, python, succeeded

need_pyg()

pytestmark = pytest.mark.slow

IMPORTS = """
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


@pytest.mark.parametrize("when", ["before", "after"])
def test_with_pyg_imported(when, device):
    script = SCRIPT.format(**{"before": "", "after": "", when: IMPORTS}, device=device)
    assert succeeded(python("-c", script)) == "True\n"
