"""torch_ext.launch, and the ops on a grid of one block."""

import dataclasses
import re

import pytest
import torch
from toolchain import python, succeeded

from torch_ext import launch
from torch_ext.launch import A100, H100, T4, Kernel


def test_configs_for_a_described_gpu():
    assert launch.simple_config(1000, device=T4) == launch.Config(grid=4, block=256, shared_bytes=0)
    assert launch.vectorized_config(80_000, 4, device=A100) == (157, 128, 0)
    assert launch.vectorized_config(80_000, 4, device=dataclasses.replace(A100, sm_count=2)) == (
        40,
        512,
        0,
    )
    assert launch.vectorized_config(2**20, device=H100, kernel=Kernel(128)).block == 128
    assert launch.vectorized_config(2**24, device=H100, kernel=Kernel(1024, 168)).block == 384
    assert launch.threads_for_dimension(1000, 768, device=H100) == 512
    assert [launch.blocks_for_dimension(axis, 2**31, device=T4) for axis in "xy"] == [
        2**31 - 1,
        65535,
    ]
    assert launch.blocks_for_dimension("z", 50, 7, device=T4) == 7
    assert launch.resident_blocks(256, 29_184, device=H100) == 7
    assert (
        launch.spare_shared_bytes(256, 8, device=H100, kernel=Kernel(static_shared=8192)) == 19_968
    )


@pytest.mark.parametrize(
    ("pins", "config"),
    [
        ({}, (264, 1024, 0)),
        ({"block": 128, "grid": 5, "shared_bytes": 64}, (5, 128, 64)),
        ({"largest_block": 256, "claim_spare_shared": True}, (1056, 256, 28_160)),
    ],
)
def test_occupancy(pins, config):
    assert launch.occupancy_config(2**40, **pins, device=H100) == config


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: launch.vectorized_config(8, 0, device=T4), "vec_size must be at least 1, got 0"),
        (lambda: launch.vectorized_config(8, 2**32 + 1, device=T4), "vec_size must be at most"),
        (lambda: launch.simple_config(2**63 - 1, device=T4), "blocks must be at most"),
        (lambda: launch.occupancy_config(8, block=4096, device=T4), "at most 1024, got 4096"),
        (lambda: launch.blocks_for_dimension("w", 8, device=T4), "axis must be"),
        (
            lambda: launch.resident_blocks(32, device=dataclasses.replace(T4, warp_size=0)),
            "warp size",
        ),
    ],
)
def test_bad_sizes_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_no_gpu_to_plan_for():
    with pytest.raises(RuntimeError, match="there is no GPU; describe one"):
        launch.simple_config(8)


@pytest.mark.gpu
def test_facts_agree_with_torch():
    facts, known = launch.device_facts("cuda"), torch.cuda.get_device_properties()
    assert (facts.sm_count, facts.compute_major) == (known.multi_processor_count, known.major)
    assert facts.runtime_version // 1000 == int(torch.version.cuda.split(".")[0])
    assert launch.vectorized_config(50_000, device=0) == launch.vectorized_config(
        50_000, device=facts
    )
    if known.name == "NVIDIA H100 80GB HBM3":
        assert dataclasses.replace(facts, runtime_version=None) == H100


@pytest.mark.gpu
@pytest.mark.slow
def test_every_op_is_right_on_a_grid_of_one_block():
    files = [f"tests/contract/test_{name}.py" for name in ["contract", "autograd"]]
    files += [f"tests/ops/test_{name}.py" for name in ["search", "lookup", "fill_and_predicates"]]
    files += ["tests/ops/test_scatter_buckets.py::test_each_dtype_at_an_odd_address"]
    selection = ["-m", "gpu and not slow", "-k", "not any_ and not nothing_else and not 16_bit"]
    done = python(
        "-m",
        "pytest",
        "-qs",
        *files,
        *selection,
        TORCH_EXT_MAX_GRID="1",
        TORCH_EXT_LOG_LAUNCHES="1",
    )
    succeeded(done)
    assert set(re.findall(r"torch_ext: grid=(\S+)", done.stderr)) == {"1x1x1"}
