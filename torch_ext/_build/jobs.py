"""How many compilers to run at once."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

# A compiler takes up to 1.5 GB.
BYTES_FOR_A_JOB = 2 << 30
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def _memory_limits() -> Iterator[int]:
    """Of the machine, and of every control group around this process, such as a container's."""
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for line in lines:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for folder in [group, *group.parents]:
            # Versions 2 and 1 of control groups.
            for name in [f"{folder}/memory.max", f"memory/{folder}/memory.limit_in_bytes"]:
                with contextlib.suppress(OSError, ValueError):
                    yield int((_CGROUPS / name).read_text())


def job_count() -> int:
    if (chosen := os.environ.get("MAX_JOBS", "")).isdigit() and int(chosen) > 0:
        return int(chosen)
    return max(min(len(os.sched_getaffinity(0)), min(_memory_limits()) // BYTES_FOR_A_JOB), 1)
