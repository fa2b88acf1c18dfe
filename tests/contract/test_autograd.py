import pytest
import torch
from inputs import FLOATS, assert_same, name_of, outputs
from op_table import OPS, each_of, every_differentiable_op, requiring_grad
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import torch_ext


def as_function_of_floats(op, call):
    def function(*floats):
        given = dict(zip(op.differentiable, floats, strict=True))
        return op.function(*(given.get(i, arg) for i, arg in enumerate(call.args)), **call.kwargs)

    return function, tuple(op.floats(call))


@every_differentiable_op
def test_first_and_second_order(op, device):
    function, floats = as_function_of_floats(op, op.sized(4).to(device))
    floats = [torch.randn_like(x, dtype=torch.double, requires_grad=True) for x in floats]
    assert torch.autograd.gradcheck(function, floats, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(lambda *x: function(*x).square(), floats, nondet_tol=1e-9)


@every_differentiable_op
def test_gradient_matches_the_reference(op, device):
    for call in op.samples():
        if op.floats(call)[0].dtype not in (torch.float32, torch.float64):
            continue
        gradients = []
        for where, function in [(device, op.function), ("cpu", op.reference)]:
            copy = requiring_grad(op, call.to(where))
            result = copy(function)
            weights = (torch.arange(result.numel(), device=where) % 5.0).view(result.shape)
            gradients.append(torch.autograd.grad(result, op.floats(copy), weights))
        op.assert_equal(*gradients)


@each_of(op for op in OPS if len(op.differentiable) > 1)
def test_one_gradient_without_the_other(op, device):
    call = op.sized(9)
    both = requiring_grad(op, call.to(device))
    both(op.function).sum().backward()
    for index in op.differentiable:
        one = call.to(device)
        one.args[index].requires_grad_()
        one(op.function).sum().backward()
        assert_same(one.args[index].grad, both.args[index].grad)


@every_differentiable_op
def test_unsupported_modes_raise(op, device):
    function, floats = as_function_of_floats(op, op.sized(4).to(device))
    for dual in floats:
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
            function(*(forward_ad.make_dual(x, x) if x is dual else x for x in floats))
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(function, floats, floats)
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.grad(lambda *x: function(*x).sum())(*floats)


@every_differentiable_op
def test_checkpointing(op, device):
    function, floats = as_function_of_floats(op, requiring_grad(op, op.sized(9).to(device)))
    results = checkpoint(function, *floats, use_reentrant=False), function(*floats)
    assert_same(*(torch.autograd.grad(y.square().sum(), floats) for y in results))


@every_differentiable_op
def test_changing_a_saved_index_raises(op, device):
    call = requiring_grad(op, op.sized(9).to(device))
    result = call(op.function)
    call.args[1].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@each_of(op for op in OPS if not op.differentiable and op.name != "fill_")
def test_other_ops_take_tensors_that_require_grad(op, device):
    call = op.sized(9)
    result = call.to(device).map(lambda t: t.requires_grad_(t.is_floating_point()))(op.function)
    assert not any(output.requires_grad for output in outputs(result))
    assert_same(result, call(op.reference))


def gradient_of_one_hot_row(grad):
    """The gradient of three values, when every query but the last, a miss, finds the second."""
    indptr, indices = torch.tensor([0, 3], device=grad.device), torch.arange(3, device=grad.device)
    cols = torch.ones(len(grad), dtype=torch.long, device=grad.device)
    cols[-1] = 9
    values = grad.new_zeros(3, *grad.shape[1:]).requires_grad_()
    result = torch_ext.csr_lookup(indptr, indices, values, indptr[0], cols)
    return torch.autograd.grad(result, values, grad)[0]


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_lookup_gradient_accumulates_in_float32_and_ignores_misses(dtype, device):
    grad = torch.ones(4097, dtype=dtype, device=device)
    grad[-1] = float("nan")
    assert gradient_of_one_hot_row(grad).tolist() == [0, 4096, 0]


@pytest.mark.usefixtures("deterministic")
def test_deterministic_lookup_gradient_has_the_same_bits_everywhere(device):
    grad = torch.randn(5000, 3)
    in_query_order = torch.zeros(3)
    for row in grad[:-1]:
        in_query_order += row
    for _ in range(3):
        assert_same(gradient_of_one_hot_row(grad.to(device))[1], in_query_order)
