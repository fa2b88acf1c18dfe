"""A CPU's narrow scatters, beside the steps that a GPU takes, which are compiled for the host."""

import ctypes

import pytest
import torch
from inputs import assert_same, outputs, poisoned_memory, threads
from terms import TERMS
from toolchain import run, succeeded

from torch_ext import scatter

pytestmark = pytest.mark.slow
# In the order of AtomicScatter::Kind.
KINDS = ["sum", "softmax", "max", "min"]


@pytest.fixture(scope="module")
def by_steps(tmp_path_factory):
    library = tmp_path_factory.mktemp("steps") / "steps.so"
    flags = ["-std=c++20", "-O1", "-shared", "-fPIC", "-Icsrc", "-Icsrc/include"]
    succeeded(run("c++", *flags, "tests/cpp/scatter_steps.cpp", "-o", library))
    in_turn = ctypes.CDLL(library).scatter_in_turn

    def take_steps(kind, src, index, size):
        out = torch.empty(src.shape if kind == "softmax" else (size, src.shape[1]))
        positions = torch.empty(out.shape, dtype=torch.long)
        at = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (src, index, out, positions)]
        in_turn(KINDS.index(kind), *at[:2], size, *src.shape, *at[2:])
        return (out, positions) if kind in ("max", "min") else (out,)

    return take_steps


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_the_same_bits_on_any_threads(terms, width, by_steps):
    # A sum rounds in another way from 1,025 entries on, and the last count is shared among threads.
    for count, size in [
        (1024, 40),
        (1025, 40),
        (2000, 500),
        (2000, 50_000),
        (200_001 // width, 300),
    ]:
        src, index = TERMS[terms](torch.randn(count, width)), torch.randint(size, (count,))
        for kind in KINDS:
            expected = by_steps(kind, src, index, size)
            for thread_count in [1, 3]:
                with threads(thread_count), poisoned_memory():
                    actual = getattr(scatter, f"scatter_{kind}")(src, index, 0, dim_size=size)
                assert_same(outputs(actual), expected)
