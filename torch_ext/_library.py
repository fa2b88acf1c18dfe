"""Loads the compiled library, which registers `torch.ops.torch_ext`."""

import platform

import torch

from torch_ext._build.library import find_or_build
from torch_ext._build.target import SOURCES, BuildError

try:
    _PATH = find_or_build()
except BuildError as error:
    # `python -m torch_ext` gets no further than this, so the facts for a bug report go here.
    error.msg += f"\n(torch {torch.__version__}, CUDA {torch.version.cuda}, "
    error.msg += f"Python {platform.python_version()}, {platform.platform()})"
    raise
try:
    torch.ops.load_library(str(_PATH))
except OSError as error:
    raise BuildError(
        f"{_PATH} does not load: {error.__cause__ or error}. Delete it, and it will be built again"
    ) from None
ops = torch.ops.torch_ext


def built_with_cuda() -> bool:
    """Whether this build has the CUDA kernels. Without them, a CUDA tensor raises."""
    return bool(ops._built_with_cuda())


def get_include() -> str:
    """The folder to add to a compiler's include path for the launch layer's headers."""
    return str(SOURCES / "include")


def get_library() -> str:
    """The library that is loaded. A C++ program on the same LibTorch can load it too."""
    return str(_PATH)
