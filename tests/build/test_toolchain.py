"""Which compiler, toolkit, GPUs and number of jobs the builder takes."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
import torch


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
    # Torch's releases disagree on a pair that cannot occur: a driver for sm_110 calls Thor 11.0.
    for built, gpu in sorted(set(itertools.product(known, repeat=2)) - {(110, 101)}):
        suits = tiny.target.runs_on(f"{built / 10:.1f}", divmod(gpu, 10), cuda)
        assert suits == torch.cuda._code_compatible_with_device(gpu, built), (built, gpu)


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
