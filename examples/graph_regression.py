"""Predicts a property of molecules with a GINE (Hu et al., 2020), on a new batch in every step.

The model is plain PyG. Two lines, stand_in() and accelerate(), put it on torch_ext.
"""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import torch
from graph_data import GraphError
from molecule_data import ELEMENTS, generate_molecules, read_molecules
from options import add_run_options, chosen_device, parsed, positive_int, writable_file
from torch import Tensor, nn
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, global_add_pool
from tqdm import tqdm

import torch_ext
from torch_ext import pyg

Step = Callable[[Any], Tensor]


class GINE(nn.Module):
    """It has layer norms, since a batch norm would count the spare nodes of a padded batch."""

    def __init__(self, width: int = 128, depth: int = 4) -> None:
        super().__init__()
        self.atoms = nn.Parameter(torch.randn(ELEMENTS, width))
        self.bonds = nn.Linear(1, width)
        self.layers = nn.ModuleList(
            GINEConv(
                nn.Sequential(
                    nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width)
                )
            )
            for _ in range(depth)
        )
        self.head = nn.Linear(width, 1)
        # Saved with the weights. In the target's own units, a prediction is mean + unit * output.
        self.register_buffer("mean_and_unit", torch.tensor([0, 1], dtype=torch.double))

    def forward(
        self, z: Tensor, edges: Tensor, lengths: Tensor, batch: Tensor, size: int
    ) -> Tensor:
        x, bonds = torch_ext.scatter.gather(self.atoms, z), self.bonds(lengths)
        for layer in self.layers:
            x = x + layer(x, edges, bonds)
        out: Tensor = global_add_pool(self.head(x), batch, size)
        return out.squeeze(1) / 100


def errors(model: GINE, batch: Any) -> Tensor:
    predicted: Tensor = model(batch.x, batch.edge_index, batch.edge_attr, batch.batch, len(batch.y))
    return torch.abs(predicted - batch.y)


def training_step(model: GINE, optimizer: torch.optim.Optimizer) -> Step:
    def step(batch: Any) -> Tensor:
        optimizer.zero_grad()
        # The last graph of a padded batch is the spare one.
        loss = errors(model, batch)[: -1 if "graph_mask" in batch else None].mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


class Replayed:
    """Runs a step on padded batches as one CUDA graph, after a few that warm it up."""

    def __init__(self, step: Step, nodes: int, edges: int, device: torch.device) -> None:
        self.step, self.room, self.device = step, (nodes, edges), device
        self.steps_to_warm_up = 3
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Any) -> Tensor:
        # A rare batch that does not fit takes an ordinary step.
        if (
            self.steps_to_warm_up > 0
            or batch.num_nodes >= self.room[0]
            or batch.num_edges > self.room[1]
        ):
            self.steps_to_warm_up -= 1
            return self.step(batch.to(self.device))
        padded = pyg.pad(batch, *self.room)
        if self.graph is None:
            self.static, self.graph = padded.clone().to(self.device), torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.loss = self.step(self.static)
        for key in ["x", "edge_index", "edge_attr", "batch", "y"]:
            self.static[key].copy_(padded[key])
        self.graph.replay()
        return self.loss


def room_for(sizes: list[int], batch_size: int) -> int:
    """Four standard deviations more than a batch's mean."""
    deviation, mean = torch.std_mean(torch.tensor(sizes).double(), correction=0)
    return int(batch_size * mean + 4 * batch_size**0.5 * deviation) + 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_run_options(
        parser,
        ".npz in which molecule i is atoms ptr[i] to ptr[i + 1] of z and pos, and row i of y",
    )
    parser.add_argument("--target", type=int, default=0, help="the column of y to predict")
    parser.add_argument("--epochs", type=positive_int, default=10)
    parser.add_argument("--batch-size", type=positive_int, default=128)
    parser.add_argument("--cuda-graph", action="store_true", help="replay steps on padded batches")
    parser.add_argument(
        "--save", type=writable_file, metavar="FILE", help="write the weights there"
    )
    arguments = parsed(parser)
    arguments.device = chosen_device(arguments)
    if arguments.cuda_graph and (arguments.device.type != "cuda" or arguments.compile):
        parser.error("--cuda-graph needs a GPU, and does not go with --compile")
    if arguments.target and not arguments.graph:
        parser.error("--target needs --graph, since generated molecules have one target")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    device = arguments.device
    torch.manual_seed(0)
    molecules = (
        read_molecules(arguments.graph, arguments.target)
        if arguments.graph
        else generate_molecules()
    )
    if len(molecules) < 10:
        raise GraphError(f"there are {len(molecules)} molecules, too few to hold some out")
    molecules = [molecules[i] for i in torch.randperm(len(molecules)).tolist()]
    test, training = molecules[: len(molecules) // 10], molecules[len(molecules) // 10 :]
    deviation, mean = torch.std_mean(torch.cat([one.y for one in training]))
    unit = float(deviation) or 1
    for one in molecules:
        one.y = ((one.y - mean) / unit).float()

    torch.manual_seed(arguments.seed)
    torch_ext.stand_in()
    model = pyg.accelerate(GINE().to(device))
    model.mean_and_unit = torch.tensor([float(mean), unit], dtype=torch.double)
    if arguments.compile:
        model.compile(fullgraph=True, dynamic=True)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, capturable=arguments.cuda_graph)
    size = min(arguments.batch_size, len(training))
    step = training_step(model, optimizer)
    if arguments.cuda_graph:
        nodes = room_for([one.num_nodes for one in training], size)
        edges = room_for([one.num_edges for one in training], size)
        step = Replayed(step, nodes, edges, device)

    loader = DataLoader(training, size, shuffle=True, drop_last=True)
    with tqdm(total=arguments.epochs * len(loader), unit="step") as progress:
        for epoch in range(arguments.epochs):
            total = torch.zeros((), device=device)
            for batch in loader:
                total += step(batch if arguments.cuda_graph else batch.to(device))
                progress.update()
            progress.set_postfix(epoch=epoch + 1, error=unit * float(total) / len(loader))

    with torch.no_grad():
        each = [errors(model, batch.to(device)) for batch in DataLoader(test, size)]
    error = float(torch.cat(each).mean())
    if arguments.save:
        torch.save(model.cpu().state_dict(), arguments.save)
    baseline = float(torch.cat([one.y for one in test]).abs().mean())
    print(f"test error: {unit * error:.4g}, against {unit * baseline:.4g} for the mean alone")


if __name__ == "__main__":
    try:
        main()
    except GraphError as error:
        sys.exit(f"error: {error}")
