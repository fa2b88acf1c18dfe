"""With torch and torch_ext installed:

CUDA_HOME=/usr/local/cuda pip install --no-build-isolation .
"""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

import torch_ext

extension = CUDAExtension(
    "fused_silu._C",
    ["op.cpp", "kernel.cu"],
    include_dirs=[torch_ext.get_include()],
    extra_compile_args={"cxx": [], "nvcc": ["--extended-lambda"]},
    py_limited_api=True,
)
setup(
    name="fused_silu",
    packages=["fused_silu"],
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension},
)
