"""A GPU's long narrow sums, which it takes bucket by bucket, beside a CPU's."""

import os

import pytest
import torch
from inputs import assert_same, name_of, poisoned_memory
from terms import TERMS

from torch_ext import scatter

pytestmark = pytest.mark.gpu

INDICES = {
    "random": lambda count, size: torch.randint(size, (count,)),
    "sorted": lambda count, size: torch.arange(count) * size // count,
    "hubs": lambda count, size: (torch.rand(count) ** 12 * (size - 1)).long(),
    "one group": lambda count, size: torch.full((count,), size - 1),
}


def assert_bits_of_a_cpu(src, index, size):
    with poisoned_memory():
        on_gpu = scatter.scatter_sum(src.cuda(), index.cuda(), 0, dim_size=size)
    on_cpu = scatter.scatter_sum(src, index, 0, dim_size=size)
    assert_same(on_gpu, on_cpu)
    assert_same(on_gpu.signbit() & (on_gpu == 0), on_cpu.signbit() & (on_cpu == 0))


@pytest.mark.parametrize("terms", TERMS)
# The last has too many results for buckets.
@pytest.mark.parametrize(("size", "width"), [(5000, 1), (5000, 3), (2**22, 3)])
def test_each_kind_of_term(terms, size, width):
    count = 600_001
    src = TERMS[terms](torch.randn(count, width))
    assert_bits_of_a_cpu(src, torch.randint(5000, (count,)), size)


@pytest.mark.parametrize("ids", INDICES)
@pytest.mark.parametrize(
    ("count", "size", "width"),
    [
        (2**20, 1, 1),
        (2**20 - 1, 2**18 + 3, 1),
        (1_100_000, 70, 2),
        (2_200_003, 5000, 4),
        (2_200_003, 2**20 + 1, 4),
    ],
)
def test_each_kind_of_index(ids, count, size, width):
    src = TERMS["a few small"](torch.randn(count, width))
    assert_bits_of_a_cpu(src, INDICES[ids](count, size), size)


@pytest.mark.large
def test_the_most_terms_and_buckets():
    count, size = 2**25, 2_000_000
    src = TERMS["a few small"](torch.randn(count, 4))
    assert_bits_of_a_cpu(src, torch.randint(size, (count,)), size)


@pytest.mark.skipif(
    not os.environ.get("TORCH_EXT_SURVIVES_FAILURES"), reason="an assert would end the process"
)
def test_bad_indices_are_stepped_around():
    index = torch.randint(-50, 1050, (600_000,))
    index[::1000] += 2**32
    sums = scatter.scatter_sum(torch.ones(len(index), device="cuda"), index.cuda(), dim_size=1000)
    assert_same(sums, index[(index >= 0) & (index < 1000)].bincount().float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=name_of)
def test_each_dtype_at_an_odd_address(dtype):
    src = TERMS["not finite"](torch.randn(700_000) ** 3).to(dtype)
    index = torch.randint(3000, (len(src),), dtype=torch.int32)
    on_gpu = scatter.scatter_sum(src.cuda()[1:], index.cuda()[1:], 0, dim_size=3000)
    assert_same(on_gpu, scatter.scatter_sum(src[1:], index[1:], 0, dim_size=3000))


@pytest.mark.parametrize(
    ("count", "size", "takes_buckets"),
    [(2**19, 1000, False), (2**19 + 1, 1000, True), (2**19 + 1, 2**24, False)],
)
def test_which_sums_have_the_launches_of_buckets(count, size, takes_buckets):
    src, index = torch.randn(count), torch.randint(size, (count,))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        assert_bits_of_a_cpu(src, index, size)
    assert any("bucket_sum" in event.name for event in profile.events()) == takes_buckets
