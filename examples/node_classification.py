"""Classifies a graph's nodes, and reports the test accuracy, or for two classes the ROC AUC."""

import argparse
import copy
import math
import sys

import torch
from graph_data import GraphError, LabelledGraph, generate_topics, read_labelled_graph
from metrics import score
from node_models import MODELS, Model, Problem
from options import add_run_options, chosen_device, parsed, positive_int, writable_file
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from torch_ext import CSR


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


def train(model: Model, problem: Problem, epochs: int, amp: bool) -> Tensor:
    """Returns the test logits: at the lowest validation loss if the model has a patience."""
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
    for epoch in trange(epochs, unit="epoch", leave=False, disable=None):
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
    return logits(False)[test]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_run_options(
        parser,
        ".npz with row, col, y, train_mask, val_mask, test_mask, and x or else x_indptr, "
        "x_indices, x_data and x_shape",
    )
    parser.add_argument("--model", choices=MODELS, default="gcn")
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

    scores = []
    for seed in range(arguments.seed, arguments.seed + arguments.runs):
        torch.manual_seed(seed)
        sizes = problem.features.shape[1], int(problem.label.max()) + 1
        model = MODELS[arguments.model](*sizes).to(device)
        if arguments.compile:
            model.compile(fullgraph=True)
        logits = train(model, problem, arguments.epochs or model.epochs, arguments.amp)
        metric, percent = score(logits, problem.label[problem.splits[2]])
        scores.append(percent)
        print(f"seed {seed}: {percent:.1f}%", flush=True)
    if arguments.save:
        torch.save(model.cpu().state_dict(), arguments.save)
    deviation, mean = torch.std_mean(torch.tensor(scores), correction=0)
    print(f"test {metric}: {mean:.1f}%" + (f" +- {deviation:.1f}" if arguments.runs > 1 else ""))


if __name__ == "__main__":
    try:
        main()
    except GraphError as error:
        sys.exit(f"error: {error}")
