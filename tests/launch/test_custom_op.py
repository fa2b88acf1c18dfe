"""examples/custom_op, built as a separate package."""

import importlib
import shutil
import sys

import pytest
import torch
from inputs import AWKWARD_FORMS, FLOATS, name_of
from toolchain import ROOT, need, python, succeeded, toolkit

import torch_ext

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def silu_and_mul(tmp_path_factory):
    need(torch.version.cuda, "a CUDA build of torch")
    folder = tmp_path_factory.mktemp("custom_op")
    shutil.copytree(ROOT / "examples/custom_op", folder, dirs_exist_ok=True)
    # The package as it is installed, with its own copy of the headers.
    site = tmp_path_factory.mktemp("site")
    succeeded(python("setup.py", "build_py", "--build-lib", site))
    shutil.copy(torch_ext.get_library(), site / "torch_ext")
    settings = {"PYTHONPATH": str(site), "CUDA_HOME": str(toolkit())}
    if not torch.cuda.is_available():
        settings["TORCH_CUDA_ARCH_LIST"] = "9.0"
    succeeded(python("setup.py", "build_ext", "--inplace", folder=folder, **settings))
    sys.path.insert(0, str(folder))
    yield importlib.import_module("fused_silu").silu_and_mul
    sys.path.remove(str(folder))


def reference(gate, up):
    return (torch.nn.functional.silu(gate.double()) * up.double()).to(gate.dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_values(silu_and_mul, dtype, device):
    for shape in [(), (0,), (7,), (33, 1001)]:
        gate, up = (8 * torch.randn(shape, dtype=dtype, device=device) for _ in range(2))
        for form in [torch.clone, *AWKWARD_FORMS]:
            actual = silu_and_mul(form(gate), up)
            torch.testing.assert_close(
                actual, reference(gate, up), rtol=4 * torch.finfo(dtype).eps, atol=1e-5
            )


def test_gradients_and_compile(silu_and_mul, device, compile_afresh):
    inputs = [
        torch.randn(5, 3, dtype=torch.double, device=device).T.requires_grad_() for _ in range(2)
    ]
    assert torch.autograd.gradcheck(silu_and_mul, inputs)
    assert torch.autograd.gradgradcheck(silu_and_mul, inputs)
    assert set(torch.library.opcheck(silu_and_mul, inputs).values()) == {"SUCCESS"}
    compiled = compile_afresh(lambda gate, up: silu_and_mul(gate, up), dynamic=True)
    gradients = [torch.autograd.grad(f(*inputs).sum(), inputs) for f in [compiled, reference]]
    torch.testing.assert_close(*gradients)


def test_bad_input(silu_and_mul, device):
    with pytest.raises(RuntimeError, match="must have the same shape"):
        silu_and_mul(torch.ones(2, device=device), torch.ones(3, device=device))
