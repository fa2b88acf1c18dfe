"""Runs the compilers, through ninja."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .commands import write_ninja_file
from .jobs import job_count
from .target import SOURCES, BuildError, Target, source_hashes
from .toolchain import find_ninja


def say(message: str) -> None:
    # In one write, so that the lines of several processes do not mix.
    if sys.stderr is not None:
        sys.stderr.write(f"torch_ext: {message}\n")
        sys.stderr.flush()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[int]:
    """The system frees this lock when its last holder ends, however that happens."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another process to compile in {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield lock.fileno()
        # Closing is not enough: a process that was forked meanwhile has the file open too.
        fcntl.flock(lock, fcntl.LOCK_UN)


def compile_libraries(target: Target, work: Path, libraries: dict[str, Path], lock: int) -> None:
    """Compiles what has changed since `work` was last used. A library appears whole, or not at all.

    `libraries` says where to put each of the outputs that commands.py names.
    """
    work.mkdir(parents=True, exist_ok=True)
    write_ninja_file(target, work)
    _distrust_old_dates(work)
    _run_ninja(work, list(libraries), lock)
    for output, library in libraries.items():
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_name(f"{library.name}.partial")
        shutil.copy(work / output, partial)
        target.stamp(partial)
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(library)


def _distrust_old_dates(work: Path) -> None:
    """Ninja goes by dates, and would miss a file that tar or rsync changed and dated back."""
    record, now = work / "sources.json", source_hashes()
    with contextlib.suppress(FileNotFoundError, ValueError):
        before, log = json.loads(record.read_text()), work / ".ninja_log"
        changed = (SOURCES / name for name in now if name in before and before[name] != now[name])
        if any(path.stat().st_mtime < record.stat().st_mtime for path in changed):
            log.unlink()
    record.write_text(json.dumps(now))


def _run_ninja(work: Path, outputs: list[str], lock: int) -> None:
    output = []
    # The compilers hold the lock too, so that any that outlive this process are waited for.
    with subprocess.Popen(
        [find_ninja(), f"-j{job_count()}", *outputs],
        cwd=work,
        env={**os.environ, "NINJA_STATUS": "[%f/%t] "},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=[lock],
        errors="replace",
    ) as ninja:
        for line in ninja.stdout or ():
            output.append(line)
            if re.match(r"\[\d+/\d+\] ", line):
                say(line.strip())
    log = work / "build.log"
    log.write_text("".join(output))
    if ninja.returncode != 0:
        pattern = r"\b(error|fatal)\b *:|Killed|multiple definition|\bld: (?!warning)"
        errors = [line[:300] for line in output if re.search(pattern, line)] or output[-3:]
        raise BuildError(f"compiling failed. The whole output is in {log}\n{''.join(errors[:5])}")
