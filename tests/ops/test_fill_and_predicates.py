import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from inputs import FLOAT8S, FLOATS, assert_same, name_of
from torch.autograd import forward_ad

import torch_ext


@st.composite
def views(draw):
    """(elements of storage, a function that takes any view of it, overlapping or not)."""
    shape = draw(
        st.lists(st.integers(0, 4), max_size=8) | st.lists(st.integers(1, 200), max_size=2)
    )
    dense = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    strides = [draw(st.just(stride) | st.integers(0, 50)) for stride in dense]
    offset = draw(st.integers(0, 17))
    size = offset + sum(n * stride for n, stride in zip(shape, strides, strict=True)) + 17
    return size, lambda storage: storage.as_strided(shape, strides, offset)


def covered(size, view):
    mask = torch.zeros(size, dtype=torch.bool)
    mask[view(torch.arange(size)).flatten()] = True
    return mask


@given(view=views(), dtype=st.sampled_from([torch.uint8, torch.half, torch.int32, torch.double]))
def test_fill_writes_the_view_and_nothing_else(view, dtype, device):
    size, view = view
    storage = torch.zeros(size, dtype=dtype, device=device)
    torch_ext.fill_(view(storage), 1)
    assert_same(storage, covered(size, view).to(dtype))


@pytest.mark.parametrize("dtype", [torch.uint8, torch.half, torch.double], ids=name_of)
def test_fill_of_a_few_cache_lines_from_any_start(dtype):
    line = 64 // dtype.itemsize
    positions = torch.arange(5 * line)
    for start in range(line):
        for end in range(start + line - 1, start + 3 * line + 2):
            storage = torch.zeros(len(positions), dtype=dtype)
            torch_ext.fill_(storage[start:end], 1)
            assert torch.equal(storage == 1, (positions >= start) & (positions < end))


@given(view=views(), dtype=st.sampled_from([torch.uint8, *FLOATS]), where=st.floats(0, 1))
def test_predicates_read_the_view_and_nothing_else(view, dtype, where, device):
    size, view = view
    check, fault = (torch_ext.all_finite, math.nan) if dtype in FLOATS else (torch_ext.all_true, 0)
    inside = covered(size, view)
    storage = torch.where(inside, 1, fault).to(device, dtype)
    assert check(view(storage))
    if inside.any():
        positions = inside.nonzero().flatten()
        storage[positions[int(where * (len(positions) - 1))]] = fault
        assert not check(view(storage))


@pytest.mark.parametrize("dtype", FLOAT8S, ids=name_of)
def test_fill_of_8_bit_floats(dtype, device):
    tensor = torch.empty(40, dtype=dtype, device=device)
    assert torch_ext.fill_(tensor, -1.5).float().tolist() == [-1.5] * 40


@pytest.mark.parametrize(
    "value", [np.float32(2.5), np.float64(2.5), np.int64(3), np.bool_(True)], ids=repr
)
def test_numbers_may_come_from_numpy(value):
    t = torch.tensor
    assert torch_ext.fill_(t([0.0]), value).item() == value
    assert (
        torch_ext.searchsorted(t([0.0, 9]), value) == torch_ext.bucketize(value, t([0.0, 9])) == 1
    )
    assert torch_ext.csr_lookup(t([0, 1]), t([0]), t([0.0]), t(0), t(1), fill_value=value) == value


@pytest.mark.parametrize("columns", [slice(0, 8), slice(4, 12), slice(4, 11), slice(1, 9)], ids=str)
def test_fill_of_rows_that_are_or_are_not_whole_packs(columns, device):
    actual, expected = torch.zeros(3, 50, 16, device=device), torch.zeros(3, 50, 16)
    torch_ext.fill_(actual[:, 1:, columns], 1)
    expected[:, 1:, columns] = 1
    assert_same(actual, expected)


