"""What a library is built for. Every library carries its Target, to be read before loading."""

import contextlib
import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

OLDEST_TORCH = (2, 11)
OLDEST_GPU = (7, 5)
# For a build that sees no GPU: machine code for Turing to Hopper, and PTX for all that came later.
DEFAULT_ARCHITECTURES = ("7.5", "8.0", "9.0+PTX")

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once it is installed, and beside it in a checkout.
SOURCES = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"

_STAMP = b"\ntorch_ext target: "
_ARCHITECTURE = re.compile(r"\d+\.\d[af]?(\+PTX)?")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


class BuildError(ImportError):
    """Says what is wrong and how to fix it."""

    def __init__(self, message: str) -> None:
        super().__init__(f"torch_ext: {message}")


@dataclass(frozen=True)
class Target:
    torch: str
    cuda: str | None  # of torch
    machine: str
    sources: str
    # Empty without the CUDA kernels.
    architectures: tuple[str, ...]

    @classmethod
    def here(cls) -> "Target":
        """For this torch, this machine and the CPU only. It reads every source, so keep it."""
        if _numbers(torch.__version__)[:2] < OLDEST_TORCH:
            raise BuildError(f"needs torch 2.11 or later, and found {torch.__version__}")
        version = f"{torch.__version__} ({str(torch.version.git_version)[:10]})"
        machine = f"{platform.machine()} {os.confstr('CS_GNU_LIBC_VERSION')}"
        return cls(version, torch.version.cuda, machine, _hash_of_sources(), ())

    def on(self, architectures: tuple[str, ...]) -> "Target":
        return replace(self, architectures=architectures)

    @classmethod
    def of(cls, library: Path) -> "Target | None":
        """None if the file is missing, cut short or not ours."""
        try:
            with library.open("rb") as file:
                file.seek(max(library.stat().st_size - 1024, 0))
                fields = json.loads(file.read().rpartition(_STAMP)[2])
            return cls(**{**fields, "architectures": tuple(fields["architectures"])})
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def stamp(self, library: Path) -> None:
        """The loader ignores what follows an ELF file's last section."""
        with library.open("ab") as file:
            file.write(_STAMP + json.dumps(asdict(self)).encode())

    @property
    def key(self) -> str:
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:12]
        return f"torch-{self.torch.partition(' ')[0]}-{digest}"

    def __str__(self) -> str:
        devices = f"CUDA {' '.join(self.architectures)}" if self.architectures else "the CPU only"
        return f"torch {self.torch.partition(' ')[0]} and {devices}"

    def why_not_for(self, needed: "Target") -> str | None:
        if (self.torch, self.cuda) != (needed.torch, needed.cuda):
            return f"was built for torch {self.torch}, and this is {needed.torch}"
        (cpu, _, libc), (needed_cpu, _, needed_libc) = (
            t.machine.partition(" ") for t in (self, needed)
        )
        if cpu != needed_cpu or _numbers(libc) > _numbers(needed_libc):
            return f"was built on {self.machine}, and this is {needed.machine}"
        if self.sources != needed.sources:
            return "was built from other sources"
        for gpu in map(capability, needed.architectures):
            if not any(_runs_on(architecture, gpu) for architecture in self.architectures):
                return f"has no code for compute capability {gpu[0]}.{gpu[1]}"
        return None


def source_hashes() -> dict[str, str]:
    files = (path for path in sorted(SOURCES.rglob("*")) if path.suffix in (".h", ".cpp", ".cu"))
    return {
        str(path.relative_to(SOURCES)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in files
    }


def _hash_of_sources() -> str:
    flags = Path(__file__).with_name("toolchain.py").read_bytes()
    return hashlib.sha256(flags + json.dumps(source_hashes()).encode()).hexdigest()[:16]


def capability(architecture: str) -> tuple[int, ...]:
    return _numbers(architecture)[:2]


def _runs_on(architecture: str, gpu: tuple[int, ...]) -> bool:
    built = capability(architecture)
    if "a" in architecture:
        return built == gpu
    return built <= gpu and (built[0] == gpu[0] or architecture.endswith("+PTX"))


def why_cpu_only() -> str | None:
    if is_set("TORCH_EXT_CPU_ONLY"):
        return "TORCH_EXT_CPU_ONLY is set"
    return f"torch {torch.__version__} is not a CUDA build" if torch.version.cuda is None else None


def _supported(architectures: list[str]) -> tuple[str, ...]:
    return tuple(
        sorted(
            {a for a in architectures if capability(a) >= OLDEST_GPU},
            key=lambda a: (capability(a), a),
        )
    )


def listed_architectures() -> tuple[str, ...]:
    words = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    return _supported(list(filter(_ARCHITECTURE.fullmatch, words)))


def cache_root() -> Path:
    if chosen := os.environ.get("TORCH_EXT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "torch_ext"  # noqa: PTH111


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
    if not _supported(found):
        raise BuildError(
            f"needs a GPU of compute capability 7.5 or later, and found {', '.join(found)}. "
            "Set TORCH_EXT_CPU_ONLY=1 to use the CPU"
        )
    return _supported(found)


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
