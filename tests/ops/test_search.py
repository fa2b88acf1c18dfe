import itertools
from math import inf, nan

import numpy as np
import pytest
import references
import torch
from hypothesis import given
from hypothesis import strategies as st
from inputs import FLOATS, INTEGERS, assert_same, at_odd_offset, name_of, numbers, sorted_numbers

import torch_ext

SEARCHES = ["lower_bound", "upper_bound", "binary_search"]
KEYS = [*FLOATS, *INTEGERS]


def check_searches(keys, values, device, place=lambda tensor: tensor):
    on_device = place(keys.to(device)), place(values.to(device))
    for name in SEARCHES:
        assert_same(getattr(torch_ext, name)(*on_device), getattr(references, name)(keys, values))


def edge_values(dtype):
    """The values at which some dtype runs out of range or precision, in order."""
    steps = [
        sign * 2**bits + step
        for sign in [1, -1]
        for bits in [0, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64]
        for step in [-1, 0, 1]
    ]
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.tensor(sorted(x for x in steps if limits.min <= x <= limits.max), dtype=dtype)
    limits = torch.finfo(dtype)
    small = [0.1, 0.5, 127.5, limits.tiny, limits.tiny * limits.eps, limits.max, inf, 0.0, nan]
    values = torch.tensor([*map(float, steps), *small], dtype=torch.float64).to(dtype)
    values = torch.cat([values, -values])
    return values[np.argsort(references.exact(values))]


@pytest.mark.parametrize("key_dtype", KEYS, ids=name_of)
def test_every_pair_of_dtypes_is_exact(key_dtype, device):
    keys = edge_values(key_dtype)
    for value_dtype in KEYS:
        values = edge_values(value_dtype)
        # Few values bisect, and many use a table.
        check_searches(keys, values[:100], device)
        check_searches(keys, torch.cat([values] * 20), device)


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32, torch.float32], ids=name_of)
@pytest.mark.parametrize("length", [4, 7, 12, 16])
def test_a_handful_of_keys(length, dtype, device):
    edges = edge_values(dtype)
    values = torch.cat([edges] * 4)
    for keys in [edges[:length], edges[-length:]]:
        check_searches(keys, values, device)
        check_searches(keys, values, device, at_odd_offset)
        narrow = torch_ext.upper_bound(keys.to(device), values.to(device), out_int32=True)
        assert_same(narrow, references.upper_bound(keys, values).int())


# (rows, keys a row, values a row): every method, and sizes on both sides of where a table, a run
# or a level fills up.
SHAPES = [
    (1, 2, 129),
    (1, 16, 40_004),
    (1, 17, 40_004),
    (3001, 12, 20),
    (1, 4096, 131),
    (1, 4097, 5000),
    (1, 8192, 140_001),
    (1, 3_000_017, 4100),
    (1, 32_768, 600_001),
    (1, 32_769, 600_001),
    (1, 65_536, 600_001),
    (3, 40_003, 200_003),
    (1, 20_001, 600_001),
    (1, 70_001, 600_001),
    (1, 300_007, 140_001),
    (1, 2**20, 600_001),
    (1, 5_000_011, 140_001),
    (5000, 37, 127),
    (700, 256, 200),
    (300, 3001, 500),
    (70, 40_003, 2001),
    (70, 70_003, 2100),
    (700, 1000, 64),
    (1, 2**20, 50_000),
    (1, 2_500_003, 900_001),
    (3, 300_007, 200_003),
]


def scattered(count, limit, dtype):
    return torch.randint(-limit, limit, count).to(dtype)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("dtype", "in_order"),
    [(torch.int32, False), (torch.float64, False), (torch.int64, True)],
    ids=str,
)
def test_every_method(shape, dtype, in_order, device):
    rows, length, per_row = shape
    keys = scattered((rows, length), length, dtype).sort().values
    values = scattered((rows, per_row), length + 2, dtype)
    # The first and last keys lie outside a tree's runs.
    ends = min(length, 60)
    values[:, :ends], values[:, -ends:] = keys[:, :ends], keys[:, -ends:]
    values = values.sort().values if in_order else values
    lower, upper = (torch.searchsorted(keys, values, right=right) for right in [False, True])
    expected = [lower, upper, torch.where(lower < upper, lower, length)]
    for place in [torch.clone, at_odd_offset]:
        on_device = place(keys.to(device)), values.to(device)
        for name, answer in zip(SEARCHES, expected, strict=True):
            assert_same(getattr(torch_ext, name)(*on_device), answer)


