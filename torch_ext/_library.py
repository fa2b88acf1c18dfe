"""Loads the compiled library, which registers `torch.ops.torch_ext`."""

from pathlib import Path

import torch

_PATH = Path(__file__).with_name("_C.abi3.so")
_REBUILD = "In the source folder, run `make build` or `pip install --no-build-isolation .`"


def _load() -> None:
    if not _PATH.exists():
        raise ImportError(f"torch_ext has not been compiled: {_PATH} is missing. {_REBUILD}")
    try:
        torch.ops.load_library(str(_PATH))
    except OSError as error:
        raise ImportError(
            f"{_PATH} does not load with torch {torch.__version__}, and was probably compiled for "
            f"another. {_REBUILD}"
        ) from error


_load()
ops = torch.ops.torch_ext


def built_with_cuda() -> bool:
    """Whether this build has the CUDA kernels. Without them, a CUDA tensor raises."""
    return bool(ops._built_with_cuda())


def get_include() -> str:
    """The folder to add to a compiler's include path for the launch layer's headers."""
    installed = _PATH.with_name("include")
    return str(installed if installed.is_dir() else _PATH.parents[1] / "csrc" / "include")
