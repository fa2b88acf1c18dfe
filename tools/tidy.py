"""Runs clang-tidy on every C++ and CUDA source, and through them on every header."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

sys.path.append("torch_ext")
from _build import commands, target, toolchain

TOOLKIT = None if target.why_cpu_only() else toolchain.find_toolkit()


def sources() -> list[Path]:
    folders = ["csrc", "benchmarks", "examples", "tests"] if TOOLKIT else ["csrc"]
    files = (path for folder in folders for path in sorted(Path(folder).rglob("*")))
    return [path for path in files if path.suffix == ".cpp" or (TOOLKIT and path.suffix == ".cu")]


def compiler_flags(source: Path) -> list[str]:
    flags = ["-std=c++20", "-Wall", "-Wextra", "-Wno-missing-designated-field-initializers"]
    flags += commands.include_flags(TOOLKIT)
    if TOOLKIT and source.suffix == ".cu":
        flags += ["-xcuda", f"--cuda-path={TOOLKIT}", "--cuda-gpu-arch=sm_90"]
        flags += ["--cuda-device-only", "-Wno-unknown-cuda-version"]
        # Clang's CUDA prelude wants cuRAND's headers, which a small toolkit lacks and torch brings.
        system = [TOOLKIT / "include/cccl", *commands.TORCH.parent.glob("nvidia/*/include")]
        flags += [f"-isystem{folder}" for folder in system]
    return flags


def shared_header_flags(scratch: Path) -> list[str]:
    """Clang-tidy cannot write a precompiled header, but it does keep a module between runs."""
    header = target.SOURCES / commands.PRECOMPILED
    (modules := scratch / "torch.modulemap").write_text(
        f'module torch [system] {{ header "{header}" export * }}'
    )
    flags = ["-fmodules", "-fno-implicit-module-maps", f"-fmodule-map-file={modules}"]
    return [*flags, f"-fmodules-cache-path={scratch}", "-include", str(header)]


def is_clean(glue_flags: list[str], source: Path) -> bool:
    command = ["clang-tidy", "--quiet", str(source), "--", *compiler_flags(source)]
    if source.parts[0] == "csrc" and source.suffix == ".cpp" and source.name != "cpu.cpp":
        command += glue_flags
    done = subprocess.run(command, capture_output=True, text=True)
    print(f"clang-tidy {source}\n{done.stdout}{done.stderr if done.returncode else ''}", end="")
    return done.returncode == 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        check = partial(is_clean, shared_header_flags(Path(folder)))
        outcomes = list(pool.map(check, list(map(Path, sys.argv[1:])) or sources()))
    sys.exit(0 if all(outcomes) else 1)
