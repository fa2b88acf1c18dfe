import re

import pytest
from toolchain import ROOT, need_pyg


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/operators.md",
        "docs/csr.md",
        "docs/attention.md",
        "docs/points.md",
        "docs/pyg.md",
        "docs/sampling.md",
        "docs/scatter.md",
        "docs/migrating.md",
        "docs/launch.md",
    ],
)
def test_the_python_examples_run(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    if "pyg" in "".join(blocks):
        need_pyg()
    exec("\n".join(blocks), {})
