"""csr_find and csr_lookup, on pairs of which half are stored.

The peers search the sorted keys `row * nodes + col`, which they get ready-made.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import torch_ext
from benchmarks.graphs import GRAPHS, Graph, make_graph
from benchmarks.harness import Case
from benchmarks.peers import Setting, dtype_text


def find_in_torch(keys: Tensor, nodes: int, rows: Tensor, cols: Tensor) -> Tensor:
    wanted = rows.long() * nodes + cols
    position = torch.searchsorted(keys, wanted).clamp(max=len(keys) - 1)
    return torch.where(keys[position] == wanted, position, -1)


def find_in_cupy(nodes: int, cupy: Any, keys: Any, rows: Any, cols: Any) -> Any:
    wanted = rows.astype(cupy.int64) * nodes + cols
    position = cupy.minimum(cupy.searchsorted(keys, wanted), len(keys) - 1)
    return cupy.where(keys[position] == wanted, position, -1)


def lookup_in_torch(values: Tensor, *cells: Any) -> Tensor:
    position = find_in_torch(*cells)
    return torch.where(position >= 0, values[position], 0)


def half_stored_pairs(graph: Graph, count: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    device = graph.keys.device
    stored = graph.keys[torch.randint(len(graph.keys), (count,), device=device)]
    drawn = torch.randint(graph.nodes**2, (count,), device=device)
    wanted = torch.where(torch.rand(count, device=device) < 0.5, stored, drawn)
    return (wanted // graph.nodes).to(dtype), (wanted % graph.nodes).to(dtype)


def cases_for(name: str, graph: Graph, dtype: torch.dtype, setting: Setting) -> Iterator[Case]:
    csr = graph.csr(dtype)
    pairs = half_stored_pairs(graph, 2 ** (22 - setting.shrink), dtype)
    cells = (graph.keys, graph.nodes, *pairs)
    peers = setting.torch_peers(find_in_torch, *cells)
    peers |= setting.cupy_peer(partial(find_in_cupy, graph.nodes), graph.keys, *pairs)
    name = f"{name}, {dtype_text(dtype)}"
    expected = find_in_torch(*cells)
    find = partial(torch_ext.csr_find, *csr, *pairs)
    target = setting.targets({"fastest": 1.7} if dtype == torch.int32 else {})
    yield Case("csr_find", name, partial(find, sorted_indices=True), peers, expected, 0, target)
    if dtype == torch.int64:
        return
    # A harder job than the peers', which rely on the order.
    target = {"fastest": 1.0} if setting.on_gpu else {}
    yield Case("csr_find, order not promised", name, find, peers, expected, 0, target)

    values = torch.randn(len(graph.keys), device=setting.device)
    yield Case(
        "csr_lookup",
        name,
        partial(torch_ext.csr_lookup, *csr, values, *pairs, sorted_indices=True),
        setting.torch_peers(lookup_in_torch, values, *cells),
        lookup_in_torch(values, *cells),
        targets=setting.targets({}),
    )


def lookup_cases(setting: Setting) -> Iterator[Case]:
    for name in [*GRAPHS, "rmat unshuffled"]:
        graph = make_graph(name, setting.shrink, setting.device)
        for dtype in [torch.int32, torch.int64]:
            yield from cases_for(name, graph, dtype, setting)
