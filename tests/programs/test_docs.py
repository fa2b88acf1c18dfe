import importlib.util
import re

import pytest
from toolchain import ROOT, need


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/operators.md",
        "docs/csr.md",
        "docs/pyg.md",
        "docs/migrating.md",
        "docs/launch.md",
    ],
)
def test_the_python_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    need("pyg" not in page or importlib.util.find_spec("torch_geometric"), "PyG")
    exec("\n".join(blocks), {})
