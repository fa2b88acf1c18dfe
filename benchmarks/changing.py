"""Whole steps on graphs that change, against PyG eager and compiled."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from benchmarks.graphs import graph_names
from benchmarks.harness import Case
from benchmarks.peers import Setting
from benchmarks.workers import Work, planned_cases

# PyG's GCNConv and GATConv wait for the GPU when they add self loops.
CAPTURABLE = ["SAGE", "GIN", "GINE"]
# The targets for one layer.
ON_RMAT = {"GCN": 2.0, "SAGE": 2.0, "GAT": 2.0, "GINE": 1.7}
ON_SMALL_GRAPHS = {"GCN": 1.3, "SAGE": 1.3, "GAT": 1.4, "GATv2": 2.0, "Transformer": 2.0}


def planned(setting: Setting, worker: Any) -> Iterator[Work]:
    ours, eager, captured = worker(), worker(), worker()

    def peers() -> dict[str, ProcessPoolExecutor]:
        return {"eager": eager} | ({"compiled": worker()} if setting.compile else {})

    for kind in ["GCN", "GAT", *CAPTURABLE]:
        on_cpu = 1.1 if kind in ("GCN", "SAGE") else None
        on_gpu = 1.25 if kind in CAPTURABLE else 2.0
        step, theirs = ("molecule_step", (kind, setting)), peers()
        yield Work(
            "molecules", kind, *step, on_gpu if setting.on_gpu else on_cpu, {"ours": ours} | theirs
        )
        if setting.on_gpu:
            theirs = theirs | ({"captured": captured} if kind in CAPTURABLE else {})
            yield Work(
                "molecules in a CUDA graph", kind, *step, 5, {"ours captured": ours} | theirs
            )
    for graph in graph_names(setting, ["rmat"]):
        for kind, on_gpu in (ON_RMAT if graph == "rmat" else ON_SMALL_GRAPHS).items():
            on_cpu = 1.1 if kind in ("GCN", "SAGE") and graph != "rmat" else None
            yield Work(
                "a layer given edge_index",
                f"{kind}, {graph}",
                "layer_step",
                (kind, graph, setting),
                on_gpu if setting.on_gpu else on_cpu,
                {"ours": ours} | peers(),
            )


def changing_cases(setting: Setting) -> Iterator[Case]:
    return planned_cases(setting, planned)
