"""Trains GraphSAGE on sampled neighbourhoods, and reports the test accuracy or ROC AUC.

Under torchrun, the processes share each batch.
"""

import argparse
import copy
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from graph_data import GraphError, LabelledGraph, generate_topics, read_labelled_graph
from metrics import score
from options import add_run_options, chosen_device, parsed, positive_int, writable_file
from processes import PROCESSES, RANK, join_processes
from torch import Tensor, distributed, nn
from torch.nn import functional
from tqdm import tqdm

from torch_ext import CSR, NeighborSampler, pyg

Step = Callable[[Tensor, Tensor], Tensor]


class SAGE(nn.Module):
    def __init__(self, features: int, classes: int, layers: int) -> None:
        super().__init__()
        widths = [features, *[128] * (layers - 1), classes]
        self.layers = nn.ModuleList(map(pyg.SAGEConv, widths[:-1], widths[1:]))

    def apply_layer(self, i: int, x: Any, graph: Any) -> Tensor:
        out: Tensor = self.layers[i](x, graph)
        is_last = i == len(self.layers) - 1
        return out if is_last else functional.dropout(out.relu(), 0.5, self.training)

    def forward(self, x: Tensor, graphs: Sequence[Any]) -> Tensor:
        for i, graph in enumerate(graphs):
            x = self.apply_layer(i, x, graph)
        return x

    @torch.no_grad()
    def infer(self, x: Tensor, graph: CSR) -> Tensor:
        """Every node's logits from all its neighbours: a layer at a time, some rows at a time."""
        for i in range(len(self.layers)):
            parts = torch.arange(len(x), device=x.device).split(2**16)
            x = torch.cat(
                [self.apply_layer(i, (x, x[rows]), graph.select_rows(rows)[0]) for rows in parts]
            )
        return x


def prepare(data: LabelledGraph, device: torch.device) -> tuple[CSR, Tensor]:
    """The graph, undirected and without duplicates, and the features as a matrix."""
    ends = torch.stack([data.edges.row, data.edges.col]).to(device)
    graph = pyg.to_csr(torch.cat([ends, ends.flip(0)], 1).unique(dim=1), data.edges.shape[0])
    x = torch.zeros(data.features.shape)
    x.index_put_((data.features.row, data.features.col), data.feature_values, accumulate=True)
    return graph, x.to(device)


def batches(nodes: Tensor, size: int, order: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """This process's seeds, and their weights in the loss, which are 0 for padding."""
    room = math.ceil(size / PROCESSES) * PROCESSES
    for batch in nodes[torch.randperm(len(nodes), generator=order)].split(size):
        # DistributedDataParallel averages over the processes.
        weights = torch.full(batch.shape, PROCESSES / size, device=batch.device)
        padding = (0, room - len(batch))
        yield (
            functional.pad(batch, padding)[RANK::PROCESSES].contiguous(),
            functional.pad(weights, padding)[RANK::PROCESSES].contiguous(),
        )


class Replayed:
    """Runs a step as one CUDA graph, sampling included, after a few that warm it up."""

    def __init__(self, step: Step) -> None:
        self.step, self.steps_to_warm_up = step, 3
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, seeds: Tensor, weights: Tensor) -> Tensor:
        if self.steps_to_warm_up > 0:
            self.steps_to_warm_up -= 1
            return self.step(seeds, weights)
        if self.graph is None:
            self.seeds, self.weights = seeds.clone(), weights.clone()
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.loss = self.step(self.seeds, self.weights)
        self.seeds.copy_(seeds)
        self.weights.copy_(weights)
        self.graph.replay()
        return self.loss


def training_step(
    model: SAGE, graph: CSR, x: Tensor, label: Tensor, arguments: argparse.Namespace
) -> Step:
    sampler = NeighborSampler(graph, arguments.fanouts)
    shared = nn.parallel.DistributedDataParallel(model) if distributed.is_initialized() else model
    optimizer = torch.optim.Adam(
        model.parameters(), 0.005, weight_decay=arguments.weight_decay, capturable=x.is_cuda
    )

    def loss_of(seeds: Tensor, weights: Tensor) -> Tensor:
        if arguments.full_graph:
            logits = shared(x, [graph] * len(model.layers))[seeds]
        else:
            logits = shared(x, sampler(seeds))
        # Padding may be a node without a label, which is -1.
        losses = functional.cross_entropy(logits, label[seeds], reduction="none", ignore_index=-1)
        return (losses * weights).sum()

    # DistributedDataParallel cannot be traced.
    forward = torch.compile(loss_of, fullgraph=shared is model, disable=not arguments.compile)

    def step(seeds: Tensor, weights: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = forward(seeds, weights)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return Replayed(step) if arguments.cuda_graph else step


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_run_options(parser, ".npz as for node_classification.py")
    parser.add_argument(
        "--fanouts", type=positive_int, nargs="+", default=[15, 10], help="one for each layer"
    )
    parser.add_argument("--epochs", type=positive_int, default=50)
    parser.add_argument("--batch-size", type=positive_int, default=512)
    parser.add_argument("--weight-decay", type=float, default=0.0)
    parser.add_argument("--cuda-graph", action="store_true", help="replay each step as one graph")
    parser.add_argument("--full-graph", action="store_true", help="sample nothing, to compare")
    parser.add_argument(
        "--save", type=writable_file, metavar="FILE", help="write the best weights there"
    )
    arguments = parsed(parser)
    arguments.device = chosen_device(arguments)
    is_one_gpu = arguments.device.type == "cuda" and not distributed.is_torchelastic_launched()
    if arguments.cuda_graph and not is_one_gpu:
        parser.error("--cuda-graph needs a GPU, and does not go with torchrun")
    if not 0 <= arguments.weight_decay < math.inf:
        parser.error("--weight-decay must be 0 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    device = arguments.device
    if distributed.is_torchelastic_launched():
        join_processes(device)
    torch.manual_seed(0)
    data = read_labelled_graph(arguments.graph) if arguments.graph else generate_topics()
    graph, x = prepare(data, device)
    label, training, validation, test = (one.to(device) for one in [data.label, *data.splits])

    # The processes shuffle alike, and sample differently.
    order = torch.Generator().manual_seed(arguments.seed)
    torch.manual_seed(arguments.seed + RANK)
    model = SAGE(x.shape[1], int(label.max()) + 1, len(arguments.fanouts)).to(device)
    step = training_step(model, graph, x, label, arguments)
    size = min(arguments.batch_size, len(training))
    steps = arguments.epochs * math.ceil(len(training) / size)
    best, best_weights = -1.0, model.state_dict()
    with tqdm(total=steps, unit="step", disable=RANK > 0) as progress:
        for epoch in range(arguments.epochs):
            model.train()
            for seeds, weights in batches(training, size, order):
                loss = step(seeds, weights)
                progress.update()
            _, percent = score(model.eval().infer(x, graph)[validation], label[validation])
            if percent > best:
                best, best_weights = percent, copy.deepcopy(model.state_dict())
            progress.set_postfix(epoch=epoch + 1, loss=float(loss), validation=percent)

    model.load_state_dict(best_weights)
    if RANK == 0:
        metric, percent = score(model.infer(x, graph)[test], label[test])
        if arguments.save:
            torch.save(model.cpu().state_dict(), arguments.save)
        print(f"test {metric}: {percent:.1f}%")


if __name__ == "__main__":
    try:
        main()
    except GraphError as error:
        sys.exit(f"error: {error}")