@pytest.mark.parametrize("dtype", KEYS, ids=name_of)
@pytest.mark.parametrize(
    ("length", "count"),
    [(590_000, 5000), (590_000, 140_001), (590_000, 600_001), (40_000, 600_001)],
)
def test_trees_over_every_dtype_with_its_edge_values(dtype, length, count, device):
    edges = edge_values(dtype)
    spread = torch.cat([edges] * 40 + [numbers((length,), dtype, 10**6)])
    keys = torch.from_numpy(references.exact(spread).argsort())
    signed = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[dtype.itemsize]
    keys = spread.view(signed)[keys].view(dtype)
    distinct = torch.cat([edges, numbers((999,), dtype, 10**6)])
    repeats = count // len(distinct) + 1
    on_device = at_odd_offset(keys.to(device)), torch.cat([distinct] * repeats).to(device)
    for name in SEARCHES:
        expected = getattr(references, name)(keys, distinct).repeat(repeats)
        assert_same(getattr(torch_ext, name)(*on_device), expected)


@given(
    keys=st.lists(st.floats(width=32), max_size=300),
    values=st.lists(st.floats(width=32), max_size=40),
    repeats=st.sampled_from([1, 50]),
)
def test_any_floats(keys, values, repeats, device):
    keys = torch.from_numpy(np.sort(np.array(keys, np.float32)))
    check_searches(keys, torch.cat([torch.tensor(values * repeats), keys]), device)


@given(
    dtype=st.sampled_from(KEYS),
    batch=st.lists(st.integers(1, 3), max_size=2),
    length=st.integers(0, 9000),
    count=st.integers(0, 5000),
    span=st.sampled_from([2, 100, 10**5]),
)
def test_any_sizes(dtype, batch, length, count, span, device):
    keys = sorted_numbers((*batch, length), dtype, span)
    check_searches(keys, numbers((*batch, count), dtype, span + 2), device, at_odd_offset)


