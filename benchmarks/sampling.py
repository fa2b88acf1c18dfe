"""Sampled training on shop: the sampler alone, a step, an epoch, and features in host memory."""

import copy
import functools
import itertools
import os
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import loader, sampler
from torch_geometric.utils import trim_to_layer

from benchmarks.harness import Case, Run, wall_time
from benchmarks.peers import Setting, has_package
from benchmarks.shop import FANOUTS, SAGE, batch_size, make_shop, plain_hops
from torch_ext import CSR, HostFeatures, NeighborSampler, pyg


def hops_case(graph: CSR, seeds: Tensor, setting: Setting) -> Case:
    ours, numbers = NeighborSampler(graph, FANOUTS), seeds.new_full(graph.shape[:1], -1)
    indptr, indices = functional.pad(graph.degree().cumsum(0), (1, 0)), graph.sorted()[0].coo()[1]
    plain = partial(plain_hops, indptr, indices, seeds, numbers)

    def last_hop(result: Any) -> int:
        return len(result[-2]) if torch.is_tensor(result[0]) else result[0].edge_index().shape[1]

    edges = last_hop(plain())
    return Case(
        "sampling",
        "three hops",
        partial(ours, seeds),
        {"plain torch": plain},
        lambda result: abs(last_hop(result) - edges) < 0.1 * edges,
        targets={"plain torch": 8} if setting.on_gpu else {},
        clock=partial(wall_time, device=setting.device),
    )


def training_step(model: Any, forward: Callable[[Any], Tensor], labels: Tensor) -> Run:
    """It returns the logits. A rate near 0 costs the same, and keeps them comparable."""
    on_gpu = labels.is_cuda
    optimizer = torch.optim.Adam(model.parameters(), 1e-12, fused=on_gpu, capturable=on_gpu)

    def step() -> Tensor:
        optimizer.zero_grad()
        logits = forward(model)[: len(labels)]
        functional.cross_entropy(logits, labels).backward()
        optimizer.step()
        return logits.detach()

    return step


def captured(step: Run) -> Run:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph):
        result = step()

    # A CUDA graph uses the memory of the model and the optimiser, but does not keep them.
    def replay(_kept: Run = step) -> Any:
        graph.replay()
        return result

    return replay


def step_cases(data: Any, graph: CSR, seeds: Tensor, setting: Setting) -> Iterator[Case]:
    """PyG gets its batches ready on the device, features included. Ours samples and reads them."""
    model, labels = SAGE().to(setting.device), data.y[seeds]
    one_batch = pyg.NeighborLoader(data, FANOUTS, seeds, batch_size=len(seeds))
    batches = itertools.cycle([next(iter(one_batch)) for _ in range(3)])

    def whole(model: Any) -> Any:
        batch = next(batches)
        return model(batch.x, [batch.edge_index] * 3)

    def trimmed(model: Any) -> Any:
        batch = next(batches)
        x, edges = batch.x, batch.edge_index
        for i, layer in enumerate(model.layers):
            x, edges, _ = trim_to_layer(
                i, batch.num_sampled_nodes, batch.num_sampled_edges, x, edges
            )
            x = layer(x, edges).relu() if i < 2 else layer(x, edges)
        return x

    def bipartite(model: Any) -> Any:
        batch = next(batches)
        ends = list(itertools.accumulate(batch.num_sampled_edges))[::-1]
        targets = list(itertools.accumulate(batch.num_sampled_nodes))[-2::-1]
        return model(batch.x, [batch.edge_index[:, :end] for end in ends], targets)

    peers = {
        name: training_step(copy.deepcopy(model), forward, labels)
        for name, forward in {"whole": whole, "trimmed": trimmed, "bipartite": bipartite}.items()
    }
    if setting.compile:
        compiled = torch.compile(copy.deepcopy(model), dynamic=True)
        peers["bipartite, compiled"] = training_step(compiled, bipartite, labels)
    expected, blocks = peers["whole"](), NeighborSampler(graph, FANOUTS)

    def sampled(model: Any) -> Any:
        return model(data.x, blocks(seeds))

    def ours(compiles: bool) -> Run:
        forward = torch.compile(sampled, fullgraph=True) if compiles else sampled
        return training_step(pyg.accelerate(copy.deepcopy(model)), forward, labels)

    steps = {"eager": ours(False)}
    if setting.on_gpu:
        steps["in a CUDA graph"] = captured(ours(False))
    if setting.on_gpu and setting.compile:
        steps["compiled, in a CUDA graph"] = captured(ours(True))
    for name, step in steps.items():
        yield Case(
            "a sampled step",
            name,
            step,
            peers,
            # Another sample moves the logits, but far less than other seeds would.
            lambda logits: bool(logits.dist(expected) < 0.6 * expected.dist(expected.roll(1, 0))),
            targets={"fastest": 2.7} if "CUDA graph" in name else {},
            clock=partial(wall_time, device=setting.device, seconds=0.05),
        )


