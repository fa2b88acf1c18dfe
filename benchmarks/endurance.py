"""Trains each example for many steps on a tiny input, and fails if its memory grows.

The first tenth of the steps is a warm-up. After it, a process's resident memory may grow by 2 MiB,
and its tensors on a GPU by 1 MiB. That is about 230 and 120 bytes a step, over 10,000 steps.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.harness import add_device_option
from benchmarks.memory_watch import READINGS

ROOT = Path(__file__).parents[1]
MOST_GROWTH_MIB = {"resident": 2, "allocated": 1}
# Each generates its own input. These options make a step small.
EXAMPLES = {
    "link_prediction": "--batch-size 256 --width 8",
    "node_classification": "",
    "sampled_training": "--batch-size 8 --fanouts 3 3",
    "graph_regression": "--batch-size 4",
    "force_field": "--batch-size 2 --width 8",
    "distributed_training": "--nodes 300 --model gat",
}


def launcher(example: str, device: str) -> list[str]:
    if example != "distributed_training":
        return [sys.executable]
    ranks = min(2, torch.cuda.device_count()) if device == "cuda" else 2
    options = f"--standalone --local-addr 127.0.0.1 --nproc-per-node {ranks}"
    return [sys.executable, "-m", "torch.distributed.run", *options.split()]


def train(example: str, device: str, steps: int) -> list[dict[str, list[int]]]:
    """Each rank's readings."""
    with tempfile.TemporaryDirectory() as folder:
        watch = ["-m", "benchmarks.memory_watch", folder, str(steps), f"examples/{example}.py"]
        # An epoch has at least one step.
        options = f"--device {device} --epochs {steps} {EXAMPLES[example]}"
        subprocess.run(
            [*launcher(example, device), *watch, *options.split()],
            cwd=ROOT,
            # NCCL's flight recorder keeps the last 2,000 calls, which outlasts the warm-up.
            env={**os.environ, "OMP_NUM_THREADS": "1", "TORCH_FR_BUFFER_SIZE": "0"},
            capture_output=True,
            text=True,
            check=True,
        )
        return [json.loads(path.read_text()) for path in sorted(Path(folder).iterdir())]


def report(name: str, kind: str, readings: list[int]) -> bool:
    """Prints a row, and returns whether the memory was flat."""
    sizes = [size / 2**20 for size in readings]
    growth = sizes[-1] - sizes[0]
    is_flat = growth <= MOST_GROWTH_MIB[kind]
    # The course tells a leak from a single jump.
    course = ", ".join(f"{size - sizes[0]:.1f}" for size in sizes[1:])
    note = "" if is_flat else f" (too much; by tenths: {course})"
    print(
        f"| {name} | {kind} | {sizes[0]:.2f} | {sizes[-1]:.2f} | {growth:+.2f}{note} |", flush=True
    )
    return is_flat


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endurance", description=__doc__)
    add_device_option(parser)
    parser.add_argument("--steps", type=int, default=10_000, help="of the optimiser")
    parser.add_argument("--only", nargs="+", choices=EXAMPLES, default=list(EXAMPLES))
    arguments = parser.parse_args()
    if arguments.steps < READINGS:
        parser.error(f"--steps must be at least {READINGS}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    print("| example | memory | MiB after the warm-up | at the end | growth |")
    print("|---|---|--:|--:|--:|", flush=True)
    failed = set()
    # Nothing is timed, so the examples may run side by side.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = {
            example: pool.submit(train, example, arguments.device, arguments.steps)
            for example in arguments.only
        }
        for example, run in runs.items():
            try:
                ranks = run.result()
            except subprocess.CalledProcessError as error:
                print(f"{example} did not finish:\n{error.stderr[-6000:]}", file=sys.stderr)
                failed.add(example)
                continue
            for rank, kinds in enumerate(ranks):
                name = f"{example}, rank {rank}" if len(ranks) > 1 else example
                for kind, readings in kinds.items():
                    if not report(name, kind, readings):
                        failed.add(example)
    if failed:
        sys.exit(f"failed: {', '.join(sorted(failed))}")


if __name__ == "__main__":
    main()
