"""ShardedCSR beside a CSR of the whole graph. The functions without `test_` run on each rank."""

import copy
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from inputs import assert_close, assert_same
from ranks import KINDS, place_in, split_graph, summed
from torch import distributed
from torch.utils.checkpoint import checkpoint

from torch_ext import CSR
from torch_ext.distributed import ShardedCSR

pytestmark = pytest.mark.slow

NODE, ENTRY, SHARED = "node", "entry", "shared"
# Each is a call, and for each of its tensors what it has a row for and its other sizes.
CALLS = {
    "sum": (lambda g, x: g.spmm(x), [(NODE, 5)]),
    "a vector": (lambda g, x, w: g.spmm(x, w, "mean"), [(NODE,), (ENTRY,)]),
    "max": (lambda g, x, w: g.spmm(x, w, "max"), [(NODE, 2, 3), (ENTRY, 2)]),
    "features": (
        lambda g, x, e: g.spmm(x, e, combine="add", activation="relu"),
        [(NODE, 3), (ENTRY, 3)],
    ),
    "attention": (
        lambda g, q, k, v, b, e: g.attention(q, k, v, bias=b, edge=e, return_weights=True),
        [*[(NODE, 2, 3)] * 3, (ENTRY, 2), (ENTRY, 2, 3)],
    ),
    "gat": (
        lambda g, a, b, v: g.gat(a, b, v, negative_slope=0.1),
        [(NODE, 2), (NODE, 2), (NODE, 2, 4)],
    ),
    "gatv2": (
        lambda g, a, b, att, e: g.gatv2(a, b, att, edge=e),
        [(NODE, 2, 3), (NODE, 2, 3), (SHARED, 3), (ENTRY, 2, 3)],
    ),
}


def derivatives(call, graph, tensors, counts):
    """The results, and the first and second derivatives of a loss that sums over ranks."""
    tensors = [tensor.clone().requires_grad_() for tensor in tensors]
    results = call(graph, *tensors)
    results = results if isinstance(results, tuple) else (results,)
    loss = sum(result.sin().sum() for result in results)
    first = torch.autograd.grad(loss, tensors, retain_graph=True)
    with torch.autograd.set_multithreading_enabled(False):
        again = torch.autograd.grad(loss, tensors, create_graph=True)
    penalty = sum(
        x.square().sum() for x, is_counted in zip(again, counts, strict=True) if is_counted
    )
    return results, first, torch.autograd.grad(penalty, tensors)


def match_the_whole_graph(group, device, kind):
    row, col, is_mine, graph = split_graph(kind, group, device)
    whole = CSR.from_coo(row, col, graph.shape)
    assert_same(summed(torch.bincount(graph.nodes, minlength=41), group), torch.ones(41).long())
    assert_same(graph.degree(), whole.degree()[graph.nodes])
    sizes = {NODE: 41, ENTRY: len(row), SHARED: 2}
    own = {NODE: graph.nodes, ENTRY: is_mine, SHARED: slice(None)}
    for call, forms in CALLS.values():
        tensors = [torch.randn(sizes[of], *rest).double().to(device) for of, *rest in forms]
        kinds = [form[0] for form in forms]
        shares = [tensor[own[of]] for tensor, of in zip(tensors, kinds, strict=True)]
        counts = [of != SHARED for of in kinds]
        results, *gradients = found = derivatives(call, graph, shares, counts)
        assert_same(derivatives(call, graph, shares, counts), found)
        expected, *expected_gradients = derivatives(call, whole, tensors, counts)
        for actual, wanted, of in zip(results, expected, [NODE, ENTRY], strict=False):
            assert_close(actual, wanted[own[of]])
        for order in zip(gradients, expected_gradients, strict=True):
            for actual, wanted, of in zip(*order, kinds, strict=True):
                assert_close(summed(actual, group) if of == SHARED else actual, wanted[own[of]])


@pytest.mark.parametrize("kind", KINDS)
def test_values_and_derivatives_match_and_repeat(kind, on_ranks):
    on_ranks(match_the_whole_graph, kind)


