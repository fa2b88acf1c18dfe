"""Trains on the whole of a graph that is spread over processes, and reports the test accuracy.

    torchrun --standalone --nproc-per-node 4 --max-restarts 3 examples/distributed_training.py

With --checkpoints, a run that is restarted goes on where it was.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from checkpoints import Checkpoints
from graph_data import GraphError
from graph_shares import GeneratedGraph, GraphFile, metis_owner
from options import add_run_options, chosen_device, parsed, positive_int, writable_file
from processes import PROCESSES, RANK, join_processes
from torch import Tensor, distributed, nn
from torch.nn import functional
from tqdm import tqdm

from torch_ext import pyg
from torch_ext.distributed import ShardedCSR

LAYERS: dict[str, Callable[[int, int], nn.Module]] = {
    "gcn": pyg.GCNConv,
    "sage": pyg.SAGEConv,
    "gin": lambda inputs, outputs: pyg.GINConv(nn.Linear(inputs, outputs)),
    "gat": pyg.GATConv,
}


class Model(nn.Module):
    def __init__(self, kind: str, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = LAYERS[kind](features, 64), LAYERS[kind](64, classes)

    def forward(self, x: Tensor, graph: ShardedCSR) -> Tensor:
        x = functional.dropout(self.first(x, graph).relu(), 0.5, self.training)
        logits: Tensor = self.second(x, graph)
        return logits


def total(tensor: Tensor) -> float:
    """Over all processes."""
    distributed.all_reduce(own := tensor.detach().sum().cpu())
    return float(own)


def shard(source: GeneratedGraph | GraphFile, arguments: argparse.Namespace) -> ShardedCSR:
    owner = None
    if arguments.metis:
        # One process works it out. For a large graph, do that once and keep it in a file.
        owner = metis_owner(source, PROCESSES) if RANK == 0 else torch.empty(source.nodes).long()
        distributed.broadcast(owner, 0)
    sources, targets = source.edges(RANK, PROCESSES).to(arguments.device)
    return ShardedCSR.from_coo(targets, sources, (source.nodes, source.nodes), owner=owner)


def writable_folder(text: str) -> Path:
    path = Path(text).expanduser()
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot write {path}: {error.strerror}") from None
    return path


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_run_options(parser, ".npz as for node_classification.py")
    parser.add_argument("--nodes", type=positive_int, default=10_000, help="of a generated graph")
    parser.add_argument("--model", choices=LAYERS, default="sage")
    parser.add_argument("--epochs", type=positive_int, default=100)
    parser.add_argument("--metis", action="store_true", help="choose the nodes' owners with METIS")
    parser.add_argument(
        "--checkpoints", type=writable_folder, metavar="FOLDER", help="one that all processes see"
    )
    parser.add_argument("--checkpoint-every", type=positive_int, default=10, metavar="EPOCHS")
    parser.add_argument(
        "--save", type=writable_file, metavar="FILE", help="write the weights there"
    )
    arguments = parsed(parser)
    if not distributed.is_torchelastic_launched():
        parser.error("start it with torchrun")
    if arguments.nodes < 5:
        parser.error("--nodes must be at least 5")
    arguments.device = chosen_device(arguments)
    return arguments


def main() -> None:
    arguments = parse_arguments()
    join_processes(arguments.device)
    source = GraphFile(arguments.graph) if arguments.graph else GeneratedGraph(arguments.nodes)
    graph = shard(source, arguments)
    x, label, split = (one.to(arguments.device) for one in source.at(graph.nodes.cpu()))
    trains, count = split == 0, total(split == 0)

    torch.manual_seed(arguments.seed)
    model = Model(arguments.model, source.features, source.classes).to(arguments.device)
    if arguments.compile:
        model.compile()
    shared = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)

    def differentiate() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(shared(x, graph)[trains], label[trains], reduction="sum")
        # DistributedDataParallel averages over the processes, which may have unequal shares.
        (loss * PROCESSES / count).backward()
        return loss / count

    checkpoints = arguments.checkpoints and Checkpoints(arguments.checkpoints, model, optimizer)
    done = checkpoints.resume() if checkpoints else 0
    if done > 0 and RANK == 0:
        print(f"resuming after epoch {done}", flush=True)
    # It adds gradients up in another order in its first step, which would show in a resumed run.
    differentiate()
    epochs = range(done, arguments.epochs)
    with tqdm(epochs, initial=done, total=arguments.epochs, unit="epoch", disable=RANK > 0) as bar:
        for epoch in bar:
            # So a checkpoint need not hold any generator.
            torch.manual_seed(hash((arguments.seed, epoch, RANK)))
            bar.set_postfix(loss=total(differentiate()), refresh=False)
            optimizer.step()
            is_due = (epoch + 1) % arguments.checkpoint_every == 0 or epoch + 1 == arguments.epochs
            if checkpoints and is_due:
                checkpoints.save(epoch + 1)

    with torch.no_grad():
        is_right = model.eval()(x, graph).argmax(1) == label
    percent = 100 * total(is_right[split == 2]) / max(total(split == 2), 1)
    if RANK == 0:
        if arguments.save:
            torch.save(model.cpu().state_dict(), arguments.save)
        print(f"test accuracy: {percent:.1f}%")


if __name__ == "__main__":
    try:
        main()
    except GraphError as error:
        sys.exit(f"error: {error}")
