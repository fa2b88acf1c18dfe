"""What a library is built for. Every library carries its Target, to be read before loading."""

import hashlib
import json
import os
import platform
import re
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from . import torch_range

OLDEST_GPU = (7, 5)
# For a build that sees no GPU: machine code for Turing to Hopper, and PTX for all that came later.
DEFAULT_ARCHITECTURES = ("7.5", "8.0", "9.0+PTX")

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once it is installed, and beside it in a checkout.
SOURCES = _PACKAGE / "csrc" if (_PACKAGE / "csrc").is_dir() else _PACKAGE.parent / "csrc"

# Two Jetsons. Thor has been renumbered.
_ORIN, _THOR = (8, 7), {(10, 1), (11, 0)}

_STAMP = b"\ntorch_ext target: "
_ARCHITECTURE = re.compile(r"\d+\.\d[af]?(\+PTX)?")


def numbers(version: str) -> tuple[int, ...]:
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
        if numbers(torch.__version__)[:2] < torch_range.OLDEST:
            oldest = torch_range.dotted(torch_range.OLDEST)
            raise BuildError(f"needs torch {oldest} or later, and found {torch.__version__}")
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
        if cpu != needed_cpu or numbers(libc) > numbers(needed_libc):
            return f"was built on {self.machine}, and this is {needed.machine}"
        if self.sources != needed.sources:
            return "was built from other sources"
        for gpu in map(capability, needed.architectures):
            if not any(runs_on(built, gpu, self.cuda) for built in self.architectures):
                return f"has no code for compute capability {gpu[0]}.{gpu[1]}"
        return None


def sources(*suffixes: str) -> list[Path]:
    """Relative to SOURCES. Not hidden files, which editors and macOS leave beside the real ones."""
    paths = (path.relative_to(SOURCES) for path in SOURCES.rglob("*") if path.suffix in suffixes)
    return sorted(path for path in paths if not any(part[0] == "." for part in path.parts))


def source_hashes() -> dict[str, str]:
    return {
        str(path): hashlib.sha256((SOURCES / path).read_bytes()).hexdigest()
        for path in sources(".h", ".cpp", ".cu")
    }


def _hash_of_sources() -> str:
    flags = Path(__file__).with_name("commands.py").read_bytes()
    return hashlib.sha256(flags + json.dumps(source_hashes()).encode()).hexdigest()[:16]


def capability(architecture: str) -> tuple[int, ...]:
    return numbers(architecture)[:2]


def runs_on(architecture: str, gpu: tuple[int, ...], cuda: str | None) -> bool:
    """By the rule that torch has for its own kernels."""
    built = capability(architecture)
    if "a" in architecture:
        return built == gpu
    if built == gpu or {built, gpu} == _THOR or (built < gpu and architecture.endswith("+PTX")):
        return True
    # A Jetson takes only its own machine code. From CUDA 13.2 on, Orin also takes a server's.
    takes_older = gpu not in _THOR and (gpu != _ORIN or numbers(cuda or "") >= (13, 2))
    return takes_older and built not in (_ORIN, *_THOR) and built < gpu and built[0] == gpu[0]


def why_cpu_only() -> str | None:
    if is_set("TORCH_EXT_CPU_ONLY"):
        return "TORCH_EXT_CPU_ONLY is set"
    return f"torch {torch.__version__} is not a CUDA build" if torch.version.cuda is None else None


def supported(architectures: list[str]) -> tuple[str, ...]:
    return tuple(
        sorted(
            {a for a in architectures if capability(a) >= OLDEST_GPU},
            key=lambda a: (capability(a), a),
        )
    )


def listed_architectures() -> tuple[str, ...]:
    words = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace(";", " ").split()
    return supported(list(filter(_ARCHITECTURE.fullmatch, words)))


def cache_root() -> Path:
    if chosen := os.environ.get("TORCH_EXT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "torch_ext"  # noqa: PTH111