def take_awkward_calls(group, device):
    row, col, is_mine, graph = split_graph("ranges", group, device)
    whole, x = CSR.from_coo(row, col, graph.shape), torch.randint(4, (41, 6), device=device).float()
    for table in [x.half(), x.bfloat16(), x.T.contiguous().T, x[:, :0], x[:1].expand(41, 6)]:
        assert_same(graph.spmm(table[graph.nodes]), whole.spmm(table)[graph.nodes])

    weights = torch.randint(4, row.shape, device=device).float()
    settled, moved = graph.at_owners(weights[is_mine])
    assert len(moved) == settled.nnz == graph.degree().sum()
    with torch.inference_mode():
        assert_same(settled.spmm(x[graph.nodes], moved), whole.spmm(x, weights)[graph.nodes])

    own = x[graph.nodes].requires_grad_()
    expected = whole.T.spmm(torch.ones_like(x))[graph.nodes]
    compiled = torch.compile(lambda x: graph.spmm(x + 1) * 1, backend="aot_eager")
    for run in [compiled, lambda x: checkpoint(graph.spmm, x, use_reentrant=False)]:
        assert_same(torch.autograd.grad(run(own).sum(), own)[0], expected)
    with torch.autograd.set_detect_anomaly(True):
        assert_same(torch.autograd.grad(graph.spmm(own).relu_().sum(), own)[0].shape, own.shape)

    for nodes in [0, 1]:
        tiny = ShardedCSR.from_coo(row[:nodes] * 0, row[:nodes] * 0, (nodes, nodes), group=group)
        assert (
            summed(tiny.spmm(x.new_ones(len(tiny.nodes))).sum(), group)
            == nodes * place_in(group)[1]
        )
    with pytest.raises(TypeError, match="cannot be copied or saved"):
        copy.deepcopy(graph)


def test_dtypes_layouts_modes_and_tiny_graphs(on_ranks):
    on_ranks(take_awkward_calls)


def differentiate_on_another_thread(group, device):
    row, col, _, graph = split_graph("ranges", group, device)
    x = torch.ones(len(graph.nodes), 2, device=device, requires_grad=True)
    loss, threads = graph.spmm(x).sum(), []
    loss.register_hook(lambda _: threads.append(threading.current_thread()))
    torch.autograd.grad(loss, x, create_graph=True)
    assert place_in(group)[1] == 1 or threads == [threading.current_thread()]
    with ThreadPoolExecutor(1) as pool:
        second_order = pool.submit(torch.autograd.grad, loss, x, create_graph=True)
        if place_in(group)[1] > 1:
            with pytest.raises(RuntimeError, match="thread of its forward pass"):
                second_order.result()
        (gradient,) = pool.submit(torch.autograd.grad, graph.spmm(x).sum(), x).result()
    assert_same(gradient[:, 0], CSR.from_coo(col, row, graph.shape).degree()[graph.nodes].float())


def test_a_second_derivative_needs_one_thread(on_ranks):
    on_ranks(differentiate_on_another_thread)


def drop_different_entries(group):
    rank, _ = place_in(group)
    nodes = torch.arange(200) + 200 * rank
    graph = ShardedCSR.from_coo(
        nodes, nodes, (600, 600), owner=torch.arange(600) // 200, group=group
    )
    ones = torch.ones(200, 1, 1)
    is_kept = graph.attention(ones, ones, ones, dropout=0.5).flatten() > 0
    assert summed(is_kept.long(), group).unique().tolist() == [0, 1, 2, 3]


def test_ranks_that_were_seeded_alike_drop_different_entries(on_three_ranks):
    on_three_ranks(drop_different_entries)


def send_each_row_once(group):
    rank, _ = place_in(group)
    row, col, _, graph = split_graph("scattered", group, "cpu")
    is_own = torch.isin(torch.arange(41), graph.nodes)
    needed = len(col[is_own[row] & ~is_own[col]].unique())
    x, steps = torch.ones(len(graph.nodes), 7, requires_grad=True), []

    class Work:
        def __init__(self, work):
            self.work = work

        def wait(self):
            steps.append("wait")
            self.work.wait()

    def send(
        output, given, received, sent, *arguments, real=distributed.all_to_all_single, **options
    ):
        steps.append((sum(received) - received[rank], sum(sent) - sent[rank]))
        return Work(real(output, given, received, sent, *arguments, **options))

    def spmm(csr, *arguments, real=CSR.spmm, **options):
        out = real(csr, *arguments, **options)
        if csr is graph._held.inner.csr:
            steps.append("inner")
            out.grad_fn.register_hook(lambda *_: steps.append("inner"))
        return out

    with (
        mock.patch.object(distributed, "all_to_all_single", send),
        mock.patch.object(CSR, "spmm", spmm),
    ):
        graph.spmm(x).sum().backward()
    assert steps[0][0] == steps[3][1] == needed * 7 * 4
    assert steps[1:3] == steps[4:] == ["inner", "wait"]


