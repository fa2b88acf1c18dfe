"""torch_ext.scatter, beside a loop over every group."""

import itertools
import random
from math import inf, nan

import pytest
import torch
from inputs import (
    assert_close,
    assert_same,
    first_output,
    ops_called,
    outputs,
)

from torch_ext import CSR, scatter

REDUCTIONS = ["sum", "mul", "mean", "min", "max"]
STATISTICS = ["std", "logsumexp", "softmax", "log_softmax"]


def of_group(name, members, start, rounding):
    """`start` is what `out` holds, or None."""
    everything = members if start is None else torch.cat([start[None], members])
    if name == "mean":
        mode = None if members.is_floating_point() else rounding
        return everything.sum().div(max(len(members), 1), rounding_mode=mode)
    if name == "std":
        squares = (members - members.mean()).square().sum() + (start or 0)
        return (squares / (max(len(members) - 1, 1) + 1e-6)).sqrt()
    if name == "mul":
        return everything.prod()
    if len(everything) == 0:
        return torch.tensor(0)
    return everything.logsumexp(0) if name == "logsumexp" else getattr(torch, name)(everything)


def by_loops(name, src, index, dim, size, out=None, rounding="floor"):
    """(the result, the first position of each), for an index as large as `src`."""
    lines, ids = src.movedim(dim, -1), index.movedim(dim, -1)
    is_by_entry = "softmax" in name
    result = lines.new_zeros(lines.shape if is_by_entry else (*lines.shape[:-1], size))
    positions = torch.full(result.shape, lines.shape[-1])
    for line in itertools.product(*map(range, lines.shape[:-1])):
        for group in range(size):
            places = (ids[line] == group).nonzero()[:, 0]
            members = lines[line][places]
            if is_by_entry:
                result[line][places] = getattr(members, name)(0)
                continue
            start = None if out is None else out.movedim(dim, -1)[line][group]
            result[line][group] = value = of_group(name, members, start, rounding)
            if (members == value).any() and (start is None or start != value):
                positions[line][group] = places[members == value][0]
    return result.movedim(-1, dim), positions.movedim(-1, dim)


def draw(seed, dtypes):
    chooser = random.Random(seed)
    torch.manual_seed(seed)
    shape = [chooser.choice([0, 1, 2, 3, 3, 5, 5, 6]) for _ in range(chooser.randint(1, 3))]
    src = torch.randint(-3, 4, shape).to(chooser.choice(dtypes))
    return chooser, src, chooser.randrange(len(shape)), chooser.randint(1, 4)


def start_for(chooser, src, dim, size):
    shape = [*src.shape[:dim], size, *src.shape[dim + 1 :]]
    return chooser.choice([None, torch.randint(1, 3, shape).to(src.dtype)])


def moved(device, *tensors):
    return [None if x is None else x.to(device, copy=True) for x in tensors]


@pytest.mark.parametrize("name", REDUCTIONS + STATISTICS)
def test_any_dimension_broadcast_dtype_and_out(name, device):
    dtypes = [torch.float32, torch.float64] + [torch.int32, torch.int64] * (name in REDUCTIONS)
    for seed in range(120):
        chooser, src, dim, size = draw(seed, dtypes)
        if src.dim() == 1 or chooser.random() < 0.4:
            index = torch.randint(size, (src.shape[dim],))
            whole = index.view([n if d == dim else 1 for d, n in enumerate(src.shape)])
        else:
            shape = [chooser.choice([n, n, 1]) for n in src.shape][: chooser.randint(2, 3)]
            index = torch.randint(size, shape)
            whole = index.view(shape + [1] * (src.dim() - len(shape)))
        whole = whole.expand_as(src)
        out = None if "softmax" in name else start_for(chooser, src, dim, size)
        expected = by_loops(name, src, whole, dim, size, out)

        src, index, whole, out = moved(device, src, index, whole, out)
        index = chooser.choice([index, index.int(), whole])
        options = {"dim_size": size} if out is None else {"out": out}
        dim = chooser.choice([dim, dim - src.dim()])
        actual = outputs(getattr(scatter, f"scatter_{name}")(src, index, dim, **options))
        assert_close(actual, expected[: len(actual)])
        assert out is None or actual[0] is out
        assert actual[0].is_contiguous()


