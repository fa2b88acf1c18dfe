"""Loads the compiled library, which registers `torch.ops.torch_ext`."""

import platform
from functools import partial

import torch

from torch_ext import _compat
from torch_ext._build.library import compile_kernels, find_or_build
from torch_ext._build.target import SOURCES, BuildError, Target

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

# Read now, since the cache may be deleted while this process runs.
_TARGET = Target.of(_PATH)
assert _TARGET is not None
_compile_kernels = partial(compile_kernels, _PATH, _TARGET)

# What csrc/binding/python.h asks for.
_SERVICES = torch.library.Library("_torch_ext_python", "IMPL", "CPU")
_SERVICES.impl("compile_kernels", _compile_kernels)
_SERVICES.impl("size_in_exported_example", _compat.size_in_exported_example)
_SERVICES.impl("transform_level", _compat.transform_level)


def built_with_cuda() -> bool:
    """Whether this build has the CUDA kernels.

    Returns:
        False for a build that is only for the CPU, in which an operator raises on a CUDA tensor.

    Examples:
        >>> device = "cuda" if torch.cuda.is_available() and built_with_cuda() else "cpu"
        >>> all_true(torch.tensor([True], device=device)).item()
        True
    """
    return bool(ops._built_with_cuda())


def get_include() -> str:
    """Where the launch layer's headers are.

    Returns:
        The folder to add to a compiler's include path.

    Examples:
        >>> from pathlib import Path
        >>> Path(get_include(), "torch_ext/launch/launch.h").is_file()
        True
    """
    return str(SOURCES / "include")


def get_library() -> str:
    """The library that is loaded. A C++ program on the same LibTorch can load it too.

    This first compiles any GPU kernels that are waiting for their first use.

    Returns:
        The path to give `dlopen`.

    Examples:
        >>> get_library().endswith(".so")
        True
    """
    _compile_kernels()
    return str(_PATH)
