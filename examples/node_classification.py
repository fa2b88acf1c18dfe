"""Classifies a graph's nodes with a GCN or a GAT, in the settings that their papers give for Cora.

GCN: Kipf and Welling, 2017. GAT: Velickovic et al., 2018. The layers are written on CSR alone.
"""

import argparse
import copy
import math
import sys
from dataclasses import dataclass
from typing import Any

import torch
from graph_data import GraphError, LabelledGraph, generate_topics, read_labelled_graph
from options import add_run_options, chosen_device, parsed, positive_int, writable_file
from torch import Tensor, nn
from torch.nn import functional

from torch_ext import CSR


@dataclass(frozen=True)
class Problem:
    graph: CSR
    edge_weight: Tensor  # normalised by the degrees of both ends
    features: CSR
    feature_values: Tensor  # normalised by row
    label: Tensor
    splits: list[Tensor]

    def project(self, weight: Tensor, dropout: float) -> Tensor:
        """features @ weight, with dropout on the features."""
        return self.features.spmm(weight, functional.dropout(self.feature_values, dropout))


def prepare(data: LabelledGraph, device: torch.device) -> Problem:
    nodes = data.edges.shape[0]
    ends = torch.stack([data.edges.row, data.edges.col])
    # Undirected, without duplicates, and with one self loop a node.
    ends = torch.cat([ends, ends.flip(0), torch.arange(nodes).expand(2, -1)], 1).unique(dim=1)
    graph = CSR.from_coo(ends[0], ends[1], (nodes, nodes))
    scale = graph.spmm(torch.ones(nodes, 1)).rsqrt()

    features = CSR.from_coo(data.features.row, data.features.col, data.features.shape)
    total = features.spmm(torch.ones(features.shape[1]), data.feature_values.abs())
    return Problem(
        graph.to(device),
        graph.sddmm(scale, scale).to(device),
        features.to(device),
        (data.feature_values / total.clamp(min=1e-30)[data.features.row]).to(device),
        data.label.to(device),
        [nodes.to(device) for nodes in data.splits],
    )


def glorot(rows: int, cols: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, cols)))


class GCN(nn.Module):
    epochs, patience = 200, None

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = glorot(features, 16), glorot(16, classes)

    def optimizer(self) -> torch.optim.Adam:
        groups: list[dict[str, Any]] = [
            {"params": [self.first], "weight_decay": 5e-4},
            {"params": [self.second]},
        ]
        return torch.optim.Adam(groups, lr=0.01)

    def forward(self, problem: Problem) -> Tensor:
        dropout = 0.5 * self.training
        hidden = problem.graph.spmm(problem.project(self.first, dropout), problem.edge_weight)
        hidden = functional.dropout(hidden.relu(), dropout)
        return problem.graph.spmm(hidden @ self.second, problem.edge_weight)


class Attention(nn.Module):
    def __init__(self, heads: int, width: int) -> None:
        super().__init__()
        self.of_target, self.of_source = glorot(heads, width), glorot(heads, width)
        self.bias = nn.Parameter(torch.zeros(heads * width))

    def forward(self, graph: CSR, x: Tensor, dropout: float) -> Tensor:
        x = x.unflatten(1, self.of_source.shape)
        scores = graph.sddmm((x * self.of_target).sum(2), (x * self.of_source).sum(2), "add")
        attention = functional.dropout(graph.softmax(functional.leaky_relu(scores, 0.2)), dropout)
        return graph.spmm(functional.dropout(x, dropout), attention).flatten(1) + self.bias


class GAT(nn.Module):
    epochs, patience = 2000, 100

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = glorot(features, 64), glorot(64, classes)
        self.first_attention, self.second_attention = Attention(8, 8), Attention(1, classes)

    def optimizer(self) -> torch.optim.Adam:
        return torch.optim.Adam(self.parameters(), lr=0.005, weight_decay=5e-4)

    def forward(self, problem: Problem) -> Tensor:
        dropout = 0.6 * self.training
        hidden = self.first_attention(problem.graph, problem.project(self.first, dropout), dropout)
        hidden = functional.dropout(functional.elu(hidden), dropout)
        logits: Tensor = self.second_attention(problem.graph, hidden @ self.second, dropout)
        return logits


def train(model: GCN | GAT, problem: Problem, epochs: int, amp: bool) -> float:
    """Returns the test accuracy: at the lowest validation loss if the model has a patience."""
    training, validation, test = problem.splits

    def logits(is_training: bool) -> Tensor:
        device = problem.label.device.type
        with torch.set_grad_enabled(is_training), torch.autocast(device, torch.bfloat16, amp):
            result: Tensor = model.train(is_training)(problem)
        return result.float()

    def loss(nodes: Tensor) -> Tensor:
        return functional.cross_entropy(logits(nodes is training)[nodes], problem.label[nodes])

    optimizer = model.optimizer()
    best_loss, best_epoch, best_weights = math.inf, 0, model.state_dict()
    for epoch in range(epochs):
        optimizer.zero_grad()
        loss(training).backward()
        optimizer.step()
        if model.patience is None:
            continue
        if (current := float(loss(validation))) < best_loss:
            best_loss, best_epoch, best_weights = current, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= model.patience:
            break
    model.load_state_dict(best_weights)
    return 100 * float((logits(False).argmax(1) == problem.label)[test].double().mean())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_run_options(
        parser,
        ".npz with row, col, y, train_mask, val_mask, test_mask, and x or else x_indptr, "
        "x_indices, x_data and x_shape",
    )
    parser.add_argument("--model", choices=["gcn", "gat"], default="gcn")
    parser.add_argument("--amp", action="store_true", help="use autocast, with bfloat16")
    parser.add_argument("--epochs", type=positive_int, help="at most (default: the model's own)")
    parser.add_argument("--runs", type=positive_int, default=1, help="each with the next seed")
    parser.add_argument(
        "--save", type=writable_file, metavar="FILE", help="write the last weights there"
    )
    return parsed(parser)


def main() -> None:
    arguments = parse_arguments()
    device = chosen_device(arguments)
    # Weight decay leaves subnormal weights, which slow a CPU severalfold.
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    problem = prepare(
        read_labelled_graph(arguments.graph) if arguments.graph else generate_topics(), device
    )
    print(problem.graph, flush=True)

    accuracies = []
    for seed in range(arguments.seed, arguments.seed + arguments.runs):
        torch.manual_seed(seed)
        sizes = problem.features.shape[1], int(problem.label.max()) + 1
        model = (GCN(*sizes) if arguments.model == "gcn" else GAT(*sizes)).to(device)
        if arguments.compile:
            model.compile(fullgraph=True)
        accuracies.append(train(model, problem, arguments.epochs or model.epochs, arguments.amp))
        print(f"seed {seed}: {accuracies[-1]:.1f}%", flush=True)
    if arguments.save:
        torch.save(model.cpu().state_dict(), arguments.save)
    deviation, mean = torch.std_mean(torch.tensor(accuracies), correction=0)
    print(f"test accuracy: {mean:.1f}%" + (f" +- {deviation:.1f}" if arguments.runs > 1 else ""))


if __name__ == "__main__":
    try:
        main()
    except GraphError as error:
        sys.exit(f"error: {error}")
