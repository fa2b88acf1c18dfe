"""torch.func and forward mode, on every op. The references go through plain autograd."""

import itertools

import pytest
import torch
from inputs import Call, assert_close, assert_same, largest_allocation, ops_called, outputs
from op_table import OPS, each_of, every_differentiable_op, every_op
from torch import func
from torch.autograd import forward_ad, functional

import torch_ext

# A missing batching rule is only a warning.
pytestmark = pytest.mark.filterwarnings("error:.*(performance drop|batching rule)")


def problem(op, device, call=None):
    """(ours, the reference, floats on the device, the same on the CPU)"""
    call = call or op.sized(4)
    ours, floats = op.of_floats(call.to(device))
    on_cpu = tuple(torch.randn(x.shape, dtype=torch.double) for x in floats)
    return ours, op.of_floats(call, op.reference)[0], tuple(x.to(device) for x in on_cpu), on_cpu


def loss(function):
    return lambda *floats: function(*floats).sin().sum()


def all_of(floats):
    return tuple(range(len(floats)))


def subsets(items):
    return [
        part for count in range(len(items)) for part in itertools.combinations(items, count + 1)
    ]


@every_differentiable_op
def test_grad_and_vjp(op, device):
    ours, reference, floats, on_cpu = problem(op, device)
    expected = functional.vjp(loss(reference), on_cpu)[1]
    assert_close(func.grad(loss(ours), all_of(floats))(*floats), expected)
    result, pull_back = func.vjp(ours, *floats)
    assert_close(pull_back(result.cos()), expected)


@every_differentiable_op
def test_jvp_and_dual_tensors(op, device):
    for call in [op.sized(4), *op.samples()][::3]:
        ours, reference, floats, on_cpu = problem(op, device, call)
        for varied in subsets(all_of(floats)):
            tangents = tuple(torch.randn_like(x) * (i in varied) for i, x in enumerate(on_cpu))
            expected = functional.jvp(reference, on_cpu, tangents)[1]
            tangents = tuple(tangent.to(device) for tangent in tangents)
            assert_close(func.jvp(ours, floats, tangents)[1], expected)
            with forward_ad.dual_level():
                duals = [
                    forward_ad.make_dual(x, tangents[i]) if i in varied else x
                    for i, x in enumerate(floats)
                ]
                assert_close(forward_ad.unpack_dual(ours(*duals)).tangent, expected)


@every_differentiable_op
@pytest.mark.parametrize("jacobian", [func.jacrev, func.jacfwd])
def test_jacobians(op, jacobian, device):
    ours, reference, floats, on_cpu = problem(op, device)
    assert_close(jacobian(ours, all_of(floats))(*floats), functional.jacobian(reference, on_cpu))


@every_differentiable_op
def test_hessians_in_every_order_of_modes(op, device):
    ours, reference, floats, on_cpu = problem(op, device)
    expected, every = functional.hessian(loss(reference), on_cpu), all_of(floats)
    assert_close(func.hessian(loss(ours), every)(*floats), expected)
    for outer, inner in itertools.product([func.jacrev, func.jacfwd], repeat=2):
        assert_close(outer(inner(loss(ours), every), every)(*floats), expected)


