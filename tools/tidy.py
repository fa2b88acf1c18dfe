"""Runs clang-tidy on every C++ and CUDA source, and through them on every header."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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


def is_clean(source: Path) -> bool:
    command = ["clang-tidy", "--quiet", str(source), "--", *compiler_flags(source)]
    done = subprocess.run(command, capture_output=True, text=True)
    print(f"clang-tidy {source}\n{done.stdout}{done.stderr if done.returncode else ''}", end="")
    return done.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(
            0 if all(list(pool.map(is_clean, list(map(Path, sys.argv[1:])) or sources()))) else 1
        )
