"""Compiles and runs the launch layer's C++ tests, headers and documentation."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from toolchain import ROOT, googletest, need, nvcc, run, succeeded, toolkit

import torch_ext

pytestmark = pytest.mark.slow
INCLUDE = Path(torch_ext.get_include())
HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.h"))
NEEDS_NVCC = re.compile("algorithm/|tiles")
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-missing-field-initializers"]


def passes(program, **variables):
    # Promptly: a wrong power-of-two loop hangs.
    output = succeeded(run(program, timeout=120, **variables))
    return int(re.search(r"PASSED  \] (\d+) test", output)[1])


def host_program(name, folder, *flags):
    includes = [f"-I{INCLUDE}", "-Icsrc", "-isystem", toolkit() / "include"]
    source, program = f"tests/cpp/{name}.cpp", folder / name
    options = ["-std=c++20", "-O1", "-g", *WARNINGS, *flags, *includes]
    succeeded(run("c++", *options, source, *googletest(), "-o", program))
    return program


@pytest.mark.parametrize("name", ["config_test", "helpers_test"])
def test_pure_code_under_address_and_undefined_sanitizers(name, tmp_path):
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    assert passes(host_program(name, tmp_path, *flags), ASAN_OPTIONS="detect_leaks=0") > 0


def test_runtime_under_thread_sanitizer(tmp_path):
    program = host_program("runtime_test", tmp_path, "-fsanitize=thread")
    # ThreadSanitizer cannot start under the address randomisation of newer kernels.
    command = (
        ["setarch", "-R", program] if run("setarch", "-R", "true").returncode == 0 else [program]
    )
    assert "[  PASSED  ]" in succeeded(run(*command, timeout=120))

    command.append("--gtest_filter=*OnlyTheBlockingFormWaits")
    assert run(*command).stderr == ""
    log = run(*command, TORCH_EXT_LOG_LAUNCHES="1").stderr
    assert re.match(r"torch_ext: grid=4x1x1 block=64x1x1 shared=0 stream=0x\w+ fake_kernel", log)
    assert (
        "grid=3x1x1 block=64"
        in run(*command, TORCH_EXT_LOG_LAUNCHES="1", TORCH_EXT_MAX_GRID="3").stderr
    )
    assert "must be a whole number, got 'few'" in run(*command, TORCH_EXT_MAX_GRID="few").stdout


@pytest.fixture(scope="module")
def gpu_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("cpp") / "gpu_test"
    succeeded(
        run(
            *nvcc(),
            "-Werror=all-warnings",
            f"-I{INCLUDE}",
            "tests/cpp/gpu_test.cu",
            *googletest(),
            "-o",
            program,
        )
    )
    return program


def test_the_gpu_tests_compile(gpu_program):
    assert "SixtyFourKib" in succeeded(run(gpu_program, "--gtest_list_tests"))


@pytest.mark.gpu
def test_real_launches(gpu_program):
    assert passes(gpu_program) == (ROOT / "tests/cpp/gpu_test.cu").read_text().count("TEST_F(")


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_stands_alone_in_cpp17(header, tmp_path):
    source = tmp_path / "alone.cu"
    source.write_text(f"#include <{header}>\n")
    if NEEDS_NVCC.search(header):
        command = [*nvcc(), "-Werror=all-warnings", "-ptx", "-o", tmp_path / "alone.ptx"]
    else:
        runtime = ["-isystem", toolkit() / "include"]
        command = ["c++", "-std=c++17", "-pedantic", *WARNINGS, *runtime, "-fsyntax-only", "-xc++"]
    succeeded(run(*command, f"-I{INCLUDE}", source))


def test_a_wrong_axis_does_not_compile(tmp_path):
    source = tmp_path / "axis.cpp"
    source.write_text(
        "#include <torch_ext/launch/config.h>\nint n = torch_ext::blocks_for_dimension<'w'>({}, 1);"
    )
    assert (
        "the axis must be"
        in run("c++", "-std=c++17", "-fsyntax-only", f"-I{INCLUDE}", source).stderr
    )


def test_everything_compiles_for_rocm(tmp_path):
    googletest()
    source = tmp_path / "everything.cpp"
    source.write_text(
        "".join(f'#include "{name}"\n' for name in [*HEADERS, ROOT / "tests/cpp/gpu_test.cu"])
    )
    flags = ["-std=c++17", "--offload-arch=gfx90a", f"-I{INCLUDE}", "-c", "-o", tmp_path / "all.o"]
    succeeded(run(need(shutil.which("hipcc"), "hipcc"), *flags, source, HIP_PLATFORM="amd"))
    assert b"gfx90a" in (tmp_path / "all.o").read_bytes()


@pytest.mark.parametrize("installed", [False, True], ids=["subdirectory", "installed"])
def test_the_documented_program_builds_with_cmake(installed, tmp_path):
    cmake = need(shutil.which("cmake"), "cmake")
    page = (ROOT / "docs/launch.md").read_text("utf-8")
    (tmp_path / "main.cu").write_text("\n".join(re.findall(r"```cpp\n(.*?)```", page, re.DOTALL)))
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(example CUDA)
        {"find_package(torch_ext REQUIRED)" if installed else f"add_subdirectory({ROOT} layer)"}
        add_executable(example main.cu)
        target_link_libraries(example torch_ext::launch)
    """)
    if installed:
        succeeded(run(cmake, "-S", ROOT, "-B", tmp_path / "layer"))
        succeeded(run(cmake, "--install", tmp_path / "layer", "--prefix", tmp_path / "prefix"))
    settings = [f"-DCMAKE_CUDA_COMPILER={nvcc()[0]}", "-DCMAKE_CUDA_ARCHITECTURES=75"]
    succeeded(run(cmake, ".", *settings, f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", folder=tmp_path))
    succeeded(run(cmake, "--build", ".", folder=tmp_path))

    done = run(tmp_path / "example")
    if torch.cuda.is_available():
        assert succeeded(done) == "1 12\n"
    else:
        assert re.match(r"cudaStreamCreateWithFlags\(.* with cudaError", done.stderr)
