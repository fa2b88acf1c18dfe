"""Compiles all the CUDA code with the toolkit in a folder, whether or not it suits torch.

CXX also checks the glue against this torch's headers. Nothing is linked or kept.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.append("torch_ext")
from _build import commands, jobs, target, toolchain


def compiles(command: list[str]) -> bool:
    done = subprocess.run(command, capture_output=True, text=True)
    print(
        f"{Path(command[0]).name} {command[-1]}\n{done.stderr if done.returncode else ''}", end=""
    )
    return done.returncode == 0


def all_commands(toolkit: Path, folder: Path) -> list[list[str]]:
    nvcc = commands.nvcc_command(toolkit, (".".join(map(str, target.OLDEST_GPU)),))
    sources = [["-c", f"csrc/{source}"] for source in target.sources(".cu")]
    # It uses every public header. GoogleTest's own come from the system.
    sources += [
        ["--extended-lambda", "-Xcompiler=-idirafter,/usr/include", "-c", "tests/cpp/gpu_test.cu"]
    ]
    binding = [source for source in target.sources(".cpp") if source.parts[0] == "binding"]
    (folder / "binding.cpp").write_text("".join(f"#include <{source}>\n" for source in binding))
    cxx = [*toolchain.find_compiler(), "-std=c++20", *commands.include_flags(toolkit)]
    return [
        *([*nvcc, "-o", f"{folder}/{i}.o", *source] for i, source in enumerate(sources)),
        [*cxx, "-fopenmp", "-fsyntax-only", f"{folder}/binding.cpp"],
    ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs.job_count()) as pool:
        outcomes = list(pool.map(compiles, all_commands(Path(sys.argv[1]), Path(scratch))))
    sys.exit(0 if all(outcomes) else 1)