def host_features_case(data: Any, graph: CSR, seeds: Tensor) -> Case:
    block = NeighborSampler(graph, FANOUTS, relabel_inputs=True)(seeds)[0]
    assert block.sources is not None
    ids = block.sources[: int(block.edge_index()[0].max()) + 1]
    features, in_one_piece = HostFeatures(data.x.cpu()), data.x[ids].cpu().pin_memory()
    return Case(
        "HostFeatures",
        "a batch's rows, no cache",
        lambda: features[ids],
        {"one copy": partial(in_one_piece.cuda, non_blocking=True)},
        data.x[ids],
        targets={"one copy": 0.7},
    )


def one_thread(run: Run) -> float:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return wall_time(run, torch.device("cpu"))
    finally:
        torch.set_num_threads(threads)


class Epoch:
    """An ordinary PyG script. It takes seconds, so it is run and timed once, after a few steps.

    The clock starts at the first batch, so that starting workers does not count.
    """

    def __init__(self, batches: Any, model: Any, device: torch.device) -> None:
        self.batches, self.model, self.device = batches, model, device
        self.optimizer = torch.optim.Adam(model.parameters(), 1e-12)

    def train(self, batches: Iterable[Any]) -> float:
        losses = []
        for batch in batches:
            batch = batch.to(self.device, non_blocking=True)
            self.optimizer.zero_grad()
            logits = self.model(batch.x, [batch.edge_index] * 3)[: batch.batch_size]
            loss = functional.cross_entropy(logits, batch.y[: batch.batch_size])
            loss.backward()
            self.optimizer.step()
            losses.append(loss.item())
        return sum(losses) / len(losses)

    @functools.cached_property
    def loss_and_time(self) -> tuple[float, float]:
        self.train([self.batches(list(range(self.batches.batch_size)))] * 3)
        rest = iter(self.batches)
        batches, start = itertools.chain([next(rest)], rest), time.perf_counter()
        return self.train(batches), (time.perf_counter() - start) * 1e6

    def __call__(self) -> Tensor:
        return torch.tensor(self.loss_and_time[0])


def loader_cases(data: Any, seeds: Tensor, setting: Setting) -> Iterator[Case]:
    on_host = copy.copy(data).cpu()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*without a 'pyg-lib' installation")
        theirs = sampler.NeighborSampler(on_host, FANOUTS, is_sorted=True)
    ours = pyg.NeighborLoader(on_host, FANOUTS).node_sampler
    inputs = sampler.NodeSamplerInput(None, seeds)
    nodes = len(theirs.sample_from_nodes(inputs).node)
    yield Case(
        "sampling",
        "a subgraph, one CPU thread",
        partial(ours.sample_from_nodes, inputs),
        {"PyG": partial(theirs.sample_from_nodes, inputs)},
        lambda out: abs(len(out.node) - nodes) < 0.1 * nodes,
        targets={"PyG": 1.0},
        clock=one_thread,
    )
    if not setting.on_gpu:
        return

    model, cores = SAGE().to(setting.device), len(os.sched_getaffinity(0))
    # The share of ogbn-products that is for training.
    training = torch.randperm(data.num_nodes)[: int(0.08 * data.num_nodes)]
    options: dict[str, Any] = {"input_nodes": training, "batch_size": len(seeds), "shuffle": True}
    features_on_gpu = copy.copy(on_host).update({"x": data.x, "y": data.y})

    def pygs(data: Any, workers: int) -> Epoch:
        more = {"num_workers": workers, "pin_memory": data is on_host}
        batches = loader.NeighborLoader(data, FANOUTS, neighbor_sampler=theirs, **options, **more)
        return Epoch(batches, copy.deepcopy(model), setting.device)

    def peers(data: Any) -> dict[str, Run]:
        # Its sampler sets the pace, so fewer workers are slower.
        counts = sorted({max(cores - 2, 1), cores})
        return {f"PyG, {workers} workers": pygs(data, workers) for workers in counts}

    of_host, of_gpu = peers(on_host), peers(features_on_gpu)
    for name, given, device, others in [
        ("data on the host", on_host, None, of_host),
        ("data on the host, device='cuda'", on_host, "cuda", of_host),
        ("features on the GPU", features_on_gpu, None, of_gpu),
        ("all on the GPU", data, None, of_gpu),
    ]:
        batches = pyg.NeighborLoader(
            given, FANOUTS, num_workers=max(cores - 2, 1), device=device, **options
        )
        yield Case(
            "an epoch",
            name,
            Epoch(batches, pyg.accelerate(copy.deepcopy(model)), setting.device),
            others,
            next(iter(others.values()))(),
            tolerance=2e-3,
            targets={"fastest": 4},
            clock=lambda epoch: epoch.loss_and_time[1],
        )


def cases(setting: Setting) -> Iterator[Case]:
    data = make_shop(setting)
    graph = pyg.to_csr(data.edge_index, data.num_nodes)
    seeds = torch.randperm(data.num_nodes, device=setting.device)[: batch_size(setting)]
    yield hops_case(graph, seeds, setting)
    yield from step_cases(data, graph, seeds, setting)
    if setting.on_gpu:
        yield host_features_case(data, graph, seeds)
    if has_package("torch_sparse") or has_package("pyg_lib"):
        yield from loader_cases(data, seeds, setting)
