"""SpMM with values, and SDDMM, on sorted entries."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from benchmarks import cusparse
from benchmarks.graphs import GRAPHS, each_graph
from benchmarks.harness import Case
from benchmarks.peers import Setting
from benchmarks.segment import eighths, group_for, half_cases
from torch_ext import CSR


def gather_and_scatter(x: Tensor, values: Tensor, row: Tensor, col: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, row, x[col] * values[:, None])


def gather_and_dot(a: Tensor, b: Tensor, row: Tensor, col: Tensor) -> Tensor:
    return (a[row] * b[col]).sum(1)


def sampled_product(pattern: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.sparse.sampled_addmm(pattern, a, b.T, beta=0).values()  # type: ignore[no-any-return]


def spmm_cases(setting: Setting) -> Iterator[Case]:
    for name, graph in each_graph(setting):
        indptr, col = graph.csr(torch.int32)
        row, values = graph.coo()[0].int(), eighths(len(col), device=setting.device)
        matrix = torch.sparse_csr_tensor(indptr, col, values, graph.shape, check_invariants=False)
        csr = CSR.from_coo(row, col, graph.shape)
        for width in [16, 64, 128]:
            x = eighths(graph.nodes, width, device=setting.device)
            peers = setting.torch_peers(gather_and_scatter, x, values, row, col)
            peers["sparse.mm"] = partial(torch.sparse.mm, matrix, x)
            ours = partial(csr.spmm, x, values)
            targets = setting.targets({"fastest": 1} if name in GRAPHS else {})
            case = Case(
                group_for("spmm", name),
                f"{name}, {width} features",
                ours,
                peers,
                matrix @ x,
                0,
                targets,
            )
            yield case
            if setting.on_gpu:
                direct = cusparse.spmm_peers(indptr, col, values, x)
                yield replace(
                    case, group=group_for("spmm against cuSPARSE", name), peers=direct, targets={}
                )
            yield from half_cases(case, csr.spmm, x, values)


def sddmm_cases(setting: Setting) -> Iterator[Case]:
    for name, graph in each_graph(setting):
        indptr, col = graph.csr(torch.int32)
        row, zeros = graph.coo()[0].int(), torch.zeros(len(col), device=setting.device)
        pattern = torch.sparse_csr_tensor(indptr, col, zeros, graph.shape, check_invariants=False)
        csr = CSR.from_coo(row, col, graph.shape)
        for width in [16, 128]:
            a, b = (eighths(graph.nodes, width, device=setting.device) for _ in range(2))
            peers = setting.torch_peers(gather_and_dot, a, b, row, col)
            peers["sampled_addmm"] = partial(sampled_product, pattern, a, b)
            ours = partial(csr.sddmm, a, b)
            targets = setting.targets({"fastest": 1} if name in GRAPHS else {})
            case = Case(
                group_for("sddmm", name),
                f"{name}, {width} features",
                ours,
                peers,
                peers["eager"](),
                0,
                targets,
            )
            yield case
            yield from half_cases(case, csr.sddmm, a, b)
