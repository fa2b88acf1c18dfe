"""The two ways to a library: built ahead of time, or at first import into the user's cache."""

import re
import shutil
from pathlib import Path

from . import target as targets
from .compile import compile_library, locked, say
from .target import BuildError, Target
from .toolchain import find_toolkit

NAME = "_C.abi3.so"
AHEAD_OF_TIME = Path(__file__).resolve().parents[1] / NAME


def may_compile() -> bool:
    return not targets.is_set("TORCH_EXT_NO_COMPILE")


def _gpus() -> tuple[str, ...]:
    return () if targets.why_cpu_only() else targets.gpu_architectures()


def _target(here: Target, without_a_gpu: tuple[str, ...]) -> Target:
    """A GPU without a toolkit is an error when compiling, and never a reason to leave CUDA out."""
    if targets.why_cpu_only():
        return here
    listed, gpus = targets.listed_architectures(), _gpus()
    if gpus:
        covers = listed and not here.on(listed).why_not_for(here.on(gpus))
        return here.on(listed if covers else (*listed, *gpus))
    return here.on(listed or without_a_gpu)


def _announce(target: Target, why_no_gpu: str) -> None:
    reason = "" if target.architectures else f" ({targets.why_cpu_only() or why_no_gpu})"
    say(f"compiling for {target}{reason}. A first build takes a few minutes")


def build_ahead_of_time(work: Path, library: Path) -> None:
    """With a toolkit this builds the CUDA kernels even without a GPU, as for a container."""
    target, why_no_gpu = _target(Target.here(), targets.DEFAULT_ARCHITECTURES), ""
    if target.architectures and not _gpus() and not targets.listed_architectures():
        try:
            find_toolkit()
        except BuildError:
            target, why_no_gpu = target.on(()), "there is no GPU, and no toolkit for this torch"
    _announce(target, why_no_gpu)
    # Objects that were made for one torch are never linked for another.
    work /= re.sub(r"[^\w.+]+", "-", target.torch).strip("-")
    with locked(work) as lock:
        compile_library(target, work, library, lock)


def find_or_build() -> Path:
    here, built = Target.here(), Target.of(AHEAD_OF_TIME)
    mismatch = (
        "has no record of its build" if built is None else built.why_not_for(here.on(_gpus()))
    )
    if mismatch is None:
        return AHEAD_OF_TIME

    target = _target(here, without_a_gpu=())
    folder = targets.cache_root() / target.key
    library = folder / NAME
    if Target.of(library) == target:
        return library
    # One for other architectures as well, such as a cache that was filled for a whole cluster.
    needed = here.on(_gpus() or target.architectures)
    for other in sorted(targets.cache_root().glob(f"{target.key.rpartition('-')[0]}-*/{NAME}")):
        if (cached := Target.of(other)) is not None and cached.why_not_for(needed) is None:
            return other
    why = (
        f"{AHEAD_OF_TIME} {mismatch}"
        if AHEAD_OF_TIME.exists()
        else "no compiled library suits this torch and machine"
    )
    if not may_compile():
        raise BuildError(
            f"{why}, and TORCH_EXT_NO_COMPILE forbids compiling for {target}. Import it once "
            "without that, or reinstall it with `pip install --no-build-isolation`"
        )
    try:
        with locked(folder) as lock:
            if Target.of(library) != target:
                say(f"{why}. The result will be kept in {folder}")
                _announce(target, "there is no GPU")
                compile_library(target, folder / "work", library, lock)
                shutil.rmtree(folder / "work", ignore_errors=True)
    except OSError as error:
        raise BuildError(
            f"cannot compile into {folder}: {error.strerror}. Set TORCH_EXT_CACHE to a folder "
            "that you can write to"
        ) from None
    return library
