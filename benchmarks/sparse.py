"""SpMM with values, and SDDMM, on sorted entries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from benchmarks import cusparse
from benchmarks.graphs import Graph, each_graph
from benchmarks.harness import Case, Run
from benchmarks.peers import Setting
from benchmarks.segment import bag_peer, eighths, group_for, half_cases
from torch_ext import CSR


def gather_and_scatter(x: Tensor, values: Tensor, row: Tensor, col: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, row, x[col] * values[:, None])


def gather_and_dot(row: Tensor, col: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return (a[row] * b[col]).sum(1)


def sampled_product(pattern: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.sparse.sampled_addmm(pattern, a, b.T, beta=0).values()  # type: ignore[no-any-return]


def graph_case(
    op: str,
    graph: str,
    width: int,
    setting: Setting,
    ours: Run,
    peers: dict[str, Run],
    right: Tensor,
) -> Case:
    targets = setting.targets({"fastest": 1})
    return Case(group_for(op, graph), f"{graph}, {width} features", ours, peers, right, 0, targets)


def in_each_form(graph: Graph, values: Tensor) -> tuple[Tensor, Tensor, Tensor, CSR]:
    """(row, col, torch's matrix, ours), all with int32 indices."""
    indptr, col = graph.csr(torch.int32)
    row = graph.coo()[0].int()
    matrix = torch.sparse_csr_tensor(indptr, col, values, graph.shape, check_invariants=False)
    return row, col, matrix, CSR.from_coo(row, col, graph.shape)


def cpu_spmm_peers(indptr: Tensor, col: Tensor, x: Tensor, values: Tensor) -> dict[str, Run]:
    """With a reduction named, `sparse.mm` takes another kernel, which only a CPU has."""
    matrix = torch.sparse_csr_tensor(indptr, col, values, (len(x), len(x)), check_invariants=False)
    reducing = partial(torch.sparse.mm, matrix, x, "sum")
    return {"sparse.mm with reduce": reducing, **bag_peer(indptr, col, x, values)}


def spmm_cases(setting: Setting) -> Iterator[Case]:
    for name, graph in each_graph(setting):
        values = eighths(len(graph.keys), device=setting.device)
        row, col, matrix, csr = in_each_form(graph, values)
        cpu_peers = partial(cpu_spmm_peers, matrix.crow_indices(), col)
        for width in [16, 64, 128]:
            x = eighths(graph.nodes, width, device=setting.device)
            peers = setting.torch_peers(gather_and_scatter, x, values, row, col)
            peers["sparse.mm"] = partial(torch.sparse.mm, matrix, x)
            peers |= (
                bag_peer(matrix.crow_indices(), col, x, values)
                if setting.on_gpu
                else cpu_peers(x, values)
            )
            ours = partial(csr.spmm, x, values)
            case = graph_case("spmm", name, width, setting, ours, peers, matrix @ x)
            yield case
            if setting.on_gpu:
                direct = cusparse.spmm_peers(matrix.crow_indices(), col, values, x)
                yield replace(case, group=group_for("spmm against cuSPARSE", name), peers=direct)
            target = 1.7 if setting.on_gpu and width == 128 else None
            yield from half_cases(
                case, csr.spmm, x, values, bfloat16_target=target, cpu_peers=cpu_peers
            )


def sddmm_cases(setting: Setting) -> Iterator[Case]:
    for name, graph in each_graph(setting):
        zeros = torch.zeros(len(graph.keys), device=setting.device)
        row, col, pattern, csr = in_each_form(graph, zeros)
        gathering = partial(setting.torch_peers, gather_and_dot, row, col)
        for width in [16, 128]:
            a, b = (eighths(graph.nodes, width, device=setting.device) for _ in range(2))
            peers = gathering(a, b)
            peers["sampled_addmm"] = partial(sampled_product, pattern, a, b)
            ours = partial(csr.sddmm, a, b)
            case = graph_case("sddmm", name, width, setting, ours, peers, peers["eager"]())
            yield case
            yield from half_cases(case, csr.sddmm, a, b, cpu_peers=gathering)
