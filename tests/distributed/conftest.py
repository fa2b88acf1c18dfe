from functools import partial

import pytest
from ranks import Ranks

SETTINGS = [
    *(pytest.param(("cpu", "gloo", count), id=f"{count} on the CPU") for count in [1, 2, 3, 4]),
    pytest.param(("cuda", "gloo", 2), id="2 on a GPU", marks=pytest.mark.gpu),
    pytest.param(("cuda", "nccl", 1), id="1 on NCCL", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="session")
def pools(tmp_path_factory):
    sizes = {"gloo": 4, "nccl": 1}
    pools = {name: Ranks(size, name, tmp_path_factory.mktemp(name)) for name, size in sizes.items()}
    yield pools
    for pool in pools.values():
        pool.stop()


@pytest.fixture(params=SETTINGS)
def on_ranks(request, pools):
    """Calls function(group, device, *arguments) on each rank."""
    device, backend, count = request.param
    return lambda function, *arguments: pools[backend].run(count, function, device, *arguments)


@pytest.fixture
def on_three_ranks(pools):
    return partial(pools["gloo"].run, 3)
