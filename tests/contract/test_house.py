"""The rules that keep the project's parts apart. docs/architecture.md states them."""

import ctypes
import re

import pytest
from toolchain import ROOT, python, succeeded

import torch_ext
from torch_ext._build import torch_range
from torch_ext._build.library import source_of
from torch_ext._build.target import SOURCES, sources

LAYERS = ["torch_ext", "core", "engine", "binding", "ops"]


def text_of(source):
    return (SOURCES / source).read_text("utf-8")


def includes(source):
    return re.findall(r'^#include ["<](.*)[">]', text_of(source), re.MULTILINE)


def test_includes_run_one_way_and_never_between_families():
    for source in sources(".h", ".cpp", ".cu"):
        own = source.parts[1:] if source.parts[0] == "include" else source.parts
        for parts in (tuple(name.split("/")) for name in includes(source)):
            assert ".." not in parts, source
            if parts[0] in LAYERS:
                assert LAYERS.index(parts[0]) <= LAYERS.index(own[0]), (source, parts)
                assert parts[0] != "ops" or parts[1] == own[1], (source, parts)


def sees_pytorch(source):
    return any(
        re.match("(ATen|c10|torch)/", name) or ((SOURCES / name).exists() and sees_pytorch(name))
        for name in includes(source)
    )


def test_only_glue_sees_pytorch():
    for source in sources(".h", ".cpp", ".cu"):
        is_kernel = source.suffix == ".cu" or source.name in ("cpu.cpp", "kernel.h")
        if is_kernel or source.parts[0] not in ("binding", "ops"):
            assert not sees_pytorch(source), source


def test_every_launcher_that_an_op_calls_can_be_found():
    glue = "".join(map(text_of, sources(".cpp")))
    names = set(re.findall(r"TORCH_EXT_ON_GPU\((\w+)\)", glue))
    assert len(names) > 20
    for name in names:
        assert source_of(name).suffix == ".cu"
    library = torch_ext.get_library()
    if torch_ext.built_with_cuda() and library.startswith(str(ROOT)):
        assert [name for name in names if not hasattr(ctypes.CDLL(library), name)] == []


def test_only_one_file_touches_private_torch_api():
    private = re.compile(r"\btorch(\.\w+)*\._[a-zA-Z]|^from torch[\w.]* import _", re.MULTILINE)
    private_in = {
        path.name
        for path in (ROOT / "torch_ext").rglob("*.py")
        if private.search(re.sub(r"torch\.ops\.\w+|torch_\w+", "", path.read_text("utf-8")))
    }
    assert private_in == {"_compat.py"}


@pytest.mark.slow
def test_importing_needs_nothing_of_the_compiler():
    script = "import torch; del torch._C._dynamo.eval_frame.set_code_exec_strategy\n"
    script += "import torch_ext; print(torch_ext.all_true(torch.ones(2).bool()).item())"
    assert succeeded(python("-c", script)) == "True\n"


def test_the_manual_states_and_ci_tests_the_range_of_torch():
    oldest, newest = map(torch_range.dotted, [torch_range.OLDEST, torch_range.NEWEST_TESTED])
    assert f"torch {oldest} to {newest}," in (ROOT / "docs/install.md").read_text()
    assert re.findall(r"torch==(\d+\.\d+)", (ROOT / ".ci/run").read_text()) == [oldest, newest]
