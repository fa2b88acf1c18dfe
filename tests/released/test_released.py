"""What each release offered and stored still works. A folder beside this file records one."""

import json
import pickle
from pathlib import Path

import pytest
import torch
from toolchain import need_pyg

need_pyg()

import record
import surface
from torch_geometric import nn
from torch_geometric.explain.algorithm.utils import set_masks

import torch_ext
from torch_ext import pyg


@pytest.fixture(
    params=sorted(path.parent for path in Path(__file__).parent.glob("*/schemas.txt")),
    ids=lambda folder: folder.name,
)
def release(request):
    return request.param


def test_every_schema_is_unchanged(release):
    assert set((release / "schemas.txt").read_text().splitlines()) - set(surface.schemas()) == set()


def test_every_python_name_takes_the_same_calls(release):
    today = surface.python_names()
    for name, parameters in json.loads((release / "python.json").read_text()).items():
        if parameters is None:
            assert today[name] is None, name
            continue
        added = today[name][len(parameters) :]
        assert today[name] == parameters + added, name
        assert all(len(parameter) == 3 for parameter in added), f"{name} needs a new argument"


def test_every_header_declares_what_it_did_in_the_same_order(release):
    today = surface.header_declarations()
    for header, declarations in json.loads((release / "headers.json").read_text()).items():
        remaining = iter(today[header])
        for declaration in declarations:
            assert declaration in remaining, header


@pytest.mark.parametrize("kind", ["plain", "hashed"])
def test_a_saved_csr_opens(kind, release, device):
    csr = torch.load(release / "csr.pt", map_location=device)[kind]
    assert (csr.shape, [ids.tolist() for ids in csr.coo()]) == ((4, 5), [record.ROW, record.COL])
    assert csr.find(*csr.coo()).tolist() == [0, 1, 2, 1, 4, 0]
    assert ("hash_index=True" in repr(csr)) == (kind == "hashed")


def test_pickled_functions_open(release):
    for function in pickle.loads((release / "functions.pickle").read_bytes()):
        home = pyg if function.__name__ == "to_csr" else torch_ext
        assert function is getattr(home, function.__name__)


@pytest.mark.parametrize("name", ["gcn", "cached", "sage", "gat"])
def test_a_pickled_layer_opens(name, release):
    layers, results = torch.load(release / "layers.pt", weights_only=False)
    x, edge_index, _ = record.program_inputs()
    # A cached layer goes by the graph that it was saved with.
    edge_index = edge_index[:, :1] if name == "cached" else edge_index
    for layer in [layers[name], pickle.loads(pickle.dumps(layers[name]))]:
        torch.testing.assert_close(layer(x, edge_index), results[name])


def test_an_exported_program_opens(release):
    program = torch.export.load(release / "program.pt2").module()
    expected = torch.load(release / "program.pt")
    torch.testing.assert_close(list(program(*record.program_inputs())), expected)


def test_a_mask_on_a_layer_that_was_pickled_with_its_cache(release):
    ours = torch.load(release / "layers.pt", weights_only=False)[0]["cached"]
    theirs = nn.GCNConv(3, 2)
    theirs.load_state_dict(ours.state_dict())
    x, edge_index, _ = record.program_inputs()
    for layer in [ours, theirs]:
        set_masks(layer, torch.arange(6.0), edge_index)
    torch.testing.assert_close(ours(x, edge_index), theirs(x, edge_index))
