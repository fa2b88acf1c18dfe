import contextlib
import os
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from inputs import poisoned_memory

import torch_ext

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    if torch.cuda.is_available() and torch_ext.built_with_cuda():
        return
    reason = "built without CUDA" if torch.cuda.is_available() else "no CUDA device"
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def t(device):
    return lambda values, dtype=None: torch.tensor(values, dtype=dtype, device=device)


@pytest.fixture
def compile_afresh():
    """torch.compile with fullgraph=True, and nothing remembered from other tests."""
    torch.compiler.reset()
    return lambda function, **options: torch.compile(function, fullgraph=True, **options)


@pytest.fixture(params=["eager", pytest.param("compiled", marks=pytest.mark.slow)])
def mode(request):
    """Wraps a function so that it runs eagerly, or compiled."""
    if request.param == "eager":
        return lambda function: function
    return request.getfixturevalue("compile_afresh")


@pytest.fixture
def graph_folder():
    folder = os.environ.get("TORCH_EXT_GRAPHS")
    if not folder:
        pytest.skip("TORCH_EXT_GRAPHS does not name a folder of graphs")
    return Path(folder)


@pytest.fixture(
    params=["cora", "citeseer", "pubmed", "github", "wiki_vote", "gowalla", "bayer10"],
)
def real_graph(request, graph_folder):
    with np.load(graph_folder / f"{request.param}.npz", allow_pickle=False) as arrays:
        return dict(arrays)


@pytest.fixture
def deterministic():
    with poisoned_memory():
        yield


@pytest.fixture
def syncs_raise():
    @contextlib.contextmanager
    def context():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return context
