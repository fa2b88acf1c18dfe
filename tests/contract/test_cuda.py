"""What every op promises on a GPU: streams, graphs, devices and asserts."""

import re

import pytest
import torch
from inputs import outputs
from op_table import every_differentiable_op, every_op, requiring_grad
from toolchain import python

import torch_ext

pytestmark = pytest.mark.gpu


def overwrite(call, source):
    for tensor, new in zip(call.tensors(), source.tensors(), strict=True):
        tensor.copy_(new)


@every_op
@pytest.mark.parametrize("n", [20, 400])
def test_graph_replay_sees_new_inputs(op, n):
    static = op.sized(n).to("cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = static(op.function)
    for _ in range(6):
        call = op.sized(n)
        overwrite(static, call)
        graph.replay()
        op.assert_equal(result, call(op.reference))


@pytest.mark.parametrize("is_captured", [False, True])
def test_the_kernels_after_a_reduction_wait_for_it(is_captured):
    # They start early. A long row goes through them all, and each call reuses the last's scratch.
    indptr = torch.tensor([3, 5, 900_000, 999_990], device="cuda")
    src = torch.zeros(1_000_000, 4, device="cuda")

    def results():
        return torch_ext.segment_reduce(src, indptr), torch_ext.segment_softmax(src, indptr)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = results()
    lengths = indptr.diff()[:, None].float()
    shares = torch.zeros_like(src)
    shares[3:999_990] = (1 / lengths).repeat_interleave(indptr.diff(), 0)
    for value in range(200):
        src.fill_(value % 13)
        captured[1].fill_(1)
        graph.replay()
        sums, softmax = captured if is_captured else results()
        assert sums.equal(lengths.expand_as(sums) * (value % 13))
        assert softmax.allclose(shares, atol=0)


@pytest.mark.slow
def test_the_first_calls_of_a_process_can_be_captured():
    # They load kernels, ask for occupancy, and opt in to more than 48 KB of shared memory.
    script = """
import torch, torch_ext
keys, queries = torch.arange(30_000).int().cuda(), torch.randint(30_000, (2**22,)).int().cuda()
ones, graph = torch.ones(29_999).cuda(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    found, sums = torch_ext.lower_bound(keys, queries), torch_ext.segment_reduce(ones, keys)
graph.replay()
print(found.int().equal(queries), sums.equal(ones))
"""
    done = python("-c", script)
    assert done.stdout.split() == ["True", "True"], done.stderr


@every_op
def test_runs_in_order_on_the_current_stream(op):
    for _ in range(4):
        call = op.sized(50)
        static, new = op.sized(50).to("cuda"), call.to("cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(5_000_000)
            overwrite(static, new)
            op.assert_equal(static(op.function), call(op.reference))


@every_op
def test_no_host_sync(op, syncs_raise):
    for call in op.samples():
        on_gpu = call.to("cuda")
        with syncs_raise():
            result = on_gpu(op.function)
        op.assert_equal(result, call(op.reference))


@every_differentiable_op
@pytest.mark.usefixtures("deterministic")
def test_deterministic_backward_has_no_host_sync(op, syncs_raise):
    call = op.sized(30)
    gradients = []
    for copy in [requiring_grad(op, call.to(device)) for device in ["cuda", "cpu"]]:
        with syncs_raise():
            gradients.append(torch.autograd.grad(copy(op.function).sum(), op.floats(copy)))
    op.assert_equal(*gradients)


@every_op
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_device_that_is_not_current(op):
    call = op.sized(200)
    result = call.to("cuda:1")(op.function)
    assert (outputs(result)[0].device.index, torch.cuda.current_device()) == (1, 0)
    op.assert_equal(result, call(op.reference))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("csr_find(t(0, 1, 1, 2), t(4, 5), t(3), t(4))", "row 3 is out of range for 3 rows"),
        ("csr_find(t(0, 1, 1, 2), t(4, 5), t(-1), t(4), sorted_indices=True)", "row -1 is out"),
        ("csr_find(t(0, 9), t(4, 5), t(0), t(4))", "gives row 0 the entries 0 to 9"),
        ("csr_lookup(t(0, 2), t(4, 5), t(1, 2), t(0), t(5), t(0, 7))", "edge_ids[1] is 7"),
        ("searchsorted(t(4, 5), t(4), sorter=t(2, 2))", "sorter holds 2"),
        ("segment_reduce(t(5.0, 6), t(0, 3))", "gives row 0 the entries 0 to 3"),
        ("segment_gather(t(5.0, 6), t(0, 2, 1), 2)", "gives row 1 the entries 2 to 1"),
        ("segment_softmax(t(5.0, 6), t(0, 2), edge_ids=t(0, 2))", "edge_ids[1] is 2, out of"),
        ("segment_gather(t(1.0, 2), t(0, 2, 4), 4, edge_ids=t(0, 0, 0, 0))", "be a permutation"),
        ("segment_softmax(many.float(), t(0, 9), edge_ids=many.clamp(min=1))", "be a permutation"),
        ("index_to_ptr(swapped(many, 777_777), 2**21)", "must ascend, but index[777778] is 777777"),
        ("index_to_ptr(swapped(many, 777_777) // 2, 2**20)", "must ascend, but index[777778]"),
        ("index_to_ptr(swapped(many, 4095).int() // 16, 2**17)", "must ascend, but index[4096]"),
        ("index_to_ptr(many // 16 - 1, 2**17)", "index[0] is -1"),
        ("index_to_ptr((many + 1) // 16, 2**17)", "index[2097151] is 131072, out of range"),
        (
            "pyg.GCNConv(1, 1).cuda()(t([0.0]), t([25], [0]))",
            "has the source 25, out of range for 1",
        ),
        ("scatter.scatter_sum(t(1.0, 2), t(7, 0), dim_size=3)", "index[0] is 7, out of range"),
        ("scatter.scatter_sum(t(1.0, 2), t(0, 7), dim_size=3)", "index[1] is 7, out of range"),
        ("scatter.scatter_mean(t(1.0, 2), t(0, -7), dim_size=3)", "index[1] is -7, out of range"),
        ("scatter.scatter_mean(many.float(), many, dim_size=2**21 - 1)", "index[2097151] is"),
        ("scatter.scatter_sum(many.float(), many, dim_size=2**21 - 1)", "index[2097151] is"),
        ("scatter.scatter_sum(many.float(), many - 1, dim_size=2**21)", "index[0] is -1"),
        ("scatter.gather(t(1.0, 2), t(0, 2))", "index[1] is 2, out of range"),
        ("index_to_ptr(t(0, 5, 1), 3)", "index[1] is 5, out of range for 3 rows"),
        ("index_to_ptr(torch.arange(3 << 20).cuda(), (3 << 20) - 1)", "index[3145727] is 3145727"),
        ("index_to_ptr(torch.arange(-1, 3 << 20).cuda(), 3 << 20)", "index[0] is -1"),
        ("index_to_ptr(torch.arange(999_983).repeat(2).cuda(), 10**6)", "index must ascend"),
        ("ptr_to_index(t(0, 3), 2)", "indptr[1] is 3, and must be from 0 to the size, 2"),
        ("CSR.from_coo(t(1), t(0), (2, 1)).sample_negative_cols(t(0, 1))", "row 1 is full"),
        ("CSR.from_coo(t(1), t(0), (2, 2)).sample_neighbors(t(5), 1)[0]", "row 5 is out of range"),
        (
            "CSR.from_coo(t(1), t(0), (2, 2)).sample_neighbors(t(1), 1, weights=t(-1.0))[0]",
            "sampling weight 0 is negative",
        ),
        ("HostFeatures(torch.ones(2, 3))[t(2)]", "row 2 is out of range for 2 rows of features"),
        ("neighbor_list(t([0.0, 0, 0]) / 0, 1, capacity=2)[0]", "point 0 has a coordinate that is"),
        ("cluster.knn_graph(t(1.0, 0).log(), 1)", "point 1 has a coordinate that is NaN"),
    ],
)
def test_a_bad_value_trips_a_device_assert(call, message):
    # An assert ruins the CUDA context, so each needs a process of its own.
    script = f"""
import torch, torch_ext{".pyg" * ("pyg" in call)}
t = lambda *values: torch.tensor(values, device="cuda")
many = torch.arange(2**21, device="cuda")
swapped = lambda ids, i: ids.index_copy(0, t(i, i + 1), ids[t(i + 1, i)])
torch_ext.{call}.cpu()
"""
    done = python("-c", script)
    assert done.returncode != 0
    # The device's own line. Python's error may come from whatever ran next, such as cuBLAS.
    assert re.search(r"thread: \[.*\] Assertion `.*` failed", done.stderr)
    assert message in done.stdout + done.stderr
