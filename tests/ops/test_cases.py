"""Small inputs that similar libraries have got wrong. The huge ones are in test_large.py."""

from math import inf, nan

import pytest
import torch
from inputs import largest_allocation

import torch_ext


def test_nan_sorts_last(t, mode):
    found = mode(torch_ext.lower_bound)(t([2, 5, nan, nan]), t([3, 7, inf, nan]))
    assert found.tolist() == [1, 2, 2, 2]


def test_keys_at_an_offset(t, mode):
    assert mode(torch_ext.upper_bound)(t([0, 4, 9, 15])[1:], t([3, 4, 10])).tolist() == [0, 1, 2]


def test_binary_search_gives_the_first_match_or_the_length(t, mode):
    assert mode(torch_ext.binary_search)(t([1, 3, 3, 3, 7]), t([3, 4, 0])).tolist() == [1, 5, 5]


def test_binary_search_below_all_unsigned_keys(t, mode):
    assert mode(torch_ext.binary_search)(t([5, 6, 7], torch.uint8), t(1, torch.uint8)).item() == 3


def test_any_two_dtypes_compare_exactly(t, mode):
    found = mode(torch_ext.binary_search)(t([3, 8192], torch.half), t([8192, 8193], torch.int32))
    assert found.tolist() == [1, 2]
    bucketize = mode(torch_ext.bucketize)
    assert bucketize(t([0.5, 2, 16777216]), t([1, 2, 16777217])).tolist() == [0, 1, 2]
    assert bucketize(t(7), t([2.5, 9.5])).item() == 1


def test_out_may_be_a_column(t, mode):
    matrix = t([[-7, -7], [-7, -7]])
    mode(torch_ext.searchsorted)(t([10, 20, 30]), t([15, 30]), out=matrix[:, 0])
    assert matrix.tolist() == [[1, -7], [2, -7]]


def test_no_queries(t, mode):
    none = t([], torch.long)
    assert mode(torch_ext.csr_find)(t([0, 1]), t([0]), none, none).shape == (0,)
    assert mode(torch_ext.csr_lookup)(t([0, 1]), t([0]), t([[1.0, 2]]), none, none).shape == (0, 2)


@pytest.mark.parametrize("name", ["lower_bound", "upper_bound", "binary_search"])
def test_no_keys(name, t, mode):
    assert mode(getattr(torch_ext, name))(t([]), t([-1, nan, 1])).tolist() == [0, 0, 0]


# On a GPU this is a device assert: see test_cuda.py.
@pytest.mark.parametrize("row", [3, -1])
def test_a_row_out_of_range_is_named(row, mode):
    t = torch.tensor
    with pytest.raises(IndexError, match=f"row {row} is out of range for 3 rows"):
        mode(torch_ext.csr_find)(t([0, 1, 1, 2]), t([4, 5]), t([0, row]), t([4, 4]))


def test_ids_never_pass_through_a_float(t, mode):
    found = mode(torch_ext.csr_find)(t([0, 1]), t([4]), t([0]), t([4]), t([16_777_217]))
    assert found.tolist() == [16_777_217]


def test_lookup_keeps_half_values(t, mode):
    found = mode(torch_ext.csr_lookup)(t([0, 1]), t([4]), t([1.5], torch.half), t(0), t([4, 5]))
    assert (found.dtype, found.tolist()) == (torch.half, [1.5, 0])


def test_fill_of_an_empty_slice(t, mode):
    whole = t([1, 2])
    assert mode(torch_ext.fill_)(whole[1:1], 7).shape == (0,)
    assert whole.tolist() == [1, 2]


def test_any_non_zero_byte_is_true(t, mode):
    assert mode(torch_ext.all_true)(t([2, -1], torch.int8)).item() is True


def test_filling_a_saved_tensor_fails_its_backward(t, mode):
    w, x = t([2.0]).requires_grad_(), t([3.0])
    y = w * x
    mode(torch_ext.fill_)(x, 7)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_half_sums_do_not_stall(dtype, t, mode):
    reduce, ones = mode(torch_ext.segment_reduce), t([1] * 4096, dtype)
    assert [reduce(ones, t([0, 4096]), kind).item() for kind in ["sum", "mean"]] == [4096, 1]


def test_a_long_bfloat16_softmax_sums_to_one(t, mode):
    softmax = mode(torch_ext.segment_softmax)(t([0] * 1024, torch.bfloat16), t([0, 1024]))
    assert softmax.double().sum() == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_softmaxs_gradient_is_centred_before_it_is_rounded(dtype, t):
    scores = t([0] * 4, dtype).requires_grad_()
    step = 128 * torch.finfo(dtype).eps
    softmax = torch_ext.segment_softmax(scores, t([0, 4]))
    # Their mean is a quarter of a step above 128, which the dtype cannot hold.
    softmax.backward(t([128, 128, 128, 128 + step], dtype))
    assert (scores.grad * 16 / step).tolist() == [-1, -1, -1, 3]


