"""An accelerated SchNet beside PyG's own, on the same graph."""

import copy
import pickle

import pytest
import torch
from inputs import assert_close, ops_called
from toolchain import need_pyg

need_pyg()

from torch_geometric.nn import SchNet

from torch_ext import cluster, pyg


class Neighbours(torch.nn.Module):
    def forward(self, pos, batch):
        edges = cluster.radius_graph(pos, 2.0, batch)
        return edges, (pos[edges[0]] - pos[edges[1]]).norm(dim=1)


def models(device, change=None):
    theirs = SchNet(8, 6, 3, 5, 2.0, Neighbours()).double().to(device)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    if change is not None:
        change(theirs.interactions[1])
    return pyg.accelerate(copy.deepcopy(theirs)), theirs


def molecules(device):
    z, pos = torch.randint(1, 9, (21,)), torch.randn(21, 3, dtype=torch.double)
    return z.to(device), pos.to(device).requires_grad_(), (torch.arange(21) // 10).to(device)


def energies_forces_and_gradients(model, z, pos, batch):
    energies = model(z, pos, batch)
    (forces,) = torch.autograd.grad(energies.sum(), pos, create_graph=True)
    loss = energies.square().sum() + forces.square().sum()
    return energies, forces, torch.autograd.grad(loss, list(model.parameters()))


CHANGES = {
    "none": None,
    "cutoff": lambda block: setattr(block.conv, "cutoff", 3.0),
    "activation": lambda block: block.mlp.__setitem__(1, torch.nn.Tanh()),
    "hook on a map": lambda block: block.mlp[0].register_forward_hook(lambda _, x, y: 2 * y),
    "hook on a block": lambda block: block.register_forward_pre_hook(lambda _, x: (*x[:3], -x[3])),
    "hook on messages": lambda block: block.conv.register_message_forward_hook(lambda _, x, y: -y),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_it_matches_pyg_to_the_second_order(change, device):
    ours, theirs = models(device, change)
    inputs = molecules(device)
    assert_close(*(energies_forces_and_gradients(model, *inputs) for model in (ours, theirs)))
    with torch.no_grad():
        assert_close(ours(*inputs), theirs(*inputs))


def test_it_is_fused_makes_its_filters_together_and_pickles(device):
    ours, theirs = models(device)
    ours, inputs = pickle.loads(pickle.dumps(ours)), molecules(device)
    assert "_combined_sum" in ops_called(lambda: ours(*inputs))
    assert pyg.report(ours).count("CFConv          fused") == 3
    assert list(ours.state_dict()) == list(theirs.state_dict())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ours(*inputs)
    assert [event.name for event in profile.events()].count("aten::cos") == 1


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_an_accelerated_model_can_be_traced(device):
    ours, theirs = models(device)
    inputs = molecules(device)
    assert_close(torch.jit.trace(ours, inputs)(*inputs), theirs(*inputs))


def test_autocast_and_no_edges(device):
    ours, theirs = (model.float() for model in models(device))
    z, pos, batch = molecules(device)
    with torch.autocast(device, torch.bfloat16):
        actual, expected = (model(z, pos.float(), batch) for model in (ours, theirs))
    torch.testing.assert_close(actual, expected, rtol=0.05, atol=0.1)
    assert_close(*(model(z, pos.float() * 1000, batch) for model in (ours, theirs)))
