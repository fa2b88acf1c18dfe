"""What the engine and the autograd nodes offer to ops, beyond what today's ops use."""

import re

import pytest
import torch
from toolchain import googletest, nvcc, run, succeeded

from torch_ext._build.commands import TORCH, include_flags

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def engine_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("engine") / "engine_test"
    command = [word for word in nvcc() if not str(word).startswith("-std")]
    command += ["-std=c++20", "-O1", "-Icsrc", "-Icsrc/include", "tests/cpp/engine_test.cu"]
    succeeded(run(*command, *googletest(), "-o", program))
    return program


def test_the_engine_without_torch(engine_program, device):
    tests, count = ("Cpu*:Staging*", 3) if device == "cpu" else ("Gpu*", 2)
    output = succeeded(run(engine_program, f"--gtest_filter={tests}"))
    assert re.search(rf"PASSED  \] {count} test", output)


def test_a_node_with_several_outputs(tmp_path):
    source, library = tmp_path / "both.cpp", tmp_path / "two_outputs.so"
    source.write_text('#include "binding/autograd.cpp"\n#include "tests/cpp/two_outputs.cpp"\n')
    flags = ["-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-I.", *include_flags(None)]
    succeeded(run("c++", *flags, source, f"-L{TORCH}/lib", "-ltorch_cpu", "-lc10", "-o", library))
    torch.ops.load_library(library)
    op, x = torch.ops.torch_ext_test.sin_and_cos, torch.randn(3).double().requires_grad_()

    sin, whole, cos = op(x)
    assert (sin.grad_fn, whole.requires_grad) == (cos.grad_fn, False)
    assert torch.autograd.gradcheck(lambda x: op(x)[::2], x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(lambda x: op(x)[::2], x, check_fwd_over_rev=True)
    hessian = torch.func.hessian(lambda x: op(x)[2].sum())(x)
    torch.testing.assert_close(hessian, -x.cos().diag())