@pytest.mark.parametrize("name", ["sum", "mean", "min", "max"])
def test_segments_and_gathers(name, device):
    for seed in range(120):
        chooser, src, dim, size = draw(seed, [torch.float32, torch.float64, torch.int64])
        length, leading = src.shape[dim], [chooser.choice([n, 1]) for n in src.shape[:dim]]
        indptr = torch.randint(length + 1, (*leading, size + 1)).sort().values
        # Groups 0 and size + 1 are the entries in no range.
        index = (indptr[..., None, :] <= torch.arange(length)[:, None]).sum(-1)
        whole = index.view(*index.shape, *[1] * (src.dim() - dim - 1)).expand_as(src)
        out = start_for(chooser, src, dim, size + 2)
        padded = by_loops(name, src, whole, dim, size + 2, rounding="trunc")
        with_out = by_loops(name, src, whole, dim, size + 2, out, "trunc")

        src, indptr, index, out = moved(device, src, indptr, index, out)
        actual = outputs(getattr(scatter, f"segment_{name}_csr")(src, indptr))
        assert_close(actual, tuple(x.narrow(dim, 1, size) for x in padded[: len(actual)]))
        by_index = outputs(getattr(scatter, f"segment_{name}_coo")(src, index, out, size + 2))
        assert_close(by_index, with_out[: len(actual)])

        spread = padded[0].gather(dim, whole)
        assert_same(scatter.gather_coo(padded[0].to(device), index), spread)
        into = scatter.gather_csr(actual[0], indptr, torch.full_like(src, 9))
        assert_close(into, spread.masked_fill((whole == 0) | (whole == size + 1), 9))


def test_sizes_come_from_the_index(t):
    assert scatter.scatter(t([1, 2, 4]), t([2, 0, 2])).tolist() == [2, 0, 5]
    assert scatter.scatter(t([]), t([], torch.long)).shape == (0,)
    assert scatter.gather_csr(t([5.0, 6]), t([0, 2, 3])).tolist() == [5, 5, 6]
    assert scatter.scatter_sum(t([True, True, False]), t([0, 0, 1])).tolist() == [True, False]


def test_logsumexp_of_masked_scores_and_into_out(t, mode):
    logsumexp = mode(lambda *args, **options: scatter.scatter_logsumexp(*args, **options))
    scores = t([-inf, -inf, -inf, 3]).requires_grad_()
    result = logsumexp(scores, t([0, 0, 1, 1]), dim_size=2)
    assert result.tolist() == [-inf, 3]
    assert torch.autograd.grad(result[1], scores)[0].tolist() == [0, 0, 0, 1]
    result = logsumexp(t([1.0, 2, 3]), t([0, 0, 2]), out=t([-7.0, -7, 4]))
    assert result.tolist() == pytest.approx([2.3134, -7, 4.3133], abs=1e-4)


def test_the_gradient_of_a_product_with_zeros(t, mode):
    src = t([0.0, 3, 5, 2, 0, 0]).requires_grad_()
    mode(scatter.scatter_mul)(src, t([0, 0, 0, 1, 1, 1]), dim_size=2).sum().backward()
    assert src.grad.tolist() == [15, 0, 0, 0, 0, 0]


def test_a_zero_wins_against_an_overflow_and_not_against_infinity(t):
    products = scatter.scatter_mul(t([0, 1e30, 1e30, 0, inf]), t([0, 0, 0, 1, 1]))
    assert_same(products, t([0, nan]))


