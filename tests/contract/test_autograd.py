import pytest
import torch
from inputs import FLOATS, assert_same, name_of, ops_called, outputs
from op_table import OPS, each_of, every_differentiable_op, requiring_grad
from op_table.attention import has_dropout
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import torch_ext


@every_differentiable_op
def test_first_and_second_order(op, device):
    function, floats = op.of_floats(op.sized(4).to(device))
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


# A degree of 0 gives _propagate zeros of another kind.
@each_of(op for op in OPS if op.differentiable and op.name != "_propagate")
def test_nothing_passes_through_an_entry_in_no_row(op, device):
    """Not even a NaN that its gradient brings. Every float is positive, so only such a 0 is one."""
    for call in op.samples():
        if has_dropout(op, call):
            continue
        function, floats = op.of_floats(call.to(device))
        floats = [
            (torch.rand_like(x, dtype=torch.double) + 1 + 9 * (i == 0))
            for i, x in enumerate(floats)
        ]
        result, pull_back = torch.func.vjp(function, *floats)
        poisoned, clean = (torch.where(result == 0, fill, result) for fill in [torch.nan, 0])
        torch.testing.assert_close(pull_back(poisoned), pull_back(clean))


@every_differentiable_op
def test_a_second_backward_pass_needs_retain_graph(op):
    result = requiring_grad(op, op.sized(9))(op.function).sum()
    result.backward(retain_graph=True)
    result.backward()
    with pytest.raises(RuntimeError, match="backward through the graph a second time"):
        result.backward()


@every_differentiable_op
def test_a_result_is_freed_without_the_collector(op):
    result = requiring_grad(op, op.sized(9))(op.function)
    memory = StorageWeakRef(result.untyped_storage())
    del result
    assert memory.expired()


def test_a_long_chain_of_nodes_is_freed_without_recursion():
    x, indptr = torch.ones(1, requires_grad=True), torch.arange(2)
    y = x
    for _ in range(200_000):
        y = torch_ext.segment_reduce(y, indptr)
    assert torch.autograd.grad(y, x) == (1,)
    del y


@every_differentiable_op
def test_checkpointing(op, device):
    function, floats = op.of_floats(requiring_grad(op, op.sized(9).to(device)))
    results = checkpoint(function, *floats, use_reentrant=False), function(*floats)
    assert_same(*(torch.autograd.grad(y.square().sum(), floats) for y in results))


# An extreme saves its positions instead.
@each_of(op for op in OPS if op.differentiable and op.name != "_scatter_extreme")
def test_changing_a_saved_index_raises(op, device):
    call = requiring_grad(op, op.sized(9).to(device))
    result = call(op.function)
    next(x for x in call.tensors() if not x.is_floating_point()).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@each_of(op for op in OPS if not op.differentiable and op.name != "fill_")
def test_other_ops_take_tensors_that_require_grad(op, device):
    call = op.sized(9)
    result = call.to(device).map(lambda t: t.requires_grad_(t.is_floating_point()))(op.function)
    assert not any(output.requires_grad for output in outputs(result))
    op.assert_equal(result, call(op.reference))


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


def test_lookup_gradient_has_the_same_bits_on_every_run(device):
    grad = torch.randn(200_000, 3, device=device)
    first = gradient_of_one_hot_row(grad)
    torch.testing.assert_close(first[1], grad[:-1].double().sum(0).float(), rtol=0, atol=0.05)
    for _ in range(3):
        assert_same(gradient_of_one_hot_row(grad), first)


def test_a_cpu_sums_the_lookup_gradient_in_query_order():
    grad = torch.randn(5000, 3)
    assert_same(gradient_of_one_hot_row(grad)[1], sum(grad[:-1]))


def test_only_the_gradients_that_are_asked_for_are_computed(device):
    csr = torch_ext.CSR.from_coo(*torch.randint(5, (2, 9), device=device), (5, 5))
    x, values = (torch.randn(size, device=device, requires_grad=True) for size in [(5, 2), 9])
    total = csr.spmm(x, values).sum()

    def backward_ops(wanted):
        return ops_called(lambda: torch.autograd.grad(total, wanted, retain_graph=True))

    assert backward_ops(values) == ["csr_sddmm"]
    assert "csr_sddmm" not in backward_ops(x)
