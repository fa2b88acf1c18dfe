"""The real builder, on a project of one tiny source file."""

import ctypes
import dataclasses
import importlib
import itertools
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from toolchain import ROOT, toolkit

# Each fork doubles the processes, which saves importing torch in each.
BUILD = """import os, sys
from tiny._build.library import find_or_build
for _ in range(int(sys.argv[1])): os.fork()
sys.stdout.write(f"{find_or_build()}\\n")
"""
# Logs each compilation, and hangs half way through while the file `hang` exists.
COMPILER = """#!/bin/sh
case "$*" in *answer.cpp\\ *)
  for last; do :; done
  echo half > "$last"
  echo compiled >> "{0}/log"
  while [ -e "{0}/hang" ]; do sleep 0.1; done
esac
exec c++ "$@"
"""


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    root = tmp_path / "a folder: $x"
    shutil.copytree(ROOT / "torch_ext/_build", root / "tiny/_build")
    (root / "csrc").mkdir()
    (root / "csrc/answer.cpp").write_text("int answer() { return 42; }\n")
    compiler = tmp_path / "compiler"
    compiler.write_text(COMPILER.format(tmp_path))
    compiler.chmod(0o755)
    (tmp_path / "log").touch()
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    monkeypatch.delenv("TORCH_EXT_NO_COMPILE", raising=False)
    settings = {"CXX": compiler, "TORCH_EXT_CACHE": tmp_path / "cache", "TORCH_EXT_CPU_ONLY": 1}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.syspath_prepend(root)
    modules = {
        name: importlib.import_module(f"tiny._build.{name}")
        for name in ["commands", "gpus", "jobs", "library", "target", "toolchain"]
    }
    yield SimpleNamespace(
        root=root,
        find=modules["library"].find_or_build,
        build=lambda: modules["library"].build_ahead_of_time(
            root / "build", root / "tiny/_C.abi3.so"
        ),
        start=lambda forks=0: subprocess.Popen(
            [sys.executable, "-c", BUILD, str(forks)],
            cwd=root,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ),
        compilations=lambda: len((tmp_path / "log").read_text().split()),
        **modules,
    )
    for name in [name for name in sys.modules if name.partition(".")[0] == "tiny"]:
        del sys.modules[name]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_it_compiles_once_and_says_so(tiny, capfd):
    library = tiny.find()
    said = capfd.readouterr().err
    assert "the CPU only (TORCH_EXT_CPU_ONLY is set)" in said
    assert "[1/2] answer.cpp" in said
    assert (tiny.find(), tiny.compilations(), capfd.readouterr().err) == (library, 1, "")
    assert sorted(path.name for path in library.parent.iterdir()) == ["_C.abi3.so", "lock"]


def test_other_sources_and_a_damaged_library_are_compiled_again(tiny):
    first = tiny.find()
    (tiny.root / "csrc/new.h").touch()
    second = tiny.find()
    second.write_bytes(second.read_bytes()[:2000])
    assert (tiny.find(), tiny.compilations()) == (second, 3)
    assert first != second


def test_a_change_that_is_dated_back_is_compiled(tiny):
    source = tiny.root / "csrc/answer.cpp"
    tiny.build()
    tiny.build()
    source.write_text("int answer() { return 43; }\n")
    os.utime(source, (0, 1e9))
    tiny.build()
    assert tiny.compilations() == 2


def test_a_cached_library_for_more_gpus_is_used(tiny, monkeypatch):
    first = tiny.find()
    tiny.target.Target.of(first).on(("8.0", "9.0")).stamp(first)
    monkeypatch.setattr(tiny.library, "_gpus", lambda: ("9.0",))
    source_hashes = Mock(wraps=tiny.target.source_hashes)
    monkeypatch.setattr(tiny.target, "source_hashes", source_hashes)
    assert (tiny.find(), tiny.compilations(), source_hashes.call_count) == (first, 1, 1)


@pytest.mark.parametrize("machine", ["sparc glibc 2.1", f"{platform.machine()} glibc 2.999"])
def test_a_library_from_another_kind_of_machine_is_not_loaded(machine, tiny):
    here = tiny.target.Target.here()
    assert machine in dataclasses.replace(here, machine=machine).why_not_for(here)


