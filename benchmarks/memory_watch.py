"""Runs a training script, unchanged, for some optimiser steps, and records its memory.

python -m benchmarks.memory_watch FOLDER STEPS SCRIPT [ARGUMENT ...]
"""

import json
import os
import resource
import runpy
import sys
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

READINGS = 10


def bytes_in_use() -> dict[str, int]:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    in_use = {"resident": pages * resource.getpagesize()}
    if torch.cuda.is_initialized():
        in_use["allocated"] = torch.cuda.memory_allocated()
    return in_use


class Watch:
    """Takes evenly spaced readings. After the last, it writes them and ends the process."""

    def __init__(self, steps: int, record: Path) -> None:
        self.record, self.steps_done = record, 0
        self.due = [steps * (i + 1) // READINGS for i in range(READINGS)]
        self.readings: dict[str, list[int]] = {}

    def __call__(self, *_: Any) -> None:
        self.steps_done += 1
        if self.steps_done in self.due:
            for kind, size in bytes_in_use().items():
                self.readings.setdefault(kind, []).append(size)
        if self.steps_done == self.due[-1]:
            self.record.write_text(json.dumps(self.readings))
            sys.exit(0)


def main() -> None:
    folder, steps, script, *arguments = sys.argv[1:]
    watch = Watch(int(steps), Path(folder) / f"{os.environ.get('RANK', 0)}.json")
    register_optimizer_step_post_hook(watch)
    sys.argv, sys.path[0] = [script, *arguments], str(Path(script).parent)
    runpy.run_path(script, run_name="__main__")
    sys.exit(f"error: {script} ended after {watch.steps_done} of {steps} steps")


if __name__ == "__main__":
    main()
