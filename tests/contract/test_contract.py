"""What every op promises in eager mode."""

import pytest
import torch
from inputs import AWKWARD_FORMS, assert_close, assert_same, outputs
from op_table import OPS, each_of, every_op, requiring_grad


def test_every_registered_op_has_a_row():
    names = torch._C._dispatch_get_all_op_names()
    registered = {name.partition("::")[2] for name in names if name.startswith("torch_ext::")}
    # The last three sync and are never traced. test_csr.py covers them.
    with_tensors = registered - {
        "_built_with_cuda",
        "_csr_from_coo",
        "_csr_from_csr",
        "_csr_from_saved",
    }
    assert with_tensors == {op.name for op in OPS}


@every_op
def test_has_its_own_kernels(op):
    for key in ["CPU", "CUDA", "Meta"]:
        assert torch._C._dispatch_has_kernel_for_dispatch_key(f"torch_ext::{op.name}", key)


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
        with pytest.raises(RuntimeError, match=f"torch_ext.{op.name.split('.')[0]}: .*{message}"):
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
    (assert_close if op.differentiable else assert_same)(result, call(op.reference))


@every_op
def test_inference_mode(op, device):
    call = op.sized(10)
    with torch.inference_mode():
        op.assert_equal(call.to(device)(op.function), call(op.reference))


@every_op
def test_thread_count_does_not_matter(op):
    call = op.sized(300)
    threads = torch.get_num_threads()
    try:
        for count in [1, 3]:
            torch.set_num_threads(count)
            op.assert_equal(call.to("cpu")(op.function), call(op.reference))
    finally:
        torch.set_num_threads(threads)


@every_op
@pytest.mark.slow
@pytest.mark.parametrize("form", [torch.clone, AWKWARD_FORMS[2]], ids=["plain", "transposed"])
def test_opcheck(op, form, device):
    # opcheck compares with NaN != NaN.
    call = op.sized(9).to(device).map(lambda t: form(t.nan_to_num()))
    call = requiring_grad(op, call)
    results = torch.library.opcheck(op.overload, call.args, call.kwargs)
    assert set(results.values()) == {"SUCCESS"}