def test_settings_as_people_write_them(tiny, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.11.0a0+abc")
    settings = {"CXX": " ", "TORCH_EXT_NO_COMPILE": "false", "TORCH_EXT_CPU_ONLY": "true"}
    for name, value in {**settings, "TORCH_CUDA_ARCH_LIST": "Hopper;7.0 8.6+PTX"}.items():
        monkeypatch.setenv(name, value)
    assert tiny.target.Target.of(tiny.find()).architectures == ()
    assert tiny.target.listed_architectures() == ("8.6+PTX",)


def test_a_gpu_that_does_not_answer_is_mentioned(tiny, monkeypatch):
    monkeypatch.setattr(tiny.gpus, "_gpu_devices", lambda: ["/dev/nvidia0"])
    monkeypatch.setattr(tiny.gpus, "_ask_for_gpus", list)
    with pytest.warns(UserWarning, match="there is a /dev/nvidia0, but"):
        assert tiny.gpus.gpu_architectures() == ()


def test_the_cache_takes_over_after_an_upgrade(tiny, monkeypatch, capfd):
    tiny.build()
    assert tiny.find() == tiny.library.AHEAD_OF_TIME
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.99.0"))
    with monkeypatch.context() as patch:
        patch.setenv("TORCH_EXT_NO_COMPILE", "1")
        with pytest.raises(ImportError, match=r"was built for torch .* this is 2.99.0.* forbids"):
            tiny.find()
    assert tiny.find().parent.name.startswith("torch-2.99.0-")
    assert "was built for torch" in capfd.readouterr().err
    monkeypatch.setenv("TORCH_EXT_NO_COMPILE", "1")
    assert tiny.find().exists()


@pytest.mark.slow
def test_eight_ranks_build_once(tiny, tmp_path):
    (tmp_path / "hang").touch()
    ranks = tiny.start(forks=3)
    # The one that compiles says two lines.
    first_words = [ranks.stderr.readline() for _ in range(9)]
    (tmp_path / "hang").unlink()
    assert sum("waiting for another process" in line for line in first_words) == 7
    assert ranks.communicate()[0] == f"{tiny.find()}\n" * 8
    assert tiny.compilations() == 1


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_build_leaves_nothing_in_the_way(how, tiny, tmp_path):
    (tmp_path / "hang").touch()
    with tiny.start() as builder:
        wait_until(tiny.compilations)
        os.kill(builder.pid, how)
        (tmp_path / "hang").unlink()
    assert not list(tmp_path.glob("cache/*/*.so"))
    assert tiny.find().read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("CXX", "no-such-compiler", "no C\\+\\+ compiler named no-such-compiler. Install g\\+\\+"),
        ("CXX", "false", "false lacks C\\+\\+20 or OpenMP"),
        ("TORCH_EXT_CACHE", "/dev/null/cache", "cannot compile into .* Set TORCH_EXT_CACHE"),
        (
            "TORCH_EXT_NO_COMPILE",
            "1",
            "no compiled library suits .*, and TORCH_EXT_NO_COMPILE forbids",
        ),
        ("TORCH_EXT_CXXFLAGS", "-Dreturn=?", "output is in .*build.log\n.*error"),
    ],
)
def test_a_problem_gets_a_short_message(name, value, message, tiny, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(ImportError, match=message) as raised:
        tiny.find()
    assert len(str(raised.value)) < 700


@pytest.fixture
def with_a_gpu(tiny, monkeypatch, tmp_path):
    """An H100 as nvidia-smi reports it, beside a CUDA build of torch."""
    tiny.build()
    monkeypatch.delenv("TORCH_EXT_CPU_ONLY")
    monkeypatch.setattr(torch.version, "cuda", torch.version.cuda or "13.0")
    monkeypatch.setattr(tiny.gpus, "_gpu_devices", lambda: ["nvidia0"])
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho asked >> {tmp_path}/asked; echo 9.0\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.usefixtures("with_a_gpu")
@pytest.mark.parametrize(("releases", "found"), [([], "none"), (["11.8"], "11.8 in /cuda-11.8")])
def test_a_gpu_never_silently_gets_the_cpu_build(releases, found, tiny, monkeypatch, tmp_path):
    old = [tiny.toolchain.Toolkit(Path(f"/cuda-{r}"), r, {(9, 0)}, False) for r in releases]
    monkeypatch.setattr(tiny.toolchain, "_toolkits", lambda: old)
    for attempt in [tiny.find, tiny.build]:
        with pytest.raises(
            ImportError, match=f"needs nvcc .* found {found}.* TORCH_EXT_CPU_ONLY=1"
        ):
            attempt()
    assert (tmp_path / "asked").read_text() == "asked\n"


@pytest.mark.parametrize(
    ("built", "gpu", "suits"),
    [
        ("8.0", "8.6", True),
        ("8.6", "8.0", False),
        ("8.0", "9.0", False),
        ("7.5 9.0+PTX", "12.0", True),
        ("9.0+PTX", "8.9", False),
        ("10.0a", "10.3", False),
    ],
)
def test_which_gpus_a_build_suits(built, gpu, suits, tiny):
    target = tiny.target.Target.here().on(tuple(built.split()))
    assert (target.why_not_for(target.on((gpu,))) is None) == suits


@pytest.mark.parametrize("cuda", ["12.6", "13.0", "13.2"])
def test_machine_code_suits_the_gpus_that_torchs_own_would(cuda, tiny, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    if cuda == "13.2" and not hasattr(torch.cuda, "_device_requirement"):
        pytest.skip("this torch is older than CUDA 13.2")
    known = [number for number in torch.cuda.DEVICE_REQUIREMENT if number >= 75]
    for built, gpu in itertools.product(known, repeat=2):
        suits = tiny.target.runs_on(f"{built / 10:.1f}", divmod(gpu, 10), cuda)
        assert suits == torch.cuda._code_compatible_with_device(gpu, built), (built, gpu)


def test_hidden_files_are_no_sources(tiny):
    first = tiny.find()
    (tiny.root / "csrc/._answer.cpp").write_bytes(b"\0\5\26\7")
    (tiny.root / "csrc/.#answer.cpp").symlink_to("someone@host.123")
    (tiny.root / "csrc/.ipynb_checkpoints").mkdir()
    shutil.copy(tiny.root / "csrc/answer.cpp", tiny.root / "csrc/.ipynb_checkpoints")
    assert (tiny.find(), tiny.compilations()) == (first, 1)
    tiny.build()
    assert tiny.compilations() == 2


@pytest.mark.parametrize("command", ["./compiler", "env ./compiler"])
def test_a_compiler_named_by_a_relative_path(command, tiny, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", command)
    assert (tiny.find().exists(), tiny.compilations()) == (True, 1)


def test_the_host_compiler_of_nvcc(tiny, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NVCC_CCBIN", raising=False)
    monkeypatch.setenv("CXX", "env ./compiler -isystem /usr/include")
    assert f"-ccbin={tmp_path}/compiler" in tiny.commands.nvcc_command(tmp_path, ("9.0",))
    monkeypatch.setenv("NVCC_CCBIN", "/opt/g++-13")
    assert "-ccbin=/opt/g++-13" in tiny.commands.nvcc_command(tmp_path, ("9.0",))


def test_a_compiler_that_is_too_old_is_refused_by_name(tiny, tmp_path):
    (tmp_path / "compiler").write_text("#!/bin/sh\necho 10\n")
    with pytest.raises(ImportError, match=r"compiler is g\+\+ 10, .* Install g\+\+ 11 or later"):
        tiny.find()


@pytest.fixture
def toolkits(tiny, monkeypatch, tmp_path):
    """Four, beside a torch on CUDA 12.8, with the oldest first on PATH."""
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    for name in ["CUDA_HOME", "CUDA_PATH"]:
        monkeypatch.delenv(name, raising=False)
    newest = {"12.4": 90, "12.6": 90, "12.8": 120, "13.0": 120}
    homes = {release: tmp_path / f"nvidia/cu{release}" for release in newest}
    for release, home in homes.items():
        (home / "bin").mkdir(parents=True)
        (home / "include").mkdir()
        (home / "include/cuda_runtime.h").touch()
        answers = (
            f"--version) echo release {release};; *) echo compute_90 compute_{newest[release]}"
        )
        (home / "bin/nvcc").write_text(f"#!/bin/sh\ncase $1 in {answers};; esac\n")
        (home / "bin/nvcc").chmod(0o755)
    monkeypatch.setenv("PATH", str(homes["12.4"] / "bin"))
    monkeypatch.syspath_prepend(tmp_path)
    found = tiny.toolchain._toolkits
    monkeypatch.setattr(
        tiny.toolchain, "_toolkits", lambda: [t for t in found() if tmp_path in t.home.parents]
    )
    return homes


def test_the_newest_toolkit_that_suits_unless_one_is_chosen(toolkits, tiny, monkeypatch):
    find = tiny.toolchain.find_toolkit
    assert find(("9.0",)) == find(("12.0",)) == toolkits["12.8"]
    monkeypatch.setenv("CUDA_HOME", str(toolkits["12.6"]))
    assert (find(("9.0",)), find(("9.0", "12.0"))) == (toolkits["12.6"], toolkits["12.8"])
    shutil.rmtree(toolkits["12.8"])
    faults = r"12.6 in .* \(cannot compile for 12.0\), 12.4 in .* \(older than 12.6\), 13.0 in"
    with pytest.raises(ImportError, match=faults):
        find(("12.0",))


def test_a_container_with_an_old_toolkit_is_told_so(toolkits, tiny, monkeypatch):
    monkeypatch.delenv("TORCH_EXT_CPU_ONLY")
    monkeypatch.setattr(tiny.gpus, "_gpu_devices", list)
    monkeypatch.setenv("PATH", os.defpath, prepend=os.pathsep)
    for release in ["12.6", "12.8"]:
        shutil.rmtree(toolkits[release])
    with pytest.raises(ImportError, match=r"12.4 in .* \(older than 12.6\)"):
        tiny.build()
    shutil.rmtree(toolkits["12.4"])
    tiny.build()
    assert tiny.target.Target.of(tiny.library.AHEAD_OF_TIME).architectures == ()


@pytest.mark.parametrize(
    ("membership", "limit"),
    [
        ("0::/", "memory.max"),
        ("0::/slurm/job_1/step_0", "slurm/job_1/memory.max"),
        ("4:memory:/docker/abc", "memory/memory.limit_in_bytes"),
    ],
)
def test_a_containers_memory_limits_the_jobs(membership, limit, tiny, monkeypatch, tmp_path):
    monkeypatch.delenv("MAX_JOBS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", lambda _: 2**20)
    monkeypatch.setattr(tiny.jobs, "_CGROUPS", tmp_path)
    monkeypatch.setattr(tiny.jobs, "_MEMBERSHIP", tmp_path / "membership")
    (tmp_path / "membership").write_text(f"{membership}\n")
    (tmp_path / limit).parent.mkdir(parents=True, exist_ok=True)
    for text, jobs in [("max", 64), (6 << 30, 3), (1 << 30, 1)]:
        (tmp_path / limit).write_text(f"{text}\n")
        assert tiny.jobs.job_count() == jobs


def test_a_cpu_kernel_is_kept_when_torch_changes(tiny, monkeypatch, capfd):
    (tiny.root / "csrc/cpu.cpp").write_text("int kernel() { return 1; }\n")
    tiny.build()
    assert "cpu.cpp" in capfd.readouterr().err
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.99.0"))
    tiny.build()
    assert ("cpu.cpp" in capfd.readouterr().err, tiny.compilations()) == (False, 2)


@pytest.fixture
def with_kernels(with_a_gpu, tiny):
    toolkit()
    for name in ["first", "second"]:
        exported = 'extern "C" __attribute__((visibility("default")))'
        source = f"{exported}\nint launch_{name}() {{ return {len(name)}; }}\n"
        (tiny.root / f"csrc/{name}.cu").write_text(source)


def kernels_beside(library):
    return sorted(path.name for path in library.parent.glob("kernels/*"))


@pytest.mark.slow
@pytest.mark.usefixtures("with_kernels")
def test_gpu_kernels_wait_for_their_first_use(tiny, monkeypatch):
    library = tiny.find()
    assert kernels_beside(library) == []
    target = tiny.target.Target.of(library)
    tiny.library.compile_kernels(library, target, "launch_second")
    assert kernels_beside(library) == ["second.so"]
    assert ctypes.CDLL(library.parent / "kernels/second.so").launch_second() == 6
    with monkeypatch.context() as patch:
        patch.setenv("TORCH_EXT_NO_COMPILE", "1")
        with pytest.raises(ImportError, match=r"have not been compiled yet.* Run `python -m torch"):
            tiny.find()
    (tiny.root / "csrc/new.h").touch()
    with pytest.raises(ImportError, match="sources have changed since it was imported"):
        tiny.library.compile_kernels(library, target, "launch_first")
    (tiny.root / "csrc/new.h").unlink()
    tiny.library.compile_kernels(library, target)
    monkeypatch.setenv("TORCH_EXT_NO_COMPILE", "1")
    assert (tiny.find(), kernels_beside(library)) == (library, ["first.so", "second.so"])
    monkeypatch.delenv("TORCH_EXT_NO_COMPILE")
    shutil.rmtree(library.parent)
    tiny.library.compile_kernels(library, target, "launch_first")
    assert kernels_beside(library) == ["first.so"]


@pytest.mark.slow
@pytest.mark.usefixtures("with_kernels")
def test_kernels_for_another_machine_are_compiled_at_once(tiny, monkeypatch):
    monkeypatch.setattr(tiny.gpus, "_gpu_devices", list)
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    assert kernels_beside(tiny.find()) == ["first.so", "second.so"]