UNEVEN_KEYS = {
    "clumps": lambda n: torch.randint(999, (n,)) * 10**9 + torch.randint(50, (n,)),
    "the whole range": lambda n: torch.randint(-(2**63), 2**63 - 1, (n // 500,)).repeat(500),
    "every exponent": lambda n: torch.randint(0x7FF << 52, (n,)).view(torch.float64),
}


@pytest.mark.parametrize("kind", UNEVEN_KEYS)
def test_keys_that_mislead_an_aimed_search(kind, device):
    keys = UNEVEN_KEYS[kind](1_500_000).sort().values
    values = torch.cat([keys[::20], keys[7::20] + 1])
    for right in [False, True]:
        found = torch_ext.searchsorted(keys.to(device), values.to(device), right=right)
        assert_same(found, torch.searchsorted(keys, values, right=right))


@pytest.mark.parametrize("shape", [(1, 100, 50), *SHAPES[2::3]], ids=str)
def test_unsorted_keys_give_an_index_in_range(shape, device):
    rows, length, per_row = shape
    keys = torch.randn(rows, length, device=device)
    keys[keys > 2] = nan
    values = 2 * torch.randn(rows, per_row, device=device)
    for name in SEARCHES:
        found = getattr(torch_ext, name)(at_odd_offset(keys), values)
        assert 0 <= found.min() <= found.max() <= length


def keys_to_presort_for():
    gpu = torch.cuda.get_device_properties()
    if gpu.shared_memory_per_block_optin <= 2**16:
        pytest.skip("this GPU has too little shared memory to presort")
    # Past 2**24, a tree of 8-byte keys is deep enough to get its second plan.
    return max(gpu.L2_cache_size // 4, 2**24) + 1029


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32], ids=name_of)
@pytest.mark.parametrize("order", ["scattered", "ascending", "descending", "partly ascending"])
@pytest.mark.parametrize("count", [2**22, 2**24 + 4099], ids=["one batch", "two"])
def test_many_queries_of_keys_that_overflow_the_cache(dtype, order, count):
    length = keys_to_presort_for()
    keys, values = (torch.randint(length, (n,), device="cuda").to(dtype) for n in [length, count])
    keys = at_odd_offset(keys.sort().values)
    values[:4] = torch.tensor([-1, length, 0, nan if dtype.is_floating_point else 1])
    if order != "scattered":
        part = values[: count // 3] if order == "partly ascending" else values
        part.copy_(part.sort(descending=order == "descending").values)
    lower, upper = (torch.searchsorted(keys, values, right=right) for right in [False, True])
    expected = [lower, upper, torch.where(lower < upper, lower, length)]
    for name, answer in zip(SEARCHES, expected, strict=True):
        assert_same(getattr(torch_ext, name)(keys, values), answer)
    assert_same(torch_ext.lower_bound(keys, values, out_int32=True), lower.int())


@pytest.mark.gpu
@pytest.mark.parametrize("count", [2**22, 2**25])
def test_presorting_takes_bounded_scratch(count):
    keys = torch.arange(keys_to_presort_for(), device="cuda")
    values = torch.randint(len(keys), (count,), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    found = torch_ext.lower_bound(keys, values)
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert_same(found, values)
    assert 0 <= scratch - 10 * min(count, 2**24) <= keys.nbytes / 2


def test_flushing_denormals_does_not_move_zero():
    keys, values = torch.tensor([-1.0, -0.0, 0.0, 1.0]), torch.tensor([0.0, -0.0])
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush denormals")
    try:
        assert torch_ext.lower_bound(keys, values).tolist() == [1, 1]
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.gpu
@pytest.mark.parametrize("length", [100, 60_000, 300_000, 2**22])
@pytest.mark.parametrize(
    "dtypes", [(torch.int8,) * 2, (torch.int32, torch.int64), (torch.float64,) * 2], ids=str
)
def test_scratch_is_at_most_half_the_keys(length, dtypes):
    keys = sorted_numbers((length,), dtypes[0]).cuda()
    values = numbers((2**20,), dtypes[1]).cuda()
    torch.cuda.reset_peak_memory_stats()
    found = torch_ext.lower_bound(keys, values)
    scratch = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert found.shape == values.shape
    assert scratch <= keys.nbytes / 2


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32, torch.int64], ids=name_of)
def test_drop_ins_agree_with_torch(dtype, device):
    keys = (torch.arange(-20, 20, device=device) * (0.1 if dtype.is_floating_point else 3)).to(
        dtype
    )
    shuffle = torch.randperm(len(keys), device=device)
    inputs = [keys[shuffle].view(4, 10), keys[3], 0.1, 0.7, -1, 6, 2.5, 1e30, -inf]
    for input, right, out_int32 in itertools.product(inputs, [False, True], [False, True]):
        options = {"right": right, "out_int32": out_int32}
        expected = torch.searchsorted(keys, input, **options)
        assert_same(torch_ext.searchsorted(keys, input, **options), expected)
        assert_same(torch_ext.bucketize(input, keys, **options), expected)
        sorter = shuffle.argsort()
        assert_same(
            torch_ext.searchsorted(keys[shuffle], input, sorter=sorter, **options), expected
        )


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_python_numbers_compare_exactly_with_integer_keys(dtype, device):
    keys = edge_values(dtype)
    shuffled = torch.tensor(keys.tolist()[::-1], dtype=dtype, device=device)
    sorter = torch.arange(len(keys), device=device).flip(0)
    for value in [*edge_values(torch.int64).tolist(), 2**63, 2**64 - 1, 2.0**63, 2.0**64, -0.5]:
        left = torch_ext.searchsorted(keys.to(device), value)
        right = torch_ext.searchsorted(shuffled, value, side="right", sorter=sorter)
        assert left == sum(key < value for key in keys.tolist())
        assert right == sum(key <= value for key in keys.tolist())


def test_a_python_integer_is_never_rounded_to_float_keys(device):
    keys = torch.tensor([2048, 2050], dtype=torch.half, device=device)
    assert torch_ext.searchsorted(keys, 2049) == torch_ext.searchsorted(keys, 2049, right=True) == 1
    keys = torch.tensor([2.0**53, 2.0**63, 2.0**64], dtype=torch.double, device=device)
    wholes = [2**53, 2**53 + 1, 2**63 - 1, 2**63 + 1, 2**64 - 1]
    assert [torch_ext.searchsorted(keys, whole) for whole in wholes] == [0, 1, 1, 2, 2]


@pytest.mark.parametrize("index", [-1, 2])
def test_a_sorter_out_of_range_raises(index):
    with pytest.raises(IndexError, match=f"sorter holds {index}, out of range for 2 keys"):
        torch_ext.searchsorted(torch.zeros(2), 0, sorter=torch.tensor([index, index]))


def test_out(device):
    keys = torch.tensor([1, 5], device=device)
    out = torch.empty(0, dtype=torch.long, device=device)
    assert torch_ext.bucketize(keys, keys, right=True, out=out) is out
    assert out.tolist() == [1, 2]
    assert torch_ext.searchsorted(keys, keys, out=keys).tolist() == [0, 1]
    with pytest.raises(RuntimeError, match=r"out must be torch\.int32"):
        torch_ext.searchsorted(keys, keys, out_int32=True, out=out)
    with pytest.raises(RuntimeError, match=r"out must be empty or have shape \[2\], got \[1\]"):
        torch_ext.searchsorted(keys, keys, out=out[:1])
    assert out.tolist() == [1, 2]


@pytest.mark.parametrize("stored", [(1, 3, 9), (2, 1, 9), (1, 1, 9)], ids=str)
def test_keys_expanded_along_some_of_their_batch(stored, device):
    keys = torch.randn(stored, device=device).sort().values.expand(2, 3, 9)
    values = torch.randn(2, 3, 20, device=device)
    expected = torch.searchsorted(keys.contiguous(), values)
    assert torch.equal(torch_ext.searchsorted(keys, values), expected)
