"""The `python` blocks of each page run as one program. Blocks fenced as `py` are only sketches."""

import os
import re
import socket

import pytest
import torch
from toolchain import ROOT, need_pyg, python, succeeded, toolkit

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PROGRAMS = {
    page.relative_to(ROOT).as_posix(): "\n".join(blocks)
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}
OWN_KERNEL = "docs/guides/own-kernel.md"


def needs_ranks(program):
    return "init_process_group(" in program


def needs_a_process(program):
    """stand_in() cannot be undone."""
    return "stand_in()" in program or needs_ranks(program)


def two_ranks():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    return f"-m torch.distributed.run --nproc-per-node 2 --master-port {port}".split()


@pytest.fixture
def nvcc_on_path(monkeypatch):
    monkeypatch.setenv("PATH", str(toolkit() / "bin"), prepend=os.pathsep)


def test_every_guide_has_a_program():
    guides = {f"docs/guides/{page.name}" for page in PAGES if page.parent.name == "guides"}
    assert guides
    assert guides <= set(PROGRAMS)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] if needs_a_process(program) else [])
        for page, program in PROGRAMS.items()
    ],
)
def test_the_python_examples_run(page, tmp_path, request):
    program = PROGRAMS[page]
    if "pyg" in program:
        need_pyg()
    if page == OWN_KERNEL and torch.cuda.is_available():
        request.getfixturevalue("nvcc_on_path")
    if not needs_a_process(program):
        exec(program, {})
        return
    script = tmp_path / "program.py"
    script.write_text(program, "utf-8")
    if needs_ranks(program):
        succeeded(python(*two_ranks(), script, timeout=120, CUDA_VISIBLE_DEVICES=""))
    else:
        succeeded(python(script, timeout=300))


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc_on_path")
def test_the_kernel_of_the_guide_compiles_and_loads():
    names = {}
    exec(PROGRAMS[OWN_KERNEL], names)
    assert names["compiled_kernel"]()
