"""What a ShardedCSR sends, how evenly it shares the work, and a rank's memory, on gloo ranks.

None of these figures is a time, so they hold on any machine. `cases` has the times.
"""

import argparse
import copy
import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, distributed
from torch.multiprocessing.spawn import spawn

from benchmarks.graphs import edge_list
from benchmarks.harness import Case, peak_bytes, wall_time
from benchmarks.peers import Setting
from torch_ext import pyg
from torch_ext.distributed import ShardedCSR

WIDTH = 128
LAYERS: dict[str, Callable[[], Any]] = {
    "GCN": lambda: pyg.GCNConv(WIDTH, WIDTH),
    "SAGE": lambda: pyg.SAGEConv(WIDTH, WIDTH),
    "GIN": lambda: pyg.GINConv(torch.nn.Linear(WIDTH, WIDTH)),
    "GAT": lambda: pyg.GATConv(WIDTH, WIDTH // 4, 4),
    "GATv2": lambda: pyg.GATv2Conv(WIDTH, WIDTH // 4, 4),
    "Transformer": lambda: pyg.TransformerConv(WIDTH, WIDTH // 4, 4),
}
# R-MAT's own numbering has the longest rows first, which is the hard case for ranges.
GRAPHS = ["uniform", "rmat unshuffled", "mesh"]
TARGETS = {"sent": 1.05, "busiest": 1.1, "memory": 1.3}


def mesh(side: int) -> tuple[Tensor, int]:
    """A square grid, with each node joined to the eight around it."""
    ids = torch.arange(side * side).view(side, side)
    pairs = [
        (ids[:, 1:], ids[:, :-1]),
        (ids[1:], ids[:-1]),
        (ids[1:, 1:], ids[:-1, :-1]),
        (ids[1:, :-1], ids[:-1, 1:]),
    ]
    edges = torch.cat([torch.stack(pair).flatten(1) for pair in pairs], dim=1)
    return torch.cat([edges, edges.flip(0)], dim=1), side * side


def make_edges(name: str, shrink: int) -> tuple[Tensor, int]:
    torch.manual_seed(0)
    if name == "mesh":
        return mesh(int(2 ** (10 - shrink / 2)))
    return edge_list(name, Setting(torch.device("cpu"), shrink, compile=False))


def step(layers: list[Any], x: Tensor, graph: Any) -> Tensor:
    """Forward and backward. It returns the features' gradient."""
    out = x = x.detach().requires_grad_()
    for i, layer in enumerate(layers):
        out = layer(out.relu() if i else out, graph)
    weights = [parameter for layer in layers for parameter in layer.parameters()]
    return torch.autograd.grad(out.square().sum(), [x, *weights])[0]


def bytes_sent(run: Callable[[], Any]) -> int:
    """To other ranks, with the small messages in which they compare their arguments."""
    counts, rank, others = [], distributed.get_rank(), distributed.get_world_size() - 1
    swap, reduce = distributed.all_to_all_single, distributed.all_reduce

    def counted_swap(
        out: Tensor, given: Tensor, received: Any, sent: Any, *more: Any, **named: Any
    ) -> Any:
        counts.append((sum(sent) - sent[rank]) * given.element_size())
        return swap(out, given, received, sent, *more, **named)

    def counted_reduce(given: Tensor, *more: Any) -> Any:
        counts.append(given.nbytes * others)
        return reduce(given, *more)

    with mock.patch.multiple(
        distributed, all_to_all_single=counted_swap, all_reduce=counted_reduce
    ):
        run()
    return int(sum(counts))


def training_peak(kind: str, make_graph: Callable[[], Any], rows: int) -> int:
    """Building the graph, and a step of three layers."""
    return peak_bytes(
        lambda: step([LAYERS[kind]() for _ in range(3)], torch.randn(rows, WIDTH), make_graph()),
        torch.device("cpu"),
    )


def over_ranks(number: float, op: Any = distributed.ReduceOp.SUM) -> float:
    distributed.all_reduce(total := torch.tensor(number, dtype=torch.double), op)
    return float(total)


def figures_of(name: str, shrink: int, whole_peaks: dict[str, int]) -> dict[str, Any]:
    rank, ranks, most = (
        distributed.get_rank(),
        distributed.get_world_size(),
        distributed.ReduceOp.MAX,
    )
    edges, nodes = make_edges(name, shrink)
    source, target = edges[:, rank::ranks].contiguous()
    make_graph = partial(ShardedCSR.from_coo, target, source, (nodes, nodes))
    graph = make_graph()
    is_own = torch.isin(edges, graph.nodes)
    boundary_rows = over_ranks(len(edges[0, is_own[1] & ~is_own[0]].unique()))
    x, sent = torch.randn(len(graph.nodes), WIDTH), {}
    for kind, make_layer in LAYERS.items():
        run = partial(step, [make_layer()], x, graph)
        run()
        # Each row goes out, and its gradient comes back.
        sent[kind] = over_ranks(bytes_sent(run)) / (2 * boundary_rows * WIDTH * x.element_size())
    memory = {
        kind: over_ranks(training_peak(kind, make_graph, len(x)), most) / (whole / ranks)
        for kind, whole in whole_peaks.items()
        if name == "mesh"
    }
    busiest = over_ranks(int(graph.degree().sum()), most) / (edges.shape[1] / ranks)
    figures = {"sent": sent, "busiest": {"entries": busiest}, "memory": memory}
    return {"graph": name, "ranks": ranks, "boundary rows a node": boundary_rows / nodes, **figures}


def measure(rank: int, ranks: int, shrink: int, whole_peaks: dict[str, int], folder: Path) -> None:
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=ranks)
    results = [figures_of(name, shrink, whole_peaks) for name in GRAPHS]
    if rank == 0:
        (folder / "results.json").write_text(json.dumps(results))
    distributed.destroy_process_group()


def table_row(result: dict[str, Any]) -> str:
    cells = [result["graph"], str(result["ranks"]), f"{result['boundary rows a node']:.3f}"]
    for figure, target in TARGETS.items():
        each = result[figure].items()
        cells.append(", ".join(f"{k} {v:.3f}{' (missed)' * (v > target)}" for k, v in each))
    return f"| {' | '.join(cells)} |"


def cases(setting: Setting) -> Iterator[Case]:
    """One rank beside a plain CSR, for `python -m benchmarks`."""
    edges, nodes = edge_list("rmat", setting)
    x, csr = torch.randn(nodes, WIDTH, device=setting.device), pyg.to_csr(edges, nodes)
    backend = "nccl" if setting.on_gpu else "gloo"
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    graph = ShardedCSR.from_coo(edges[1], edges[0], (nodes, nodes))
    for kind, make_layer in LAYERS.items():
        layers = [make_layer().to(setting.device)]
        plain = partial(step, copy.deepcopy(layers), x, csr)
        yield Case(
            "one rank",
            f"{kind}, rmat",
            partial(step, layers, x, graph),
            {"CSR": plain},
            plain(),
            targets={"CSR": 0.95} if setting.on_gpu else {},
            clock=partial(wall_time, device=setting.device),
        )
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributed", description=__doc__)
    parser.add_argument(
        "--ranks", type=int, nargs="+", choices=range(2, 65), default=[2, 4, 8], metavar="N"
    )
    parser.add_argument(
        "--shrink", type=int, choices=range(13), default=4, metavar="BITS", help="of 1 Mi nodes"
    )
    arguments = parser.parse_args()
    edges, nodes = make_edges("mesh", arguments.shrink)
    whole = {kind: training_peak(kind, partial(pyg.to_csr, edges, nodes), nodes) for kind in LAYERS}
    print(
        "| graph | ranks | boundary rows a node | bytes sent, over the least | the busiest rank, "
        "over the mean | peak memory, over an equal share |\n|---|--:|--:|---|---|---|"
    )
    for ranks in arguments.ranks:
        with tempfile.TemporaryDirectory() as name:
            spawn(measure, (ranks, arguments.shrink, whole, Path(name)), ranks)
            results = json.loads((Path(name) / "results.json").read_text())
        print(*map(table_row, results), sep="\n", flush=True)


if __name__ == "__main__":
    main()
