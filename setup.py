"""Every wheel carries the sources, which compile at first import.

A build that can see torch, as one without isolation does, also compiles them now.
"""

import importlib
import importlib.util
import shutil
import sys
from pathlib import Path
from typing import Any, ClassVar

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent


def load_builder() -> Any:
    """torch_ext._build, without importing torch_ext."""
    spec = importlib.util.spec_from_file_location("builder", ROOT / "torch_ext/_build/__init__.py")
    sys.modules["builder"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("builder.library")


class StageAfresh(build_py):
    """Setuptools would also ship what an earlier build staged, such as a source since deleted."""

    def run(self) -> None:
        shutil.rmtree(Path(self.build_lib, "torch_ext"), ignore_errors=True)
        super().run()


class BuildAheadOfTime(build_ext):
    user_options: ClassVar = [
        *build_ext.user_options,
        ("this-machine", None, "compile for no GPU that is neither present nor listed"),
    ]
    this_machine = False

    def build_extension(self, extension: Extension) -> None:
        library = Path(self.get_ext_fullpath(extension.name))
        try:
            builder.build_ahead_of_time(ROOT / "build/objects", library, bool(self.this_machine))
        except builder.BuildError as error:
            sys.exit(str(error))


builder = load_builder() if importlib.util.find_spec("torch") else None
if builder is not None and builder.may_compile():
    # The library uses nothing of Python, so one file serves every version of it.
    setup(
        ext_modules=[Extension("torch_ext._C", sources=[], py_limited_api=True)],
        cmdclass={"build_py": StageAfresh, "build_ext": BuildAheadOfTime},
    )
else:
    setup(cmdclass={"build_py": StageAfresh})
