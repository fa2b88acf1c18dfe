from itertools import product

import pytest
import references
import torch
from inputs import assert_same

import torch_ext

LENGTHS = {
    "even": lambda: torch.randint(33, (100_000,)),
    "about one a row": lambda: torch.randint(3, (1_500_000,)),
    "long rows": lambda: torch.randint(5000, (700,)),
    "power law": lambda: (torch.rand(50_000) ** -1.2).clamp(max=10**6).long() - 1,
    "giant rows among gaps": lambda: torch.tensor([700_001, 9, 300_000] + [0] * 5000).repeat(3),
    "one huge row": lambda: torch.tensor([3, 3_000_001, 0, 2]),
    "many ids, and gaps of every length": lambda: torch.cat(
        [
            torch.tensor([0] * gap + [90_001, 1])
            for gap in [*range(9), 1022, 1023, 1024, 1025, 2047, 5000]
        ]
        + [torch.zeros(3000)]
    ).roll(1500),
    "a million empty rows": lambda: torch.zeros(10**6).index_fill(0, torch.tensor([5, 777_777]), 9),
}


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("name", LENGTHS)
def test_rows_of_any_length(name, dtype, device):
    lengths = LENGTHS[name]().long()
    index = torch.repeat_interleave(lengths).to(dtype)
    indptr = references.index_to_ptr(index, len(lengths))
    assert_same(torch_ext.index_to_ptr(index.to(device), len(lengths)), indptr)
    assert_same(torch_ext.index_to_ptr(index.to(device), len(lengths), check=False), indptr)
    assert_same(torch_ext.ptr_to_index(indptr.to(device), len(index)), index)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("skipped", "dropped"), [(1, 0), (2, 1), (3, 2), (3, 0), (0, 1)])
def test_many_ids_that_start_and_end_anywhere_in_a_pack(skipped, dropped, dtype, device):
    stored = torch.randint(300_000, (2**21,), dtype=dtype).sort().values
    part = slice(skipped, len(stored) - dropped)
    expected = references.index_to_ptr(stored[part], 300_000)
    assert_same(torch_ext.index_to_ptr(stored.to(device)[part], 300_000), expected)


# On a GPU these are device asserts: see test_cuda.py.
@pytest.mark.parametrize(
    ("function", "keys", "message"),
    [
        (torch_ext.index_to_ptr, [0, 3], r"index\[1\] is 3, out of range for 3 rows"),
        (torch_ext.index_to_ptr, [-1, 0], r"index\[0\] is -1, out of range"),
        (torch_ext.index_to_ptr, [0, 2, 1], r"must ascend, but index\[2\] is 1, after 2"),
        (torch_ext.ptr_to_index, [0, 4], r"indptr\[1\] is 4, and must be from 0 to the size, 3"),
        (torch_ext.ptr_to_index, [0, 2, 1], r"indptr\[2\] is 1, and must be from 2"),
        (torch_ext.ptr_to_index, [-1, 2], r"indptr\[0\] is -1"),
    ],
)
def test_a_bad_value_is_named(function, keys, message):
    with pytest.raises(IndexError, match=message):
        function(torch.tensor(keys), 3)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("rows", [1, 1000, 300_000])
def test_bad_ids_that_are_not_checked_give_offsets_within_the_ids(rows, dtype, device):
    shuffled = torch.randint(-5, rows + 5, (100_000,), dtype=dtype)
    extremes = torch.tensor([torch.iinfo(dtype).max, torch.iinfo(dtype).min], dtype=dtype)
    for index in [shuffled, shuffled.sort(descending=True).values, extremes.repeat(500)]:
        indptr = torch_ext.index_to_ptr(index.to(device), rows, check=False)
        assert indptr.shape == (rows + 1,)
        assert 0 <= indptr.min() <= indptr.max() <= len(index)


@pytest.mark.parametrize("position", [1, 77, 2**16, 2**17 - 1])
def test_the_cpu_checks_every_id(position):
    index = torch.arange(2**17) + 1
    index[position] -= 2
    with pytest.raises(IndexError, match=rf"must ascend, but index\[{position}\]"):
        torch_ext.index_to_ptr(index, 2**18)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_every_size_near_a_power_of_two(dtype, device):
    sizes = [max(2**bits + step, 1) for bits in [0, 2, 5, 6, 10, 11, 15] for step in [-1, 0, 1]]
    for rows, size in product(sizes, sizes):
        index = torch.randint(rows, (size,), dtype=dtype).sort().values
        indptr = references.index_to_ptr(index, rows)
        assert_same(torch_ext.index_to_ptr(index.to(device), rows), indptr)
        assert_same(torch_ext.ptr_to_index(indptr.to(device), size), index)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("rows", [3, 5000, 3_000_000])
def test_enough_entries_for_the_longest_tiles(rows, dtype):
    index = (torch.rand(40_000_003, device="cuda") ** 3 * (rows - 1)).to(dtype).sort().values
    indptr = torch.searchsorted(index, torch.arange(rows + 1, device="cuda").to(dtype)).to(dtype)
    assert torch_ext.index_to_ptr(index, rows).equal(indptr)
    assert torch_ext.index_to_ptr(index, rows, check=False).equal(indptr)
    assert torch_ext.ptr_to_index(indptr, len(index)).equal(index)


def test_int32_that_cannot_hold_the_answer_is_refused(device):
    many = torch.zeros(1, dtype=torch.int32, device=device).expand(2**31)
    with pytest.raises(RuntimeError, match="int32 cannot count to 2147483648; pass int64"):
        torch_ext.index_to_ptr(many, 1)
