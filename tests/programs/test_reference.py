"""Every public name is in the API reference, with a whole docstring and an example that runs."""

import doctest
import inspect
import re
import sys
from typing import NoReturn

import pytest
import torch
from toolchain import ROOT, need_pyg, python, succeeded

need_pyg()

import griffe

import torch_ext
from torch_ext import cluster, distributed, launch, pyg, scatter

MODULES = [torch_ext, scatter, cluster, launch, pyg, distributed]
NAMES = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if getattr(module, name) not in MODULES
}


def is_ours(thing):
    return thing.__module__.startswith("torch_ext")


def own_members(cls):
    """Without those that override PyG's or Python's, or that only raise."""
    theirs = [base for base in cls.__mro__ if not is_ours(base)]
    for name, member in inspect.getmembers(cls):
        is_public = not name.startswith("_") or name in ("__call__", "__getitem__")
        if not is_public or any(name in vars(base) for base in theirs):
            continue
        if isinstance(member, property) or (callable(member) and result_of(member) is not NoReturn):
            yield name, member


def result_of(function):
    return inspect.signature(function).return_annotation


MEMBERS = {
    f"{path}.{name}": member
    for path, cls in NAMES.items()
    if inspect.isclass(cls)
    for name, member in own_members(cls)
}
CALLABLES = {path: thing for path, thing in (NAMES | MEMBERS).items() if callable(thing)}


def parameters_of(thing):
    """Of a class, those that a user passes and that are not PyG's."""
    if inspect.isclass(thing) and not issubclass(thing, tuple):
        thing = thing.__init__
        if not is_ours(thing) or (thing.__doc__ or "").startswith("Private"):
            return []
    names = inspect.signature(thing).parameters
    return [name for name in names if name not in ("self", "args", "kwargs")]


def examples_in(path):
    module = sys.modules[path.rpartition(".")[0] if path in NAMES else path.rsplit(".", 2)[0]]
    names = {"torch": torch}
    names |= {name: getattr(each, name) for each in [torch_ext, module] for name in each.__all__}
    return doctest.DocTestParser().get_doctest(CALLABLES[path].__doc__ or "", names, path, None, 0)


def test_the_reference_has_each_public_name_once():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs/reference").glob("*.md"))
    assert sorted(re.findall(r"^::: (\S+)", pages, re.MULTILINE)) == sorted(NAMES)


def test_every_member_has_a_docstring_without_which_the_reference_leaves_it_out():
    assert {"torch_ext.CSR.shape", "torch_ext.CSR.gat"} < set(MEMBERS)
    assert [path for path, member in MEMBERS.items() if not member.__doc__] == []


@pytest.mark.parametrize("path", CALLABLES)
def test_a_docstring_has_args_returns_and_an_example(path):
    thing = CALLABLES[path]
    parsed = griffe.Docstring(thing.__doc__ or "").parse("google", warnings=False)
    sections = {section.kind.value: section.value for section in parsed}
    assert len(sections["text"].split("\n\n")[0].splitlines()) == 1, "the summary is one line"

    parameters = parameters_of(thing)
    # A dataclass or a named tuple lists its parameters as attributes.
    listed = sections.get("parameters", sections.get("attributes", []) if parameters else [])
    assert [item.name.lstrip("*") for item in listed if item.description] == parameters

    if not inspect.isclass(thing):
        # A context manager gives None.
        gives_nothing = result_of(thing) is None or inspect.isgeneratorfunction(
            inspect.unwrap(thing)
        )
        assert ("returns" in sections) != gives_nothing

    assert "examples" in sections
    assert any(example.want for example in examples_in(path).examples), "no value is shown"


@pytest.mark.slow
def test_the_examples_run():
    hidden = {} if torch_ext.built_with_cuda() else {"CUDA_VISIBLE_DEVICES": ""}
    done = python(__file__, PYTHONPATH=f"{ROOT}:{ROOT}/tests", **hidden)
    assert f"Ran the examples of {len(CALLABLES)} docstrings" in succeeded(done)


if __name__ == "__main__":
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    runner = doctest.DocTestRunner(verbose=False)
    # stand_in lasts, so it comes last, where no other example can rely on it.
    paths = sorted(CALLABLES, key=lambda path: path == "torch_ext.stand_in")
    failures = sum(runner.run(examples_in(path)).failed for path in paths)
    torch.distributed.destroy_process_group()
    print(f"Ran the examples of {len(paths)} docstrings")
    sys.exit(failures > 0)