@pytest.mark.slow
def test_sizes_from_the_device_in_compiled_code(t, compile_afresh):
    def shares(src, index, indptr):
        sums = scatter.scatter_sum(scatter.scatter_softmax(src, index), index)
        return sums, scatter.gather_csr(src, indptr)

    results = compile_afresh(shares, backend="aot_eager")(t([2.0, 2]), t([1, 1]), t([0, 1, 3]))
    assert [result.tolist() for result in results] == [[0, 1], [2, 2, 2]]


def test_means_of_a_batch_of_ranges(t, mode):
    src = t([[0.0, 1, 2, 3], [4, 5, 6, 7]]).requires_grad_()
    means = mode(scatter.segment_csr)(src, t([[0, 1, 1, 4], [0, 2, 4, 4]]), reduce="mean")
    assert means.tolist() == [[0, 0, 2], [4.5, 6.5, 0]]
    means.sum().backward()
    assert_close(src.grad, t([[1, 1 / 3, 1 / 3, 1 / 3], [0.5] * 4]))


@pytest.mark.filterwarnings("error:.*(performance drop|batching rule)")
@pytest.mark.parametrize("name", REDUCTIONS + STATISTICS)
@pytest.mark.parametrize("index", [[2, 0, 2, 2], [[2, 0, 2, 2], [1, 1, 0, 0]]], ids=["1-D", "2-D"])
def test_every_derivative_and_transform(name, index, t, device):
    def function(src, *start):
        options = {"out": start[0] + 0} if start else {"dim_size": 4}
        return first_output(getattr(scatter, f"scatter_{name}"))(src, t(index), 1, **options)

    src, start = (torch.rand(2, 4, dtype=torch.double, device=device) + 0.5 for _ in range(2))
    if name == "mul":
        src[0, 2] = src[0, 3] = src[1, 0] = 0
    for inputs in [[src]] + [[src, start]] * ("softmax" not in name):
        inputs = [x.requires_grad_() for x in inputs]
        assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)
    batch = torch.rand(3, 2, 4, device=device)
    gradient = torch.func.grad(lambda x: function(x).sin().sum())
    assert_close(torch.vmap(gradient)(batch), torch.stack([gradient(x) for x in batch]))


@pytest.mark.slow
@pytest.mark.parametrize("name", REDUCTIONS + STATISTICS)
def test_one_compiled_graph_for_many_sizes(name, device, compile_afresh):
    def function(src, index, like):
        return getattr(scatter, f"scatter_{name}")(src, index, 0, dim_size=like.shape[0])

    compiled = compile_afresh(function, backend="aot_eager", dynamic=True)
    for count, stance in [(20, "default"), (33, "fail_on_recompile")]:
        src = torch.randn(count, 6, device=device, requires_grad=True)
        arguments = src, torch.randint(count // 4, (count,), device=device), torch.empty(count // 4)
        with torch.compiler.set_stance(stance):
            results = [outputs(form(*arguments))[0] for form in (compiled, function)]
        assert_close(*((x, *torch.autograd.grad(x.sin().sum(), src)) for x in results))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_torchscript_compiles_every_function(t):
    scripted = {name: torch.jit.script(getattr(scatter, name)) for name in scatter.__all__}
    assert scripted["scatter_max"](t([1.0, 5]), t([0, 0]))[1].tolist() == [1]


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.int8, torch.int64])
def test_gather_is_index_select(dim, dtype, t, device):
    src, index = torch.randint(99, (3, 5, 7), device=device).to(dtype), t([2, 0, 2, 2])
    assert_same(scatter.gather(src, index, dim), src.index_select(dim, index))


@pytest.mark.gpu
@pytest.mark.parametrize("name", REDUCTIONS + STATISTICS)
@pytest.mark.parametrize("size", [4, 200_000], ids=["atomics", "grouped"])
def test_with_a_size_nothing_waits_for_the_gpu(name, size, syncs_raise):
    src, index = torch.rand(9, 8).cuda().requires_grad_(), torch.randint(4, (9, 8)).cuda()
    for ids in [index, index[:, 0]]:
        with syncs_raise():
            result = first_output(getattr(scatter, f"scatter_{name}"))(src, ids, 0, dim_size=size)
            (gradient,) = torch.autograd.grad(result.sum(), src)
        assert gradient.isfinite().all()


