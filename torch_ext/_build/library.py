"""The two ways to a library: built ahead of time, or at first import into the user's cache.

The first is one file. In the cache, each .cu file is a library of its own beside the main one, so
that it can wait for the first call that needs it.
"""

import re
import shutil
from pathlib import Path

from . import gpus
from . import target as targets
from .commands import WHOLE, WITHOUT_GPU_KERNELS, kernel_library
from .compile import compile_libraries, locked, say
from .target import SOURCES, BuildError, Target
from .toolchain import has_a_toolkit_of_torchs_cuda

NAME = "_C.abi3.so"
AHEAD_OF_TIME = Path(__file__).resolve().parents[1] / NAME


def may_compile() -> bool:
    return not targets.is_set("TORCH_EXT_NO_COMPILE")


def _gpus() -> tuple[str, ...]:
    return () if targets.why_cpu_only() else gpus.gpu_architectures()


def _target(here: Target, without_a_gpu: tuple[str, ...]) -> Target:
    """A GPU without a toolkit is an error when compiling, and never a reason to leave CUDA out."""
    if targets.why_cpu_only():
        return here
    listed, present = targets.listed_architectures(), _gpus()
    if present:
        covers = listed and not here.on(listed).why_not_for(here.on(present))
        return here.on(listed if covers else (*listed, *present))
    return here.on(listed or without_a_gpu)


def _announce(target: Target, why_no_gpu: str = "there is no GPU") -> None:
    reason = "" if target.architectures else f" ({targets.why_cpu_only() or why_no_gpu})"
    say(f"compiling for {target}{reason}. A first build takes a few minutes")


def build_ahead_of_time(work: Path, library: Path, for_this_machine: bool = False) -> None:
    """With a toolkit and no GPU, this builds for the common GPUs, as a container wants."""
    target = _target(Target.here(), () if for_this_machine else targets.DEFAULT_ARCHITECTURES)
    why_no_gpu = "there is no GPU"
    is_a_guess = target.architectures and not _gpus() and not targets.listed_architectures()
    if is_a_guess and not has_a_toolkit_of_torchs_cuda():
        target, why_no_gpu = target.on(()), "there is no GPU, and no toolkit for this torch"
    _announce(target, why_no_gpu)
    with locked(work) as lock:
        compile_libraries(target, work, {WHOLE: library}, lock)


def _kernels_of(target: Target) -> list[str]:
    return [kernel_library(source) for source in targets.sources(".cu") if target.architectures]


def _missing(target: Target, folder: Path, outputs: list[str]) -> dict[str, Path]:
    places = {name: folder / (NAME if name == WITHOUT_GPU_KERNELS else name) for name in outputs}
    return {name: place for name, place in places.items() if Target.of(place) != target}


def _compile_into_cache(target: Target, folder: Path, outputs: list[str], why: str) -> None:
    if not _missing(target, folder, outputs):
        return
    if not may_compile():
        raise BuildError(
            f"{why}, and TORCH_EXT_NO_COMPILE forbids compiling for {target}. Run `python -m "
            "torch_ext` once without that, or reinstall it with `pip install --no-build-isolation`"
        )
    if Target.here().sources != target.sources:
        raise BuildError(f"{why}, and its sources have changed since it was imported. Start again")
    try:
        with locked(folder) as lock:
            if missing := _missing(target, folder, outputs):
                say(f"{why}. The result will be kept in {folder}")
                if WITHOUT_GPU_KERNELS in missing:
                    _announce(target)
                compile_libraries(target, folder / "work", missing, lock)
                shutil.rmtree(folder / "work", ignore_errors=True)
    except OSError as error:
        raise BuildError(
            f"cannot compile into {folder}: {error.strerror}. Set TORCH_EXT_CACHE to a folder "
            "that you can write to"
        ) from None


def find_or_build() -> Path:
    here, built = Target.here(), Target.of(AHEAD_OF_TIME)
    mismatch = (
        "has no record of its build" if built is None else built.why_not_for(here.on(_gpus()))
    )
    if mismatch is None:
        return AHEAD_OF_TIME

    target = _target(here, without_a_gpu=())
    folder = targets.cache_root() / target.key
    # A complete one may be for other architectures as well, as in a cache for a whole cluster.
    needed = here.on(_gpus() or target.architectures)
    for other in [folder, *sorted(folder.parent.glob(f"{target.key.rpartition('-')[0]}-*"))]:
        cached = Target.of(other / NAME)
        suits = cached is not None and cached.why_not_for(needed) is None
        if cached is not None and suits and not _missing(cached, other, _kernels_of(cached)):
            return other / NAME

    why = "no compiled library suits this torch and machine"
    if Target.of(folder / NAME) == target:
        why = "some GPU kernels have not been compiled yet"
    elif AHEAD_OF_TIME.exists():
        why = f"{AHEAD_OF_TIME} {mismatch}"
    # Kernels that are for another machine have no first use to wait for.
    kernels = [] if _gpus() and may_compile() else _kernels_of(target)
    _compile_into_cache(target, folder, [WITHOUT_GPU_KERNELS, *kernels], why)
    return folder / NAME


def source_of(launcher: str) -> Path:
    definition = re.compile(rf"^\S.* {launcher}\(", re.MULTILINE)
    for source in targets.sources(".cu"):
        if definition.search((SOURCES / source).read_text("utf-8")):
            return source
    raise BuildError(f"no source in {SOURCES} defines {launcher}. Reinstall it")


def compile_kernels(library: Path, target: Target, launcher: str | None = None) -> None:
    """Gives a library the GPU kernels behind one launcher, or all that it lacks."""
    if library == AHEAD_OF_TIME:
        return
    if launcher is None:
        kernels, why = _kernels_of(target), "some GPU kernels have not been compiled yet"
    else:
        source = source_of(launcher)
        kernels, why = [kernel_library(source)], f"this is the first call that needs {source}"
    _compile_into_cache(target, library.parent, kernels, why)
