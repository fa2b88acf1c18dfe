"""Runs clang-tidy on every C++ and CUDA source, and through them on every header."""

import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.utils import cpp_extension

BUILD = runpy.run_path("torch_ext/_build.py")
SPEC = BUILD["describe"](Path("csrc"))


def other_sources() -> list[Path]:
    folders = map(Path, ["benchmarks", "examples", "tests"] if SPEC.with_cuda else [])
    files = (path for folder in folders for path in sorted(folder.rglob("*")))
    return [path for path in files if path.suffix in (".cpp", ".cu")]


def compiler_flags(source: Path) -> list[str]:
    system = list(map(Path, cpp_extension.include_paths()))
    flags = ["-std=c++20", "-Wall", "-Wextra", *(f"-I{folder}" for folder in SPEC.include_dirs)]
    flags += ["-Wno-missing-designated-field-initializers"]
    flags += [flag for flag in SPEC.cxx_flags if flag.startswith("-D")]
    if SPEC.with_cuda:
        toolkit = BUILD["find_toolkit"]()
        # Clang's CUDA prelude wants cuRAND's headers, which a small toolkit lacks and torch brings.
        system += [toolkit / "include", *Path(torch.__file__).parents[1].glob("nvidia/*/include")]
        if source.suffix == ".cu":
            flags += ["-xcuda", f"--cuda-path={toolkit}", "--cuda-gpu-arch=sm_90"]
            flags += ["--cuda-device-only", "-Wno-unknown-cuda-version"]
    return flags + [f"-isystem{folder}" for folder in system]


def is_clean(source: Path) -> bool:
    command = ["clang-tidy", "--quiet", str(source), "--", *compiler_flags(source)]
    done = subprocess.run(command, capture_output=True, text=True)
    print(f"clang-tidy {source}\n{done.stdout}{done.stderr if done.returncode else ''}", end="")
    return done.returncode == 0


if __name__ == "__main__":
    sources = list(map(Path, sys.argv[1:])) or [*SPEC.sources, *other_sources()]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(0 if all(list(pool.map(is_clean, sources))) else 1)
