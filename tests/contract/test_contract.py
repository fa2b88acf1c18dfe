"""What every op promises in eager mode."""

import pytest
import torch
from inputs import (
    AWKWARD_FORMS,
    SUBCLASSES,
    assert_close,
    assert_same,
    outputs,
    poisoned_memory,
    threads,
)
from op_table import OPS, each_of, every_op, requiring_grad
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

# These read no tensor, and only call other ops. The tests of their Python functions cover them.
COMPOSITES = {"_edge_groups", "_spmm", "_gather", "_gather_csr", "_softmax", "_log_softmax"}
COMPOSITES |= {f"_scatter{kind}" for kind in ["", "_with_args", "_std", "_logsumexp"]}
COMPOSITES |= {"_segment_csr", "_segment_csr_with_args", "_propagate_with_maps", "_attend", "_gat"}
COMPOSITES |= {"_linear_maps", "_grid_cluster"}


def ops_with_tensors():
    names = torch._C._dispatch_get_all_op_names()
    registered = {name.partition("::")[2] for name in names if name.startswith("torch_ext::")}
    return registered - {"_built_with_cuda", "_reuse_graphs", "_keep_to_this_thread"} - COMPOSITES


def test_every_registered_op_has_a_row():
    # These sync and are never traced. The tests of CSR cover them.
    checking = {"_csr_from", "_csr_from_coo", "_csr_from_csr", "_csr_from_saved"}
    # So do the tests of CSR.select_rows, of the loaders and of HostFeatures.
    checking |= {"_select_rows", "_sample_subgraph", "_view_on_gpu"}
    # These wait to learn their sizes. tests/points covers them.
    checking |= {"_unpadded_neighbor_list", "_radius", "_knn", "_nearest", "_fps", "_graclus"}
    assert ops_with_tensors() - checking == {op.name for op in OPS}


@pytest.mark.parametrize("name", sorted(ops_with_tensors()))
def test_no_kernel_comes_before_a_subclass_has_had_its_turn(name):
    key = "CompositeImplicitAutograd"
    assert not torch._C._dispatch_has_kernel_for_dispatch_key(f"torch_ext::{name}", key)


@every_op
def test_matches_the_reference(op, device):
    for call in op.samples():
        result = call.to(device)(op.function)
        assert {output.device.type for output in outputs(result)} == {device}
        op.assert_equal(result, call(op.reference))


@every_op
@pytest.mark.parametrize("form", AWKWARD_FORMS)
def test_layout_does_not_matter(op, form, device):
    for call in op.samples():
        op.assert_equal(call.to(device).map(form)(op.function), call(op.reference))


@every_op
@pytest.mark.parametrize("subclass", SUBCLASSES.values(), ids=SUBCLASSES)
def test_tensor_subclasses(op, subclass, device):
    for call in [op.sized(9), *op.samples()][::4]:
        result = outputs(call.to(device).map(subclass)(op.function))
        plain = tuple(output.clone().as_subclass(torch.Tensor) for output in result)
        op.assert_equal(plain, outputs(call(op.reference)))


@every_op
def test_fake_tensors(op, device):
    def description(result):
        return [(x.shape, x.dtype, x.stride(), x.device) for x in outputs(result)]

    for call in [op.sized(9), *op.samples()][::4]:
        real = call.to(device)
        with FakeTensorMode() as fakes:
            faked = real.map(fakes.from_tensor)(op.function)
        assert description(faked) == description(real(op.function))


@every_op
@pytest.mark.parametrize("tracing_mode", ["real", "fake", "symbolic"])
def test_make_fx(op, tracing_mode, device):
    example, call = op.sized(9).to(device), op.sized(9)

    def function(tensors):
        remaining = iter(tensors)
        return example.map(lambda _: next(remaining))(op.function)

    traced = make_fx(function, tracing_mode=tracing_mode)(example.tensors())
    op.assert_equal(traced(call.to(device).tensors()), call(op.reference))


@every_op
def test_poisoned_memory(op, device):
    for call in op.samples():
        expected, on_device = call(op.reference), call.to(device)
        with poisoned_memory():
            op.assert_equal(on_device(op.function), expected)


@every_op
def test_expanded_tensors(op, device):
    def repeat_first(tensor):
        is_permutation = tensor.dim() == 1 and tensor.sort().values.equal(
            torch.arange(len(tensor), device=tensor.device)
        )
        return tensor if is_permutation else tensor[:1].expand(tensor.shape)

    call = op.sized(20)
    op.assert_equal(
        call.to(device).map(repeat_first)(op.function), call.map(repeat_first)(op.reference)
    )


@every_op
def test_leaves_its_inputs_alone(op, device):
    call = op.sized(20)
    copy = call.to(device)
    result = copy(op.function)
    for before, after in zip(call.tensors(), copy.tensors(), strict=True):
        assert after is result or before.nan_to_num().equal(after.cpu().nan_to_num())


@every_op
def test_meta_agrees_with_the_real_call(op):
    for call in op.samples():
        results = (outputs(call.to(where)(op.function)) for where in ["cpu", "meta"])
        for real, meta in zip(*results, strict=True):
            assert (meta.shape, meta.dtype, meta.stride()) == (
                real.shape,
                real.dtype,
                real.stride(),
            )


@every_op
@pytest.mark.parametrize("where", ["cpu", "meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bad_input_is_refused(op, where):
    for call, message in op.bad():
        with pytest.raises(RuntimeError, match=f"torch_ext.{op.name_in_errors}: .*{message}"):
            call.to(where)(op.function)


@each_of(op for op in OPS if len(op.sized(5).tensors()) > 1)
@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_mixed_devices_are_refused(op, other):
    call = op.sized(5)
    for moved in call.tensors():
        mixed = call.map(
            lambda tensor, moved=moved: tensor.to(other) if tensor is moved else tensor
        )
        with pytest.raises(RuntimeError, match="must be on the device of"):
            mixed(op.function)


@every_op
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_lowers_no_precision(op, dtype, device):
    call = op.sized(30).map(lambda t: t * 1.0009765625 if t.dtype == torch.float32 else t)
    with torch.autocast(device, dtype):
        result = call.to(device)(op.function)
    may_round = op.differentiable or not op.is_exact
    (assert_close if may_round else assert_same)(result, call(op.reference))


@every_op
def test_inference_mode(op, device):
    call = op.sized(10)
    with torch.inference_mode():
        op.assert_equal(call.to(device)(op.function), call(op.reference))


@every_op
def test_thread_count_does_not_matter(op):
    # Far past the sizes at which a kernel takes a second thread, and with sums that round.
    for n in (4**power for power in range(4, 10)):
        call = op.sized(n)
        if (
            max(x.numel() for x in [*call.tensors(), *outputs(call.to("meta")(op.function))])
            > 2**17
        ):
            break
    for tensor in op.floats(call):
        tensor.normal_()
    results = []
    for count in [1, 3]:
        with threads(count):
            results.append(call.to("cpu")(op.function))
    assert_same(*results)


@every_op
@pytest.mark.slow
@pytest.mark.parametrize("form", [torch.clone, AWKWARD_FORMS[2]], ids=["plain", "transposed"])
def test_opcheck(op, form, device):
    # opcheck compares with NaN != NaN.
    call = op.sized(9).to(device).map(lambda t: form(t.nan_to_num()))
    call = requiring_grad(op, call)
    results = torch.library.opcheck(op.overload, call.args, call.kwargs)
    assert set(results.values()) == {"SUCCESS"}
