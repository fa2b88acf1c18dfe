"""Run once on a release, with that release imported: `python record.py FOLDER`."""

import json
import pickle
import sys
from pathlib import Path

import surface
import torch

import torch_ext
from torch_ext import CSR, pyg

ROW, COL, SHAPE = [2, 0, 2, 0, 1, 2], [1, 3, 0, 3, 1, 1], (4, 5)
# With a self loop and a duplicate.
EDGES = [[0, 1, 2, 2, 3, 0], [2, 0, 2, 1, 1, 2]]


def features():
    return torch.arange(12.0).view(4, 3).sin()


class Program(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = pyg.GCNConv(3, 2)

    def forward(self, x, edge_index, csr):
        scores = csr.softmax(csr.sddmm(x, torch.cat([x, x[:1]])))
        return self.layer(x, edge_index), csr.T.spmm(x, scores, "max"), csr.find(*csr.coo())


def program_inputs():
    return features(), torch.tensor(EDGES), CSR.from_coo(*torch.tensor([ROW, COL]), SHAPE)


def record(folder):
    torch.manual_seed(0)
    folder.mkdir()
    (folder / "schemas.txt").write_text("\n".join([*surface.schemas(), ""]))
    names = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in surface.python_names().items())
    (folder / "python.json").write_text("{\n" + ",\n".join(names) + "\n}\n")
    (folder / "headers.json").write_text(json.dumps(surface.header_declarations(), indent=1) + "\n")

    x, edge_index, csr = program_inputs()
    torch.save({"plain": csr, "hashed": csr.with_hash_index()}, folder / "csr.pt")
    functions = [getattr(torch_ext, name) for name in torch_ext.__all__ if name != "launch"]
    (folder / "functions.pickle").write_bytes(pickle.dumps([*functions, pyg.to_csr]))

    layers = {
        "gcn": pyg.GCNConv(3, 2),
        "cached": pyg.GCNConv(3, 2, cached=True),
        "sage": pyg.SAGEConv(3, 2, pyg.Aggregation("max")),
        "gat": pyg.GATConv(3, 2, heads=2),
    }
    results = {name: layer(x, edge_index).detach() for name, layer in layers.items()}
    torch.save((layers, results), folder / "layers.pt")

    program = torch.export.export(Program(), program_inputs())
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of the machine.
    torch.export.save(program, folder / "program.pt2")
    torch.save([y.detach() for y in program.module()(*program_inputs())], folder / "program.pt")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