def test_fill_keeps_the_sign_of_zero_and_of_a_negated_view(device):
    assert torch_ext.fill_(torch.ones(9, device=device), -0.0).signbit().all()
    storage = torch.zeros(3, device=device)
    negated = torch._neg_view(storage)
    references = negated._use_count()
    torch_ext.fill_(negated, 2)
    assert (storage.tolist(), negated._use_count()) == ([-2] * 3, references)


def test_fill_and_autograd(device):
    weight = torch.zeros(2, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="tensor requires grad"):
        torch_ext.fill_(weight, 1)
    with torch.no_grad():
        assert torch_ext.fill_(weight, 1).tolist() == [1, 1]
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        torch_ext.fill_(forward_ad.make_dual(weight.detach(), weight.detach()), 2)


def test_a_refused_fill_changes_nothing(device):
    with torch.inference_mode():
        frozen = torch.zeros(2, device=device)
    with pytest.raises(RuntimeError, match="made in inference mode"):
        torch_ext.fill_(frozen, 1)
    small = torch.zeros(2, dtype=torch.int8, device=device)
    with pytest.raises(RuntimeError, match="must fit"):
        torch_ext.fill_(small, 300)
    assert (frozen.tolist(), small.tolist(), small._version) == ([0, 0], [0, 0], 0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name_of)
def test_all_finite_on_every_16_bit_pattern(dtype, device):
    patterns = torch.arange(-(2**15), 2**15, device=device).short().view(dtype)
    assert torch_ext.all_finite(patterns[patterns.isfinite()])
    faults = patterns[~patterns.isfinite()]
    assert not torch.stack([torch_ext.all_finite(fault) for fault in faults]).any()


def test_all_finite_sees_each_of_many_tensors(device):
    sizes = torch.randint(3000, (600,)).tolist()
    tensors = [
        torch.ones(size + 2, dtype=FLOATS[i % 2], device=device)[1:] for i, size in enumerate(sizes)
    ]
    tensors[::50] = [tensor[::2] for tensor in tensors[::50]]
    assert torch_ext.all_finite(tensors)
    for i in [0, 1, 50, 239, 240, 241, 242, 243, 244, 245, 246, 599]:
        for position in [0, len(tensors[i]) // 2, -1]:
            tensors[i][position] = math.inf
            assert not torch_ext.all_finite(iter(tensors))
            tensors[i][position] = 1


def test_all_finite_of_nothing(mode):
    assert mode(torch_ext.all_finite)([]).item() is True
    assert torch.ops.torch_ext.all_finite([]).item() is True


def test_all_finite_refuses_a_sparse_tensor():
    with pytest.raises(RuntimeError, match=r"tensors\[0\] must be a dense tensor"):
        torch_ext.all_finite([torch.eye(2).to_sparse()])


@pytest.mark.gpu
def test_all_finite_takes_few_launches():
    tensors = [torch.ones(1000, dtype=FLOATS[i % 4], device="cuda") for i in range(400)]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        assert torch_ext.all_finite(tensors)
    assert sum("list_kernel" in event.name for event in profile.events()) == 4


@pytest.mark.parametrize("dtype", [torch.int16, torch.float32, torch.float64], ids=str)
def test_fill_of_unaligned_elements(dtype):
    memory = bytearray(2 + 999 * dtype.itemsize)
    tensor = torch.frombuffer(memory, dtype=dtype, count=999, offset=1)
    assert torch_ext.fill_(tensor, -3).tolist() == [-3] * 999
    assert (memory[0], memory[-1]) == (0, 0)


def test_predicates_see_the_ends_of_every_piece(device):
    flags, values = (torch.ones(200_000, dtype=t, device=device) for t in [torch.bool, torch.float])
    for position in [2**bits + offset for bits in range(8, 18) for offset in (-1, 0)]:
        flags[position], values[position] = False, math.nan
        assert not torch_ext.all_true(flags)
        assert not torch_ext.all_finite(values)
        flags[position], values[position] = True, 1
