"""What the launch layer knows of a GPU, and the launch sizes that it would choose.

`device` is a `Device`, or a real GPU as torch names one. A size that cannot be launched raises
`ValueError`. docs/launch.md explains the policies.
"""

from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple

import torch

from torch_ext import _compat, _library  # noqa: F401 (registers the functions below)

__all__ = [
    "A100",
    "H100",
    "T4",
    "Config",
    "Device",
    "Kernel",
    "blocks_for_dimension",
    "device_facts",
    "occupancy_config",
    "resident_blocks",
    "simple_config",
    "spare_shared_bytes",
    "threads_for_dimension",
    "vectorized_config",
]

_layer = torch.ops._torch_ext_launch


@dataclass(frozen=True)
class Device:
    """A GPU's limits. Describe another with `dataclasses.replace(H100, sm_count=114)`."""

    sm_count: int
    compute_major: int
    compute_minor: int
    warp_size: int
    max_threads_per_block: int
    max_block_z: int
    max_threads_per_sm: int
    max_blocks_per_sm: int
    registers_per_sm: int
    max_grid_x: int
    max_grid_y: int
    max_grid_z: int
    shared_per_sm: int
    shared_per_block: int
    shared_per_block_opt_in: int
    shared_reserved_per_block: int
    shared_granule: int
    l2_bytes: int
    runtime_version: int | None = None  # of a real GPU: 13000 is CUDA 13.0
    backend: str = "cuda"


@dataclass(frozen=True)
class Kernel:
    """A kernel's `__launch_bounds__`, and what `nvcc --resource-usage` reports for it."""

    max_threads_per_block: int = 1024
    registers_per_thread: int = 0
    static_shared: int = 0


class Config(NamedTuple):
    grid: int
    block: int
    shared_bytes: int


T4, A100, H100 = (Device(**_layer.known_device(name)) for name in ["T4", "A100", "H100"])
_ANY_KERNEL = Kernel()
_AnyDevice = Device | torch.device | str | int | None


def device_facts(device: torch.device | str | int | None = None) -> Device:
    """The limits of a real GPU, by default the current one."""
    if not torch.cuda.is_available():
        raise RuntimeError("there is no GPU; describe one, such as torch_ext.launch.H100")
    index = _compat.gpu_index(device)
    return Device(**_layer.real_device(index))


def _fields(device: _AnyDevice) -> dict[str, int]:
    fields = asdict(device if isinstance(device, Device) else device_facts(device))
    del fields["runtime_version"], fields["backend"]
    return fields


def simple_config(numel: int, *, device: _AnyDevice = None, kernel: Kernel = _ANY_KERNEL) -> Config:
    """A thread for each element, in blocks of a quarter of the device's largest."""
    return Config(*_layer.simple(_fields(device), asdict(kernel), numel))


def vectorized_config(
    numel: int, vec_size: int = 1, *, device: _AnyDevice = None, kernel: Kernel = _ANY_KERNEL
) -> Config:
    """The default: a thread for each `vec_size` elements, and a few blocks for every SM."""
    return Config(*_layer.vectorized(_fields(device), asdict(kernel), numel, vec_size))


def occupancy_config(
    numel: int,
    *,
    block: int | None = None,
    grid: int | None = None,
    shared_bytes: int | None = None,
    claim_spare_shared: bool = False,
    largest_block: int | None = None,
    device: _AnyDevice = None,
    kernel: Kernel = _ANY_KERNEL,
) -> Config:
    """The most resident threads, for a kernel that strides. What is not pinned is chosen."""
    request = (block, grid, shared_bytes, claim_spare_shared, largest_block)
    return Config(*_layer.by_occupancy(_fields(device), asdict(kernel), numel, *request))


def threads_for_dimension(size: int, limit: int | None = None, *, device: _AnyDevice = None) -> int:
    """The largest power of two that exceeds neither the dimension nor a limit."""
    return int(_layer.threads(_fields(device), size, limit))


def blocks_for_dimension(
    axis: Literal["x", "y", "z"],
    count: int,
    limit: int | None = None,
    *,
    device: _AnyDevice = None,
) -> int:
    """`count`, clamped to the limits for that axis of a grid."""
    return int(_layer.blocks(_fields(device), axis, count, limit))


def resident_blocks(
    block: int, shared_bytes: int = 0, *, device: _AnyDevice = None, kernel: Kernel = _ANY_KERNEL
) -> int:
    """How many such blocks one SM runs at a time; 0 if such a block cannot run."""
    return int(_layer.resident(_fields(device), asdict(kernel), block, shared_bytes))


def spare_shared_bytes(
    block: int, blocks_per_sm: int, *, device: _AnyDevice = None, kernel: Kernel = _ANY_KERNEL
) -> int:
    """The most dynamic shared memory that each block can have at that residency."""
    return int(_layer.spare_shared(_fields(device), asdict(kernel), block, blocks_per_sm))