def test_the_mean_of_nothing_is_zero(t, mode):
    assert mode(torch_ext.segment_reduce)(t([]), t([0, 0, 0]), "mean").tolist() == [0, 0]


def test_max_is_neither_clamped_at_zero_nor_cleared_of_infinity(t, mode):
    found = mode(torch_ext.segment_reduce)(t([-6, -2, inf, 1, -inf]), t([0, 2, 4, 5]), "max")
    assert found.tolist() == [-2, inf, -inf]


def test_the_gradient_of_a_max_of_zero(t, mode):
    src = t([0.0, -1]).requires_grad_()
    mode(torch_ext.segment_reduce)(src, t([0, 2]), "max").backward()
    assert src.grad.tolist() == [1, 0]


def test_an_element_outside_every_range(t, mode):
    src = t([4.0, 2, 1]).requires_grad_()
    mean = mode(torch_ext.segment_reduce)(src, t([0, 2]), "mean")
    mean.backward()
    assert (mean.item(), src.grad.tolist()) == (3, [0.5, 0.5, 0])


def test_the_logarithm_of_a_softmax_outside_every_range(t, mode):
    src = t([1.0, 2, 3]).requires_grad_()
    mode(torch_ext.segment_softmax)(src, t([0, 2])).log()[:2].sum().backward()
    assert src.grad.tolist() == [
        pytest.approx(0.4621, abs=1e-4),
        pytest.approx(-0.4621, abs=1e-4),
        0,
    ]


# On a GPU this is a device assert: see test_cuda.py.
@pytest.mark.parametrize("ids", [[0, 0, 0, 0], [0, 3, 3, 0], [1, 1, 2, 2], [0, 1, 2, 2]], ids=str)
@pytest.mark.parametrize("name", ["gather", "softmax", "dot", "add"])
def test_repeated_edge_ids_are_refused_where_they_would_leave_a_hole(name, ids, mode):
    indptr, ids, x = torch.tensor([0, 2, 4]), torch.tensor(ids), torch.tensor([[1.0], [2]])
    calls = {
        "gather": lambda: torch_ext.segment_gather(x, indptr, 4, edge_ids=ids),
        "softmax": lambda: torch_ext.segment_softmax(x.repeat(2, 1), indptr, edge_ids=ids),
    }
    call = calls.get(name, lambda: torch.ops.torch_ext.csr_sddmm(indptr, ids * 0, ids, x, x, name))
    with pytest.raises(IndexError, match="edge_ids must be a permutation of the 4 entries"):
        mode(call)()


def test_repeated_edge_ids_are_refused_in_the_gradient_of_a_maximum():
    src, ids = torch.tensor([1.0, 5, 3, 2], requires_grad=True), torch.tensor([0, 1, 1, 3])
    maxima = torch_ext.segment_reduce(src, torch.tensor([0, 2, 4]), "max", edge_ids=ids)
    with pytest.raises(RuntimeError, match="edge_ids must be a permutation"):
        maxima.sum().backward()


def test_no_ranges(t, mode):
    assert mode(torch_ext.segment_reduce)(t([5.0, 6]), t([0])).shape == (0,)


# On a GPU this is a device assert: see test_cuda.py.
def test_a_range_past_the_end_is_named(mode):
    with pytest.raises(IndexError, match="entries 0 to 3, which is not a range within the 2"):
        mode(torch_ext.segment_reduce)(torch.tensor([5.0, 6]), torch.tensor([0, 3]))


def test_each_softmax_range_has_its_own_maximum(t, mode):
    softmax = mode(torch_ext.segment_softmax)(t([-200.0, -200, 90, 90]), t([0, 2, 4]))
    assert softmax.tolist() == [0.5] * 4


def test_sddmm_backward_needs_memory_only_for_its_gradients(t, device, mode):
    csr = torch_ext.CSR.from_coo(t([0, 7, 199_999]), t([5, 0, 5]), (200_000, 200_000))
    a, b = (torch.ones(200_000, 2, device=device, requires_grad=True) for _ in range(2))
    sddmm = mode(csr.sddmm)
    sddmm(a, b).sum().backward()
    assert (a.grad.sum(), b.grad[5].tolist()) == (6, [2, 2])
    assert largest_allocation(lambda: sddmm(a, b).sum().backward()) < 1.1 * a.nbytes


@pytest.mark.gpu
def test_fill_waits_its_turn_on_a_side_stream(mode):
    fill = mode(torch_ext.fill_)
    x = fill(torch.zeros(4, device="cuda"), 3)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x.add_(100)
        fill(x, 3)
        assert x.sum().item() == 12
