"""Building a CSR from shuffled entries, finding pairs in it, and drawing negatives."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.graphs import GRAPHS, Graph, make_graph
from benchmarks.harness import Case
from benchmarks.lookup import find_in_cupy, find_in_torch, half_stored_pairs
from benchmarks.peers import Setting, has_package
from torch_ext import CSR


def build_case(name: str, graph: Graph, row: Tensor, col: Tensor, setting: Setting) -> Case:
    values = torch.ones(len(row), device=setting.device)
    listed = torch.stack([row, col])
    coo = torch.sparse_coo_tensor(listed, values, graph.shape, check_invariants=False)

    def is_sorted(result: Any) -> bool:
        csr = result if isinstance(result, CSR) else CSR.from_torch(result)
        rows, cols = csr.sorted()[0].coo()
        return graph.keys.equal(rows * graph.nodes + cols)

    ours = partial(CSR.from_coo, row, col, graph.shape)
    peers = {"eager": lambda: coo.coalesce().to_sparse_csr()}
    return Case("from_coo", name, ours, peers, is_sorted, 0, setting.targets({"fastest": 1 / 1.5}))


def find_cases(name: str, graph: Graph, csr: CSR, setting: Setting) -> Iterator[Case]:
    """The peers find a position in sorted keys. With shuffled entries, ours also find the id."""
    pairs = half_stored_pairs(graph, 2 ** (22 - setting.shrink), torch.long)
    peers = setting.torch_peers(find_in_torch, graph.keys, graph.nodes, *pairs)
    peers |= setting.cupy_peer(partial(find_in_cupy, graph.nodes), graph.keys, *pairs)
    positions = find_in_torch(graph.keys, graph.nodes, *pairs)
    stored, order = csr.sorted()
    ids = torch.where(positions >= 0, order[positions], -1)
    for label, form, expected, target in [
        ("sorted", stored, positions, 1.5),
        ("shuffled", csr, ids, 1.5),
        ("hash index", csr.with_hash_index(), ids, 3.3),
    ]:
        ours, targets = partial(form.find, *pairs), setting.targets({"fastest": target})
        case = Case("find", f"{name}, {label}", ours, peers, positions, 0, targets)
        case.expected_of_ours = expected
        yield case


def negatives_by_rejection(keys: Tensor, nodes: int, count: int) -> tuple[Tensor, Tensor]:
    """One round with enough to spare, and no sync."""
    draws = int((count + 6 * count**0.5) / (1 - len(keys) / nodes**2))
    cells = torch.randint(nodes**2, (draws,), device=keys.device)
    is_absent = keys[torch.searchsorted(keys, cells).clamp(max=len(keys) - 1)] != cells
    cells = cells[torch.nonzero_static(is_absent, size=count)[:, 0]]
    return cells // nodes, cells % nodes


def negative_cases(name: str, graph: Graph, csr: CSR, setting: Setting) -> Iterator[Case]:
    count = 2 ** (20 - setting.shrink)

    def are_absent(cells: tuple[Tensor, Tensor]) -> bool:
        found = find_in_torch(graph.keys, graph.nodes, *cells)
        return len(found) == count and bool((found < 0).all())

    peers = setting.torch_peers(negatives_by_rejection, graph.keys, graph.nodes, count)
    ours, targets = partial(csr.sample_negatives, count), setting.targets({"fastest": 2})
    case = Case("sample_negatives", name, ours, peers, are_absent, 0, targets)
    if name == "uniform" and has_package("torch_geometric"):
        sampler = importlib.import_module("torch_geometric.utils").negative_sampling
        case.slow_peers["PyG"] = partial(sampler, torch.stack(graph.coo()), graph.nodes, count)
    yield case
    # A harder job than the peers', which may repeat a cell.
    distinct = partial(csr.sample_negatives, count, replace=False)
    yield Case("sample_negatives", f"{name}, distinct", distinct, peers, are_absent)


def csr_cases(setting: Setting) -> Iterator[Case]:
    for name, times in [*((name, 1) for name in GRAPHS), ("uniform", 10)]:
        graph = make_graph(name, setting.shrink, setting.device, times)
        name += "" if times == 1 else f" with {times} times the entries"
        shuffle = torch.randperm(len(graph.keys), device=setting.device)
        row, col = (ids[shuffle] for ids in graph.coo())
        yield build_case(name, graph, row, col, setting)
        if name.startswith("uniform"):
            yield build_case(f"{name}, sorted", graph, *graph.coo(), setting)
        csr = CSR.from_coo(row, col, graph.shape)
        yield from find_cases(name, graph, csr, setting)
        yield from negative_cases(name, graph, csr, setting)
