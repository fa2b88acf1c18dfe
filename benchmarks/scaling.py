"""What ten times the input costs each family of operators, in time and in peak memory.

A graph has 16 random edges a node, and a cloud the same density at both sizes. What has a backward
pass includes it. On a CPU the time is the process's own, so that other work does not count.
"""

import argparse
import importlib
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks.graphs import uniform
from benchmarks.harness import Harness, Run, add_device_option, peak_bytes
from benchmarks.layers import step
from benchmarks.peers import has_package
from torch_ext import CSR, cluster, scatter

FACTOR, SUSPECT_RATIO = 10, 15
DEGREE, HEADS, WIDTH, CLOUD = 16, 4, 8, 256


class Inputs:
    def __init__(self, nodes: int, device: torch.device) -> None:
        graph = uniform(nodes, DEGREE * nodes, device)
        self.nodes, self.keys, edges = nodes, graph.keys, len(graph.keys)
        self.ids, self.indptr = torch.arange(nodes, device=device), graph.csr(torch.long)[0]
        self.sorted_row, order = graph.coo()[0], torch.randperm(edges, device=device)
        self.shuffled_keys, self.edges = self.keys[order], torch.stack(graph.coo())[:, order]
        self.row, self.col = self.edges
        self.csr = CSR.from_coo(self.row, self.col, graph.shape)

        leaf = partial(torch.randn, device=device, requires_grad=True)
        self.x, self.by_head = leaf(nodes, HEADS * WIDTH), leaf(nodes, HEADS)
        self.heads, self.att = leaf(nodes, HEADS, WIDTH), leaf(HEADS, WIDTH)
        self.weights, self.scores = leaf(edges), leaf(edges, HEADS)
        self.messages = leaf(edges, HEADS * WIDTH)

        # About 17 neighbours within a distance of 1.
        side = (nodes / 4) ** (1 / 3)
        self.pos, self.queries = side * torch.rand(2, nodes, 3, device=device)
        self.cell, self.clouds = side * torch.eye(3, device=device), self.ids // CLOUD

    @cached_property
    def layer(self) -> Any:
        pyg = importlib.import_module("torch_ext.pyg")
        return pyg.GCNConv(HEADS * WIDTH, HEADS * WIDTH).to(self.x.device)

    def backward(self, out: Tensor) -> Any:
        leaves = [self.x, self.by_head, self.heads, self.att]
        leaves += [self.weights, self.scores, self.messages]
        return torch.autograd.grad(out, leaves, out.detach(), allow_unused=True)


JOBS: dict[str, Callable[[Inputs], Any]] = {
    # Two yardsticks of linear work: what cache misses add, and what fresh memory adds to those.
    "torch_embedding_bag": lambda a: torch.embedding_bag(a.x.detach(), a.col, a.indptr[:-1]),
    "torch_index_select": lambda a: a.x.detach().index_select(0, a.col),
    "lower_bound": lambda a: torch_ext.lower_bound(a.keys, a.shuffled_keys),
    "from_coo": lambda a: CSR.from_coo(a.row, a.col, a.csr.shape),
    "find": lambda a: a.csr.find(a.row, a.col),
    "hashed_find": lambda a: a.csr.with_hash_index().find(a.row, a.col),
    "sample_negatives": lambda a: a.csr.sample_negatives(a.csr.nnz),
    "index_to_ptr": lambda a: torch_ext.index_to_ptr(a.sorted_row, a.nodes),
    "ptr_to_index": lambda a: torch_ext.ptr_to_index(a.indptr, a.csr.nnz),
    "segment_reduce": lambda a: a.backward(torch_ext.segment_reduce(a.messages, a.indptr)),
    "segment_softmax": lambda a: a.backward(torch_ext.segment_softmax(a.scores, a.indptr)),
    "spmm": lambda a: a.backward(a.csr.spmm(a.x, a.weights)),
    "combined_spmm": lambda a: a.backward(a.csr.spmm(a.x, a.messages, combine="add")),
    "sddmm": lambda a: a.backward(a.csr.sddmm(a.x, a.x)),
    "attention": lambda a: a.backward(a.csr.attention(a.heads, a.heads, a.heads)),
    "gat": lambda a: a.backward(a.csr.gat(a.by_head, a.by_head, a.heads)),
    "gatv2": lambda a: a.backward(a.csr.gatv2(a.heads, a.heads, a.att)),
    "scatter_sum": lambda a: a.backward(scatter.scatter_sum(a.messages, a.row, 0, None, a.nodes)),
    "narrow_scatter": lambda a: a.backward(scatter.scatter_sum(a.weights, a.row, 0, None, a.nodes)),
    "GCNConv": lambda a: step(a.layer, a.x, a.edges, a.x.detach()),
    "NeighborSampler": lambda a: torch_ext.NeighborSampler(a.csr, [10, 5])(a.ids[: a.nodes // 16]),
    "random_walk": lambda a: a.csr.random_walk(a.ids, 16, p=2, q=0.5),
    "graclus_cluster": lambda a: cluster.graclus_cluster(a.row, a.col, a.weights, a.nodes),
    "grid_cluster": lambda a: cluster.grid_cluster(a.pos, a.pos.new_ones(3)),
    "neighbor_list": lambda a: torch_ext.neighbor_list(a.pos, 1.0, cell=a.cell),
    "radius_graph": lambda a: cluster.radius_graph(a.pos, 1.0),
    "knn_graph": lambda a: cluster.knn_graph(a.pos, DEGREE),
    "nearest": lambda a: cluster.nearest(a.queries, a.pos),
    # It is quadratic within a cloud, so there are more clouds, of one size.
    "fps": lambda a: cluster.fps(a.pos, a.clouds),
}


def processor_time(run: Run) -> float:
    start = time.process_time()
    run()
    return (time.process_time() - start) * 1e6


def cells(small: float, large: float) -> str:
    ratio = large / small
    return f"{small:,.2f} | {large:,.2f} | {ratio:.1f}{' (high)' * (ratio > SUSPECT_RATIO)}"


def available_jobs() -> list[str]:
    return [name for name in JOBS if name != "GCNConv" or has_package("torch_geometric")]


def parse_arguments() -> argparse.Namespace:
    names = available_jobs()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    add_device_option(parser)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--nodes", type=int, help="at the smaller size (default: 2**18 on a GPU, 2**14 on a CPU)"
    )
    arguments = parser.parse_args()
    if arguments.nodes is None:
        arguments.nodes = 2**18 if arguments.device == "cuda" else 2**14
    if arguments.nodes < CLOUD:
        parser.error(f"--nodes must be at least {CLOUD}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    device = torch.device(arguments.device)
    harness = Harness(device, repeats=5, copy_bytes=2**20)
    clock = processor_time if device.type == "cpu" else None
    torch.manual_seed(0)
    sizes = {f"{n:,}": Inputs(n, device) for n in [arguments.nodes, FACTOR * arguments.nodes]}
    small, large = sizes
    print(f"| job | ms, {small} nodes | {large} | ratio | peak MiB, {small} | {large} | ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in arguments.only:
        runs: dict[str, Run] = {size: partial(JOBS[name], one) for size, one in sizes.items()}
        times = [us / 1e3 for us in harness.time(runs, harness.repeats, clock=clock).values()]
        peaks = [peak_bytes(run, device) / 2**20 for run in runs.values()]
        print(f"| {name} | {cells(*times)} | {cells(*peaks)} |", flush=True)


if __name__ == "__main__":
    main()
