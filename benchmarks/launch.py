"""Times each launch policy beside the best of a sweep over block sizes. Needs a GPU and nvcc."""

import argparse
import ctypes
import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from matplotlib.figure import Figure

import torch_ext
from benchmarks import report
from benchmarks.harness import Harness, Run, WrongResultError
from benchmarks.peers import count_text
from torch_ext._build.toolchain import find_toolkit

# As launch_sizes.cu numbers them.
POLICIES = {"default": 0, "simple": -1, "by occupancy": -2}
BLOCKS = [32, 64, 128, 256, 512, 1024]
SIZES = [4**power << 12 for power in range(11)]
# The input holds this float, none of whose bytes is 0.
INPUT = 1.1

Times = dict[str, dict[int, dict[str, float]]]


def compile_library(folder: Path) -> ctypes.CDLL:
    toolkit = find_toolkit()
    source, library = Path(__file__).with_name("launch_sizes.cu"), folder / "launch_sizes.so"
    flags = ["-std=c++17", "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
    include = f"-I{torch_ext.get_include()}"
    subprocess.run([toolkit / "bin/nvcc", *flags, include, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def checked(library: ctypes.CDLL, name: str) -> Callable[..., None]:
    function = library[name]
    function.restype = ctypes.c_char_p

    def call(*arguments: object) -> None:
        if message := function(*arguments):
            raise RuntimeError(message.decode())

    return call


def time_kernel(harness: Harness, library: ctypes.CDLL, kernel: str, size: int) -> dict[str, float]:
    source = torch.full((size // 4,), INPUT, device="cuda")
    out = (
        torch.empty((), dtype=torch.bool, device="cuda") if kernel == "all_true" else source.clone()
    )
    expected = {"fill": 3.0, "transform": float(source[0] + 1), "all_true": 1.0}[kernel]
    arguments = [ctypes.c_int64(value) for value in [size, source.data_ptr(), out.data_ptr()]]
    choices = POLICIES | {f"block {block}": block for block in BLOCKS}
    runs: dict[str, Run] = {
        name: partial(checked(library, f"run_{kernel}"), choice, *arguments)
        for name, choice in choices.items()
    }
    for name, run in runs.items():
        out.zero_()
        run()
        if not out.eq(expected).all():
            raise WrongResultError(f"{name} gave a wrong result for {kernel} of {size} bytes")
    # Short kernels are the noisiest, and the cheapest to repeat.
    return harness.time(runs, repeats=101 if size <= 2**26 else 9)


def excess(times: dict[str, float], policy: str) -> float:
    return times[policy] / min(times[f"block {block}"] for block in BLOCKS) - 1


def plot(times: Times, title: str) -> Figure:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(1, len(times), sharey=True)
    for axes, (kernel, by_size) in zip(panels, times.items(), strict=True):
        for policy in POLICIES:
            slowdown = [100 * excess(row, policy) for row in by_size.values()]
            axes.semilogx(list(by_size), slowdown, marker="o", label=policy, base=2)
        ticks = list(by_size)[::2]
        axes.set_xticks(ticks, [f"{count_text(size)}B" for size in ticks], fontsize=8)
        axes.set_title(kernel)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("% slower than the best block size")
    panels[0].legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.launch", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"), help="a folder")
    out = parser.parse_args().out
    if not torch.cuda.is_available():
        parser.error("there is no GPU")
    harness = Harness(torch.device("cuda"), repeats=9, copy_bytes=2**30)
    with tempfile.TemporaryDirectory() as folder:
        library = compile_library(Path(folder))

    planning = {}
    for policy, choice in POLICIES.items():
        nanoseconds = ctypes.c_double()
        checked(library, "time_planning")(choice, ctypes.byref(nanoseconds))
        planning[policy] = nanoseconds.value
    print("planning:", ", ".join(f"{policy} {time:.0f} ns" for policy, time in planning.items()))

    print(f"| kernel | size | default, µs | {' | '.join(POLICIES)} |\n|---|--:|--:|--:|--:|--:|")
    free_bytes, _ = torch.cuda.mem_get_info()
    times: Times = {"fill": {}, "transform": {}, "all_true": {}}
    for kernel, by_size in times.items():
        for size in (size for size in SIZES if 3 * size < free_bytes):
            row = by_size[size] = time_kernel(harness, library, kernel, size)
            cells = " | ".join(f"{excess(row, policy):+.1%}" for policy in POLICIES)
            print(
                f"| {kernel} | {count_text(size)}B | {row['default']:.1f} | {cells} |", flush=True
            )

    machine = report.describe_machine(harness)
    out.mkdir(parents=True, exist_ok=True)
    (out / "launch.json").write_text(
        json.dumps({"machine": machine, "planning_ns": planning, "us": times})
    )
    plot(times, machine["device"]).savefig(out / "launch.png")


if __name__ == "__main__":
    main()
