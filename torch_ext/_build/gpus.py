"""Which GPUs this machine has."""

import contextlib
import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import warnings
from pathlib import Path

from .target import BuildError, cache_root, supported


def _gpu_devices() -> list[Path]:
    # The last two are WSL's and Jetson's.
    return sorted(
        path for name in ["nvidia[0-9]*", "dxg", "nvgpu"] for path in Path("/dev").glob(name)
    )


def gpu_architectures() -> tuple[str, ...]:
    """Of this machine's GPUs, without starting CUDA, which would be slow and would break fork."""
    devices = _gpu_devices()
    if not devices:
        return ()
    # Asking takes up to seconds, and the answer holds until the machine restarts.
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        boot = platform.node()
    memo = cache_root() / "gpus" / hashlib.sha256(f"{boot}{devices}".encode()).hexdigest()[:16]
    with contextlib.suppress(OSError, ValueError):
        return _of_gpus(json.loads(memo.read_text()))
    found = _ask_for_gpus()
    if not found:
        warnings.warn(
            f"torch_ext: there is a {devices[0]}, but neither nvidia-smi nor torch finds a GPU, so "
            "the CUDA kernels may be left out. Check the driver, or set TORCH_EXT_CPU_ONLY=1",
            stacklevel=1,
        )
        return ()
    with contextlib.suppress(OSError):
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(json.dumps(found))
    return _of_gpus(found)


def _of_gpus(found: list[str]) -> tuple[str, ...]:
    if not supported(found):
        raise BuildError(
            f"needs a GPU of compute capability 7.5 or later, and found {', '.join(found)}. "
            "Set TORCH_EXT_CPU_ONLY=1 to use the CPU"
        )
    return supported(found)


def _ask_for_gpus() -> list[str]:
    ask_torch = "from torch.cuda import *\n"
    ask_torch += "for i in range(device_count()): print('%d.%d' % get_device_capability(i))"
    every_gpu = {
        name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"
    }
    for command in (
        ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"],
        [sys.executable, "-c", ask_torch],
    ):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                command, capture_output=True, text=True, env=every_gpu, timeout=120
            )
            if found := re.findall(r"^\d+\.\d$", done.stdout, re.MULTILINE):
                return found
    return []