def test_each_boundary_row_travels_once_behind_the_inner_rows_work(on_three_ranks):
    on_three_ranks(send_each_row_once)


def share_the_work(group):
    rank, ranks = place_in(group)
    row = (torch.rand(30_000) ** 2 * 1000).long()
    graph = ShardedCSR.from_coo(row[rank::ranks], row[rank::ranks], (1000, 1000), group=group)
    assert graph.nodes.diff().unique().tolist() == [1]
    assert math.isclose(len(graph.nodes) + graph.degree().sum(), 31_000 / 3, rel_tol=0.02)


def test_the_default_ranges_have_equal_work(on_three_ranks):
    on_three_ranks(share_the_work)


def fail_together(group):
    is_odd_one = place_in(group)[0] == 1
    ids, graph = torch.arange(6), split_graph("ranges", group, "cpu")[3]
    x, values = torch.ones(len(graph.nodes), 2, 2), torch.ones(graph.nnz)

    def build(row=ids, col=ids, shape=(6, 6), owner=ids % 3):
        return ShardedCSR.from_coo(row, col, shape, owner=owner, group=group)

    def spmm(x=x, values=values, reduce="sum"):
        return graph.spmm(x, values, reduce)

    def gatv2(x_col=x, att=x[0], edge=None):
        return graph.gatv2(x, x_col, att, edge=edge)

    for call, change, error, message in [
        (
            build,
            {"col": ids + 1},
            IndexError,
            r"on rank 1: col\[5\] is 6, out of range for 6 nodes",
        ),
        (build, {"row": ids - 1}, IndexError, r"on rank 1: row\[0\] is -1"),
        (build, {"row": ids.float()}, TypeError, "on rank 1: row must be a tensor of int32"),
        (build, {"row": None}, TypeError, "on rank 1: row must be a tensor, got NoneType"),
        (build, {"row": ids[1:]}, ValueError, "on rank 1: row and col must be 1-D, as long as"),
        (build, {"shape": (6, 7)}, ValueError, r"on rank 1: shape must be \(nodes, nodes\)"),
        (build, {"shape": (7, 7), "owner": None}, ValueError, r"disagree.*\(6, 6\).*1.*\(7, 7\)"),
        (build, {"owner": ids.flip(0) % 3}, ValueError, "disagree.*owner=6 ids with the checksum"),
        (
            build,
            {"owner": ids},
            IndexError,
            r"on rank 1: owner\[3\] is 3, out of range for 3 ranks",
        ),
        (spmm, {"x": x[:, :1]}, ValueError, r"disagree.*x=\[\*, 2, 2\].*x=\[\*, 1, 2\]"),
        (spmm, {"x": x.double()}, ValueError, "disagree.*float32.*float64"),
        (spmm, {"x": x.clone().requires_grad_()}, ValueError, "disagree.*with a gradient"),
        (spmm, {"x": x[1:]}, ValueError, "on rank 1: x must have a row for each of the .* nodes"),
        (spmm, {"values": values[1:]}, ValueError, "on rank 1: values must have a row for each"),
        (spmm, {"values": None}, ValueError, "disagree"),
        (spmm, {"reduce": "most"}, ValueError, "disagree.*'sum'.*'most'"),
        (gatv2, {"att": x[0, :1]}, ValueError, "disagree.*att"),
        (gatv2, {"x_col": None}, TypeError, "on rank 1: x_col must be a tensor"),
    ]:
        with pytest.raises(error, match=f"torch_ext.ShardedCSR.*{message}"):
            call(**change) if is_odd_one else call()
        call()
    with pytest.raises(ValueError, match=r"disagree.*spmm.*gatv2"):
        gatv2() if is_odd_one else spmm()
    with pytest.raises(RuntimeError, match="reduce must be"):
        spmm(reduce="most")
    spmm()


def test_bad_input_on_one_rank_raises_on_all_and_they_can_go_on(on_three_ranks):
    on_three_ranks(fail_together)


def test_it_needs_a_process_group():
    with pytest.raises(RuntimeError, match=r"call torch\.distributed\.init_process_group first"):
        ShardedCSR.from_coo(torch.arange(2), torch.arange(2), (2, 2))
