"""Builds the extension that torch_ext/_build.py describes. The metadata is in pyproject.toml."""

import hashlib
import runpy
import sys
from pathlib import Path

from setuptools import setup

try:
    import torch
    from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
except ModuleNotFoundError as error:
    sys.exit(
        f"torch_ext compiles against your own torch, and could not import it ({error}).\n"
        "Install torch, then run: pip install --no-build-isolation ."
    )

if torch.__version__ < "2.11":
    sys.exit(f"torch_ext needs torch 2.11 or later, and found {torch.__version__}")

build = runpy.run_path("torch_ext/_build.py")
spec = build["describe"](Path("csrc"))
if spec.with_cuda:
    build["prepare_cuda_build"]()
else:
    print(f"torch_ext: building for the CPU only: {build['why_no_cuda']()}", file=sys.stderr)

# Objects made for one torch must never be linked for another.
variant = hashlib.sha256(f"{torch.__file__} {torch.__version__} {spec.with_cuda}".encode())

setup(
    ext_modules=[
        (CUDAExtension if spec.with_cuda else CppExtension)(
            "torch_ext._C",
            sources=[str(path) for path in spec.sources],
            depends=[str(path) for path in spec.headers],
            include_dirs=[str(path) for path in spec.include_dirs],
            extra_compile_args={"cxx": spec.cxx_flags, "nvcc": spec.nvcc_flags},
            extra_link_args=spec.link_flags,
            # The library uses nothing of Python, so one file serves every version of it.
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={
        "build": {"build_base": f"build/{variant.hexdigest()[:12]}"},
        # Ninja decides what is stale. Unlike setuptools, it sees a change of flags.
        "build_ext": {"force": True},
    },
)
