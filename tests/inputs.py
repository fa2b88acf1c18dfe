"""Tensors for tests: random ones of every dtype, and the same values laid out awkwardly."""

import contextlib

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS += [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
FLOAT8S = [torch.float8_e4m3fn, torch.float8_e5m2]


MANY_DIMS = (2,) * 8


def name_of(value):
    return str(value).removeprefix("torch.")


class Call:
    """The arguments of one call."""

    def __init__(self, *args, **kwargs):
        self.args, self.kwargs = args, kwargs

    def __call__(self, function):
        return function(*self.args, **self.kwargs)

    def map(self, change):
        args, kwargs = tree_map_only(torch.Tensor, change, (self.args, self.kwargs))
        return Call(*args, **kwargs)

    def to(self, device):
        return self.map(lambda tensor: tensor.to(device, copy=True))

    def tensors(self):
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if torch.is_tensor(leaf)]


def numbers(shape, dtype, span=200):
    """Whole numbers from about `span` different ones, as far as the dtype goes."""
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    low = int(max(limits.min, -span // 2))
    return torch.randint(low, int(min(limits.max, low + span)) + 1, shape).to(dtype)


def sorted_numbers(shape, dtype, span=200):
    return numbers(shape, dtype, span).double().sort().values.to(dtype)


def random_csr(lengths, cols, *, sort, dtype=torch.int64):
    """(indptr, indices) with rows of these lengths. Rows may hold duplicates."""
    lengths = torch.as_tensor(lengths, dtype=torch.long)
    row = torch.repeat_interleave(lengths)
    col = torch.randint(cols, row.shape)
    if sort:
        col = (row * cols + col).sort().values % cols
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).to(dtype), col.to(dtype)


def random_coo(count, shape, device="cpu"):
    """(row, col) in no order, with duplicates if the matrix is small."""
    return tuple(torch.randint(size, (count,)).to(device) for size in shape)


def _surrounded(shape, like):
    # A byte pattern that changes the answer if an op reads it: NaN, or a negative index.
    filler = 0 if like.element_size() == 1 else -1
    raw = torch.full((*shape, like.element_size()), filler, dtype=torch.int8, device=like.device)
    return raw.view(like.dtype).squeeze(-1)


def strided(tensor):
    return _surrounded((*tensor.shape, 3), tensor)[..., 1].copy_(tensor)


def at_odd_offset(tensor):
    return _surrounded((tensor.numel() + 2,), tensor)[1:-1].view(tensor.shape).copy_(tensor)


def transposed(tensor):
    dims = list(reversed(range(tensor.dim())))
    return tensor.permute(dims).contiguous().permute(dims)


def padded(tensor):
    """No two dimensions can be merged."""
    whole = _surrounded([size + 1 for size in tensor.shape], tensor)
    return whole[tuple(slice(1, None) for _ in tensor.shape)].copy_(tensor)


AWKWARD_FORMS = [strided, at_odd_offset, transposed, padded]


class Wrapped(torch.Tensor):
    """A tensor subclass that has no memory of its own, as PyG's EdgeIndex has none."""

    @staticmethod
    def __new__(cls, inner):
        like = {"dtype": inner.dtype, "device": inner.device, "strides": inner.stride()}
        wrapped = torch.Tensor._make_wrapper_subclass(cls, inner.shape, **like)
        wrapped.inner = inner
        return wrapped

    @classmethod
    def __torch_dispatch__(cls, function, _types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda wrapped: wrapped.inner, (args, kwargs or {}))
        return function(*args, **kwargs)


class Labelled(torch.Tensor):
    """One that has."""


SUBCLASSES = {
    "wrapper": Wrapped,
    "plain": lambda tensor: tensor.as_subclass(Labelled),
    "parameter": lambda tensor: torch.nn.Parameter(tensor, requires_grad=False),
}


@contextlib.contextmanager
def poisoned_memory():
    """Every new tensor, scratch included, starts as NaN or as the largest integer."""
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def counts(small, large):
    """Sets `device` and `count`. Only a GPU gets the large one."""
    on_gpu = [pytest.param("cuda", count, marks=pytest.mark.gpu) for count in (small, large)]
    return pytest.mark.parametrize(("device", "count"), [("cpu", small), *on_gpu])


def outputs(result):
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def first_output(function):
    return lambda *args, **options: outputs(function(*args, **options))[0]


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False)


def largest_allocation(run):
    """In bytes, on any device."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        run()
    events = profile.profiler.kineto_results.events()
    return max(event.nbytes() for event in events if event.name() == "[memory]")


def ops_called(run):
    """The names of our ops that it calls, compiled code included."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        run()
    names = (event.name.partition("::") for event in profile.events())
    return [name for space, _, name in names if space == "torch_ext"]
