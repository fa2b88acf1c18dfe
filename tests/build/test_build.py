"""When the builder compiles, and what it keeps."""

import ctypes
import dataclasses
import os
import platform
import shutil
import signal
import time
from unittest.mock import Mock

import pytest
import torch
from toolchain import toolkit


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
        ("TORCH_EXT_CXXFLAGS", "-lno_such_library", "cannot find -lno_such_library"),
    ],
)
def test_a_problem_gets_a_short_message(name, value, message, tiny, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(ImportError, match=message) as raised:
        tiny.find()
    assert len(str(raised.value)) < 700


def test_hidden_files_are_no_sources(tiny):
    first = tiny.find()
    (tiny.root / "csrc/._answer.cpp").write_bytes(b"\0\5\26\7")
    (tiny.root / "csrc/.#answer.cpp").symlink_to("someone@host.123")
    (tiny.root / "csrc/.ipynb_checkpoints").mkdir()
    shutil.copy(tiny.root / "csrc/answer.cpp", tiny.root / "csrc/.ipynb_checkpoints")
    assert (tiny.find(), tiny.compilations()) == (first, 1)
    tiny.build()
    assert tiny.compilations() == 2


def test_a_cpu_kernel_is_kept_when_torch_changes(tiny, monkeypatch, capfd):
    (tiny.root / "csrc/cpu.cpp").write_text("int kernel() { return 1; }\n")
    tiny.build()
    assert "cpu.cpp" in capfd.readouterr().err
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.99.0"))
    tiny.build()
    assert ("cpu.cpp" in capfd.readouterr().err, tiny.compilations()) == (False, 2)


@pytest.fixture
def with_kernels(tiny, request):
    toolkit()  # before with_a_gpu makes any torch look like a CUDA build
    request.getfixturevalue("with_a_gpu")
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