@every_differentiable_op
def test_torchs_own_checks_of_forward_mode_and_batched_gradients(op, device):
    ours, _, floats, _ = problem(op, device)
    floats = [x.requires_grad_() for x in floats]
    options = {"check_batched_grad": True, "fast_mode": True, "nondet_tol": 1e-9}
    assert torch.autograd.gradcheck(ours, floats, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(loss(ours), floats, check_fwd_over_rev=True, **options)


def with_tensors(op, call):
    def function(*tensors):
        remaining = iter(tensors)
        return call.map(lambda _: next(remaining))(op.function)

    return function


def stacked(results):
    return tuple(map(torch.stack, zip(*map(outputs, results), strict=True)))


@every_op
def test_vmap_over_any_of_the_tensors(op, device):
    examples = [op.sized(6).to(device).tensors() for _ in range(3)]
    function = with_tensors(op, op.sized(6))
    for number, varied in enumerate(subsets(all_of(examples[0]))):
        dims = tuple(-(number % 2) if i in varied else None for i in all_of(examples[0]))
        each = [
            [examples[0][i] if dim is None else x[i] for i, dim in enumerate(dims)]
            for x in examples
        ]
        together = [
            column[0] if dim is None else torch.stack(column, dim)
            for column, dim in zip(zip(*each, strict=True), dims, strict=True)
        ]
        actual = outputs(func.vmap(function, dims)(*together))
        op.assert_equal(actual, stacked(function(*map(torch.clone, one)) for one in each))


@every_differentiable_op
@pytest.mark.parametrize("size", [0, 1, 2])
def test_vmap_over_floats_of_every_shape(op, size, device):
    for call in list(op.samples())[size::3]:
        ours, _, floats, _ = problem(op, device, call)
        for varied in subsets(all_of(floats)):
            dims = tuple(0 if i in varied else None for i in all_of(floats))
            batch = [
                x if dim is None else torch.randn(size, *x.shape).to(x)
                for x, dim in zip(floats, dims, strict=True)
            ]
            actual = func.vmap(ours, dims)(*batch)
            assert actual.shape == (size, *ours(*floats).shape)
            for example, result in enumerate(actual):
                one = (x if dim is None else x[example] for x, dim in zip(batch, dims, strict=True))
                assert_close(result, ours(*one))


@every_differentiable_op
def test_per_sample_gradients_and_nested_vmaps(op, device):
    ours, _, floats, _ = problem(op, device)
    gradient = func.grad(loss(ours), all_of(floats))
    outer, inner = (
        torch.randn(size, *x.shape).to(x) for size, x in [(2, floats[0]), (3, floats[-1])]
    )

    def of_both(first, last):
        if len(floats) == 1:
            return gradient(first * last)
        return gradient(first, *floats[1:-1], last)

    actual = func.vmap(lambda first: func.vmap(lambda last: of_both(first, last))(inner))(outer)
    assert_close(actual, stacked(stacked(of_both(a, b) for b in inner) for a in outer))


# Which arguments a rule takes in one call, beside the floats.
QUERIES = {
    "csr_find": (2, 3),
    "csr_lookup": (3, 4),
    "_csr_lookup_backward": (3, 4),
    "bucketize": (0,),
}
QUERIES |= dict.fromkeys(["lower_bound", "upper_bound", "binary_search", "searchsorted"], (0, 1))


@each_of(op for op in OPS if op.differentiable or op.name in QUERIES)
def test_a_larger_batch_takes_no_more_calls(op):
    call = op.sized(6)
    for varied in subsets((*op.differentiable, *QUERIES.get(op.name, ()))):
        dims = tuple(0 if i in varied else None for i in all_of(call.args))

        def calls(size, dims=dims):
            args = zip(call.args, dims, strict=True)
            args = [x if dim is None else x.expand(size, *x.shape) for x, dim in args]
            return ops_called(lambda: func.vmap(op.function, dims)(*args, **call.kwargs))

        assert calls(2) == calls(5)


@every_op
def test_under_vmap_bad_input_is_refused_in_the_same_words(op):
    for call, message in op.bad():
        batch = [tensor.expand(2, *tensor.shape).clone() for tensor in call.tensors()]
        with pytest.raises(RuntimeError, match=f"torch_ext.{op.name_in_errors}: .*{message}"):
            func.vmap(with_tensors(op, call))(*batch)


def test_vmap_over_no_patterns(device):
    none = torch.zeros(0, 3, dtype=torch.long, device=device)
    result = func.vmap(torch_ext.index_to_ptr, (0, None))(none, 4)
    assert (result.shape, result.device.type) == ((0, 5), device)


def test_vmap_over_a_batch_of_sorters_and_rows_of_keys(device):
    keys, values = torch.randn(2, 3, 9, device=device), torch.randn(3, 5, device=device)
    call = Call(keys[0], values, sorter=keys[0].argsort())

    def search(keys, sorter):
        return torch_ext.searchsorted(keys, values, sorter=sorter)

    assert_same(func.vmap(search)(keys, keys.argsort())[0], call(torch.searchsorted))


def test_vmap_over_values_copies_no_keys(device):
    keys = torch.randn(4, 50_000, device=device).sort().values
    values = torch.randn(20, 4, 3, device=device)
    search = func.vmap(torch_ext.lower_bound, (None, 0))
    assert_same(search(keys, values), torch.stack([torch.searchsorted(keys, v) for v in values]))
    assert largest_allocation(lambda: search(keys, values)) < keys.nbytes


def test_vmap_under_autocast(device):
    csr = torch_ext.CSR.from_coo(*torch.tensor([[0, 0], [1, 0]], device=device), (1, 2))
    x = torch.tensor([[[1], [2]], [[3], [4]]], dtype=torch.bfloat16, device=device)
    with torch.autocast(device, torch.bfloat16):
        result = func.vmap(csr.spmm, (0, None))(x, torch.tensor([10.0, 1], device=device))
    assert (result.dtype, result.flatten().tolist()) == (torch.bfloat16, [21, 43])


def test_fill_refuses_a_tangent():
    with pytest.raises(NotImplementedError, match="forward-mode"):
        func.jvp(lambda x: torch_ext.fill_(x * 1, 2), (torch.ones(2),), (torch.ones(2),))