@pytest.mark.parametrize("name", REDUCTIONS + STATISTICS)
@pytest.mark.parametrize("bad", [-1, 3])
def test_an_index_out_of_range_is_named(name, bad):
    dtypes = [torch.float32, torch.float64] + [torch.int64] * (name in REDUCTIONS)
    for dtype, index in itertools.product(dtypes, [[0, bad], [[0, bad], [0, 0]]]):
        src = torch.ones(2, 2, dtype=dtype)
        with pytest.raises(IndexError, match=rf"index\[1\] is {bad}, out of range .* of 3"):
            getattr(scatter, f"scatter_{name}")(src, torch.tensor(index), 1, dim_size=3)


def test_other_bad_input_is_refused_and_out_is_kept():
    src, index, out = torch.ones(3, 2), torch.tensor([0, 2, 1]), torch.zeros(2, 2)
    for call, message in [
        (lambda: scatter.scatter(src, index, 1), r"index of shape \[3\] does not broadcast"),
        (lambda: scatter.scatter(src, index, 2), "dim is 2, out of range"),
        (lambda: scatter.scatter(src, index.float(), 0), "dtype of index"),
        (lambda: scatter.scatter(src, index, 0, reduce="median"), "got 'median'"),
        (lambda: scatter.scatter(src, index, 0, out[:, :1]), r"out must have the shape \[2, 2\]"),
        (lambda: scatter.scatter(src, index, 0, out.double()), "out must have the dtype of src"),
        (lambda: scatter.scatter(src, index, 0, out), r"index\[1\] is 2"),
        (lambda: scatter.scatter_softmax(src.long(), index, 0), "dtype of src must be float16"),
        (lambda: scatter.segment_coo(src, index), "must ascend"),
        (lambda: scatter.segment_csr(src, index), "gives row 1 the entries 2 to 1"),
        (lambda: scatter.segment_max_csr(src, index), "indptr|must ascend"),
        (lambda: scatter.segment_csr(src.long(), index.sort()[0] * 2), "indptr"),
        (lambda: scatter.gather(src, index + 1), r"index\[1\] is 3"),
    ]:
        with pytest.raises((RuntimeError, IndexError, ValueError), match=message):
            call()
    assert not out.any()


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("combine", ["mul", "add"])
@pytest.mark.parametrize("activation", [None, "relu"])
@pytest.mark.parametrize("heads", [None, (), (1,), (2,), (2, 4)], ids=str)
def test_spmm_with_features_on_the_entries(reduce, combine, activation, heads, device):
    row, col = (
        torch.randperm(35, device=device)[:20].div(7).long(),
        torch.randperm(20, device=device),
    )
    x = torch.randn(20, 2, 4, dtype=torch.double, device=device, requires_grad=True)
    terms, values = x[col], None
    if heads is not None:
        values = torch.randn(20, *heads, dtype=torch.double, device=device, requires_grad=True)
        terms = getattr(terms, combine)(values.view(*values.shape, *[1] * (2 - len(heads))))
    expected = scatter.scatter(terms.relu() if activation else terms, row, 0, None, 6, reduce)
    csr = CSR.from_coo(row, col, (6, 20))
    actual = csr.spmm(x, values, reduce, combine=combine, activation=activation)
    inputs = [x] if values is None else [x, values]
    assert_close(*((y, *torch.autograd.grad(y.sin().sum(), inputs)) for y in (actual, expected)))
    calls = ops_called(lambda: csr.spmm(x, values, reduce, combine=combine, activation=activation))
    assert ("_combined_sum" in calls) == (heads == (2, 4) and reduce != "max")
