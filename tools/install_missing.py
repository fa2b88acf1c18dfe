"""Installs the packages of one group that this Python lacks. Replaces none that it has."""

import re
import subprocess
import sys
from importlib import metadata

BUILD = ["torch>=2.11,<2.15", "setuptools>=64", "ninja", "numpy"]
DEMO = [*BUILD, "scipy", "tqdm"]
TEST = [*DEMO, "hypothesis", "matplotlib", "pytest", "torch_geometric"]
# Pinned, because each release formats and warns differently.
LINT = [*TEST, "clang-format==22.1.*", "clang-tidy==22.1.*", "mypy==2.5.*", "ruff==0.17.*"]
GROUPS = {"build": BUILD, "demo": DEMO, "test": TEST, "lint": LINT}


def is_missing(requirement: str) -> bool:
    return not any(metadata.distributions(name=re.split("[<>=]", requirement)[0]))


if __name__ == "__main__":
    missing = list(filter(is_missing, GROUPS[sys.argv[1]]))
    if missing and subprocess.call([sys.executable, "-m", "pip", "install", *missing]) != 0:
        sys.exit(f"Install these for {sys.executable}, then try again: {' '.join(missing)}")
