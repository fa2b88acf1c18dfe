"""Scatters by atomics and by groups: which a call takes, its rounding and its bits."""

from functools import partial
from math import inf, nan

import pytest
import torch
from inputs import (
    FLOATS,
    assert_close,
    assert_same,
    first_output,
    name_of,
    ops_called,
    outputs,
    threads,
)

from torch_ext import scatter

# By atomics; by atomics on a GPU alone; and grouped on both devices.
EACH_WAY = [1, 8, 100_000]


@pytest.mark.parametrize("width", EACH_WAY)
@pytest.mark.parametrize("name", ["scatter_min", "scatter_max"])
def test_an_extreme_of_zero_has_the_sign_of_its_winner(name, width, t):
    loser = 1.0 if name == "scatter_min" else -1.0
    src = t([loser, 0.0, loser, -0.0, 0.0, -0.0, -0.0, 0.0])[:, None].expand(-1, width)
    values, positions = getattr(scatter, name)(src, t([0, 0, 1, 1, 2, 2, 3, 3]), 0, dim_size=5)
    assert positions[:, -1].tolist() == [1, 3, 4, 6, 8]
    assert_same(1 / values, t([inf, -inf, inf, -inf, inf])[:, None].expand_as(values))


@pytest.mark.parametrize("width", EACH_WAY)
def test_numbers_that_are_not_finite_tiny_or_huge(width, t):
    groups = [[inf, 1], [-inf, 1], [inf, -inf], [nan, inf], [3e38, 3e38], [1e-44, 1e-44]]
    groups += [[-inf, -inf], [1e30, -1e30], [-0.0, 0.0]]
    pairs = t(groups)[..., None].expand(-1, -1, width)
    arguments = pairs.flatten(0, 1), t([i // 2 for i in range(2 * len(groups))]), 0
    assert_same(scatter.scatter_sum(*arguments), pairs.sum(1))
    values, positions = scatter.scatter_max(*arguments)
    assert_same(values, pairs.amax(1))
    assert positions[:, 0].tolist() == [0, 3, 4, 6, 8, 10, 12, 14, 16]
    is_masked = (pairs == -inf).all(1, keepdim=True)
    softmax = pairs.softmax(1).masked_fill(is_masked, 0).flatten(0, 1)
    assert_close(scatter.scatter_softmax(*arguments), softmax)


def test_groups_of_any_magnitude_are_each_accurate(device):
    index = torch.randint(70, (5000,), device=device)
    src = (torch.randn(5000, device=device).double() * 10.0 ** (index - 35).double()).float()
    exact = torch.zeros(70, dtype=torch.double, device=device).index_add(0, index, src.double())
    sums = scatter.scatter_sum(src, index)
    torch.testing.assert_close(sums, exact.float(), rtol=2e-7, atol=0)
    assert_same(scatter.scatter_sum(src.flip(0), index.flip(0)), sums)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("count", [63, 64, 65, 277])
def test_a_term_of_every_exponent_beside_the_largest(count, width, device):
    # Each is alone in its group, so nothing may be lost on either side of the large terms' limit.
    scales = 2.0 ** torch.linspace(-149, 126, count, dtype=torch.double).round()[:, None]
    src = (scales * torch.tensor([1, -(2 - 2**-23), 0, 1 + 2**-23])[:width]).float().to(device)
    index = torch.randperm(count, device=device)
    assert_same(scatter.scatter_sum(src, index, 0)[index], src)
    assert_same(scatter.scatter_max(src, index, 0)[0][index], src)
    assert_close(scatter.scatter_softmax(src, index, 0), torch.ones_like(src))


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("width", [1, 4, 20])
def test_long_lists_are_accurate_and_repeat_their_bits(dtype, width, device):
    index = (torch.rand(100_000, device=device) ** 6 * 3000).long()
    src = (torch.randn(len(index), width, device=device) / 8).to(dtype)
    exact = torch.zeros(3000, width, dtype=torch.double, device=device).index_add(
        0, index, src.double()
    )
    tolerance = 200 * torch.finfo(torch.promote_types(dtype, torch.float32)).eps
    sums = scatter.scatter_sum(src, index, 0, dim_size=3000)
    torch.testing.assert_close(
        sums.double(), exact, rtol=torch.finfo(dtype).eps, atol=10 * tolerance
    )
    for name in ["sum", "max", "softmax", "std"]:
        function = getattr(scatter, f"scatter_{name}")
        assert_same(function(src, index, 0), function(src, index, 0))
    on_cpu = scatter.scatter_max(src.cpu(), index.cpu(), 0)
    assert_same(scatter.scatter_max(src, index, 0), on_cpu)


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("scale", [2.0**-140, 1, 2.0**100])
def test_a_narrow_sum_has_the_same_bits_in_any_order_and_on_any_threads(scale, width):
    index, src = torch.randint(500, (300_001,)), torch.randn(300_001, width) * scale
    # A CPU marks small terms by the batch, and the order decides which batches have any.
    src[::97] *= 2.0**-30
    src[::11] = 0
    order = torch.randperm(len(index))
    exact = torch.zeros(500, width, dtype=torch.double).index_add(0, index, src.double())
    sums = scatter.scatter_sum(src, index, 0)
    torch.testing.assert_close(sums, exact.float(), rtol=2e-7, atol=1e-9 * scale)
    for count in [1, 3]:
        with threads(count):
            assert_same(scatter.scatter_sum(src[order], index[order].int(), 0), sums)


@pytest.mark.parametrize("bad", [-1, 30, 2**62])
@pytest.mark.parametrize("entry", [0, 200_000, 299_999])
@pytest.mark.parametrize("name", ["scatter_sum", "scatter_max", "scatter_softmax"])
def test_narrow_rows_name_a_bad_index_among_many(name, entry, bad):
    index = torch.randint(30, (300_000,))
    index[entry] = bad
    with threads(3), pytest.raises(IndexError, match=rf"index\[{entry}\] is {bad}, out of range"):
        getattr(scatter, name)(torch.ones(len(index), 3), index, 0, dim_size=30)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["scatter_sum", "scatter_max", "scatter_softmax"])
@pytest.mark.parametrize(
    ("shape", "is_one_launch"), [((100_001,), True), ((600_001,), False), ((9001, 40), True)]
)
def test_atomics_give_the_same_bits_in_one_launch_and_in_a_graph(name, shape, is_one_launch):
    function, size = partial(first_output(getattr(scatter, name)), dim=0), 3000
    index, src = torch.randint(size, shape[:1], device="cuda"), torch.zeros(shape, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        function(src, index, dim_size=size)
        torch.cuda.synchronize()
    assert any("loops_kernel" in event.name for event in profile.events()) == is_one_launch
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(src, index, dim_size=size)
    for turn in range(20):
        # Each has another largest term, and many that are far below it.
        src.normal_().mul_(10.0 ** (turn % 5 - 3)).pow_(3)
        graph.replay()
        assert_same(result, function(src, index, dim_size=size))
        assert_close(result, function(src.cpu().double(), index.cpu(), dim_size=size).float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=name_of)
@pytest.mark.parametrize(
    ("count", "size", "is_small"),
    [
        (8192, 2730, True),
        (8193, 2730, False),
        (8192, 2731, False),
        (2048, 1, True),
        (2049, 1, False),
    ],
)
def test_wide_rows_on_either_side_of_a_gpus_limits_for_atomics(
    count, size, is_small, dtype, device
):
    src = torch.randint(-1, 2, (count, 64), device=device).to(dtype)
    index = torch.randint(size, (count,), device=device)
    for name in ["scatter_sum", "scatter_max", "scatter_softmax"]:
        function = partial(getattr(scatter, name), index=index, dim=0, dim_size=size)
        values, *positions = outputs(function(src.double()))
        assert_close(outputs(function(src)), (values.to(dtype), *positions))
        is_grouped = "_group_index" in ops_called(partial(function, src))
        assert is_grouped == (src.is_cpu or not is_small)


@pytest.mark.slow
@pytest.mark.parametrize("width", [3, 8])
def test_compiling_for_any_size_keeps_the_bits(width, device, compile_afresh):
    def function(src, index):
        sums = scatter.scatter_sum(src, index, 0, dim_size=50)
        return scatter.gather(sums, index), scatter.scatter_softmax(src, index, 0, 50)

    compiled = compile_afresh(function, backend="aot_eager", dynamic=True)
    for count in [900, 70_000]:
        src = torch.randn(count, width, device=device, requires_grad=True)
        index, weights = torch.randint(50, (count,), device=device), torch.randn_like(src)
        results = [form(src, index) for form in (compiled, function)]
        assert_same(*((*pair, *torch.autograd.grad(pair[0], src, weights)) for pair in results))
