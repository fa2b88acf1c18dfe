"""Sums and softmaxes over the rows of a graph. The peers get each entry's row ready-made."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import torch_ext
from benchmarks.graphs import GRAPHS, each_graph
from benchmarks.harness import Case, Run
from benchmarks.peers import Setting, dtype_text, has_package

TOLERANCE = 0.01


def eighths(*shape: int, device: torch.device) -> Tensor:
    """Numbers that every float dtype holds."""
    return torch.randint(-8, 9, shape, dtype=torch.float32, device=device).div_(8)


def group_for(group: str, graph: str) -> str:
    """So that a group's geometric mean is over the generated graphs alone."""
    return group if graph in GRAPHS else f"{group}, other graphs"


def half_cases(
    case: Case,
    function: Callable[..., Tensor],
    *floats: Tensor,
    bfloat16_target: float | None = None,
    cpu_peers: Callable[..., dict[str, Run]] | None = None,
) -> Iterator[Case]:
    """The same job in half precision, beside ours in float32.

    On a CPU it also runs beside `cpu_peers(*halves)`, whose sums must be in float32, as
    ours are.
    """
    for dtype in [torch.float16, torch.bfloat16]:
        halves = [tensor.to(dtype) for tensor in floats]
        ours = partial(function, *halves)
        group, name = f"{case.group.partition(',')[0]}, half", f"{case.name}, {dtype_text(dtype)}"
        peers = {"ours in float32": case.ours}
        targets = (
            {"fastest": bfloat16_target} if bfloat16_target and dtype == torch.bfloat16 else {}
        )
        moved = case.bytes_moved // 2
        half = Case(group, name, ours, peers, case.expected, moved, targets, tolerance=TOLERANCE)
        yield half
        if cpu_peers is not None and halves[0].is_cpu:
            peers = cpu_peers(*halves)
            yield replace(half, group=f"{group}, against torch", peers=peers, targets=case.targets)


def bag_peer(
    indptr: Tensor, col: Tensor, x: Tensor, values: Tensor | None = None
) -> dict[str, Run]:
    """`embedding_bag` is a sum over rows. On a CPU, torch generates machine code for it."""
    bags = partial(torch.nn.functional.embedding_bag, mode="sum", include_last_offset=True)
    return {"embedding_bag": partial(bags, col, x, indptr, per_sample_weights=values)}


def sum_by_index(src: Tensor, row: Tensor, rows: int) -> Tensor:
    return src.new_zeros(rows, src.shape[1]).index_add_(0, row, src)


def segment_cases(setting: Setting) -> Iterator[Case]:
    for name, graph in each_graph(setting):
        indptr, row = graph.csr(torch.int32)[0], graph.coo()[0].int()
        for width in [16, 128]:
            src = eighths(len(row), width, device=setting.device)
            peers = setting.torch_peers(sum_by_index, src, row, graph.nodes)
            peers["segment_reduce"] = partial(
                torch.segment_reduce, src, "sum", offsets=indptr, unsafe=True
            )
            bags = partial(bag_peer, indptr, torch.arange(len(row), out=torch.empty_like(row)))
            peers |= bags(src)
            expected = sum_by_index(src, row, graph.nodes)
            reduce = partial(torch_ext.segment_reduce, indptr=indptr)
            moved = src.nbytes + indptr.nbytes + expected.nbytes
            targets = setting.targets({"fastest": 1.8} if name == "rmat" else {})
            case = Case(
                group_for("segment sum", name),
                f"{name}, {width} features",
                partial(reduce, src),
                peers,
                expected,
                moved,
                targets,
            )
            yield case
            yield from half_cases(case, reduce, src, cpu_peers=bags)

    for width in [16, 128]:
        src = eighths(2 ** (24 - setting.shrink), width, device=setting.device)
        ours = partial(
            torch_ext.segment_reduce, src, torch.tensor([0, len(src)], device=src.device)
        )
        peers = {"eager": partial(src.sum, 0, keepdim=True)}
        yield Case(
            "segment sum, one range", f"{width} features", ours, peers, peers["eager"](), src.nbytes
        )


def softmax_cases(setting: Setting) -> Iterator[Case]:
    if not has_package("torch_geometric"):
        return
    in_pyg = importlib.import_module("torch_geometric.utils").softmax
    for name, graph in each_graph(setting):
        indptr, row = graph.csr(torch.int32)[0], graph.coo()[0]
        for heads in [1, 3, 6, 8, 12]:
            scores = eighths(len(row), heads, device=setting.device) * 4
            peers = setting.torch_peers(in_pyg, scores, row, None, graph.nodes)
            peers["eager by offsets"] = partial(in_pyg, scores, None, indptr.long())
            softmax = partial(torch_ext.segment_softmax, indptr=indptr)
            case = Case(
                group_for("softmax", name),
                f"{name}, {heads} head{'s' * (heads > 1)}",
                partial(softmax, scores),
                peers,
                peers["eager"](),
                2 * scores.nbytes + indptr.nbytes,
                setting.targets({"fastest": 4 if heads in (1, 8) else 5} if name in GRAPHS else {}),
                tolerance=1e-5,
            )
            yield case
            yield from half_cases(case, softmax, scores)
