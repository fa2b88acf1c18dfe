"""A layer's forward and backward pass, eager and given a CSR, against PyG's own."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.graphs import each_graph
from benchmarks.harness import Case, Run
from benchmarks.peers import Setting, has_package

WIDTH = 128
LAYERS: list[tuple[str, str, dict[str, Any], bool]] = [
    ("GCNConv", "no normalisation", {"out_channels": WIDTH, "normalize": False}, True),
    ("GCNConv", "defaults", {"out_channels": WIDTH}, False),
    ("SAGEConv", "defaults", {"out_channels": WIDTH}, False),
]


def step(layer: Any, x: Tensor, graph: Any, grad: Tensor) -> Tensor:
    return torch.autograd.grad(layer(x, graph), [x, *layer.parameters()], grad)[0]


def layer_cases(setting: Setting) -> Iterator[Case]:
    if not has_package("torch_geometric"):
        return
    nn, pyg = map(importlib.import_module, ["torch_geometric.nn", "torch_ext.pyg"])
    for name, graph in each_graph(setting):
        if name in ("uniform", "dense"):
            continue
        edge_index = torch.stack(graph.coo()[::-1])
        csr = pyg.to_csr(edge_index, graph.nodes)
        x, grad = torch.randn(2, graph.nodes, WIDTH, device=setting.device)
        x = x.clone().requires_grad_()
        for kind, label, options, has_target in LAYERS:
            if name != "rmat" and not has_target:
                continue
            theirs, ours = (
                getattr(home, kind)(WIDTH, **options).to(x.device) for home in (nn, pyg)
            )
            ours.load_state_dict(theirs.state_dict())
            peers: dict[str, Run] = {"eager": partial(step, theirs, x, edge_index, grad)}
            if setting.compile:
                torch.compiler.reset()
                peers["compiled"] = partial(
                    step, torch.compile(theirs, dynamic=False), x, edge_index, grad
                )
            expected = peers["eager"]()

            def is_close(result: Tensor, expected: Tensor = expected) -> bool:
                return bool((result - expected).norm() < 1e-3 * expected.norm())

            targets = setting.targets({"compiled": 2.5} if has_target and name == "rmat" else {})
            yield Case(
                kind,
                f"{name}, {label}",
                partial(step, ours, x, csr, grad),
                peers,
                is_close,
                0,
                targets,
                weighs_peers=True,
            )
