"""Runs the compilers, through ninja."""

import contextlib
import fcntl
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from .target import SOURCES, BuildError, Target, source_hashes
from .toolchain import Commands, commands_for, find_ninja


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


def compile_library(target: Target, work: Path, library: Path, lock: int) -> None:
    """Compiles what has changed since `work` was last used. The library appears whole, or not."""
    commands = commands_for(target)
    work.mkdir(parents=True, exist_ok=True)
    _distrust_old_dates(work)
    (work / "build.ninja").write_text(_ninja_file(commands))
    _run_ninja(work, lock)
    library.parent.mkdir(parents=True, exist_ok=True)
    partial = library.with_name(f"{library.name}.partial")
    shutil.copy(work / "linked.so", partial)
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


def _ninja_file(commands: Commands) -> str:
    def command(words: list[str]) -> str:
        return shlex.join(words).replace("$", "$$")

    def path(name: object) -> str:
        return re.sub(r"([$ :])", r"$\1", str(name))

    lines = []
    for rule, words in [("cpp", commands.cxx), ("cu", commands.nvcc)]:
        lines += [f"rule {rule}", f"  command = {command(words)} -MMD -MF $out.d -c $in -o $out"]
        lines += ["  depfile = $out.d", "  deps = gcc"]
    lines += [
        "rule link",
        f"  command = {command(commands.link)} $in {command(commands.libraries)} -o $out",
    ]
    objects = []
    for source in commands.sources:
        name = source.relative_to(SOURCES)
        objects.append(f"{path(name)}.o")
        lines += [
            f"build {objects[-1]}: {source.suffix[1:]} {path(source)}",
            f"  description = {path(name)}",
        ]
    return "\n".join(
        [*lines, f"build linked.so: link {' '.join(objects)}", "  description = link", ""]
    )


def _jobs() -> int:
    if (chosen := os.environ.get("MAX_JOBS", "")).isdigit() and int(chosen) > 0:
        return int(chosen)
    # A compiler takes up to 1.5 GB.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(len(os.sched_getaffinity(0)), memory // (2 << 30)), 1)


def _run_ninja(work: Path, lock: int) -> None:
    output = []
    # The compilers hold the lock too, so that any that outlive this process are waited for.
    with subprocess.Popen(
        [find_ninja(), f"-j{_jobs()}"],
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
        pattern = r"\b(error|fatal)\b *:|Killed|multiple definition"
        errors = [line[:300] for line in output if re.search(pattern, line)] or output[-3:]
        raise BuildError(f"compiling failed. The whole output is in {log}\n{''.join(errors[:5])}")
