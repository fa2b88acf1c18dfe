"""What the launch layer knows of a GPU, and the launch sizes that it would choose.

A size that cannot be launched raises `ValueError`. docs/launch.md explains the policies.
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
    """A GPU's limits. Sizes of memory are in bytes.

    Attributes:
        sm_count: streaming multiprocessors.
        compute_major: the 8 of compute capability 8.6.
        compute_minor: the 6 of it.
        warp_size: threads in a warp.
        max_threads_per_block: over all three axes. x or y alone may have them all.
        max_block_z: the most along a block's z.
        max_threads_per_sm: threads that an SM keeps resident.
        max_blocks_per_sm: blocks that it keeps resident.
        registers_per_sm: of 32 bits each.
        max_grid_x: the most blocks along a grid's x.
        max_grid_y: the same for y.
        max_grid_z: the same for z.
        shared_per_sm: shared memory for all of an SM's blocks.
        shared_per_block: the most for one block, without opting in.
        shared_per_block_opt_in: the most after opting in.
        shared_reserved_per_block: what the driver takes from the SM for each block.
        shared_granule: a block's share is rounded up to a multiple of this.
        l2_bytes: the L2 cache.
        runtime_version: 13000 for CUDA 13.0. None unless the GPU is a real one.
        backend: the runtime's name.

    Examples:
        >>> from dataclasses import replace
        >>> occupancy_config(10**9, device=replace(H100, sm_count=114)).grid
        228
    """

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
    runtime_version: int | None = None
    backend: str = "cuda"


@dataclass(frozen=True)
class Kernel:
    """A kernel's `__launch_bounds__`, and what `nvcc --resource-usage` reports for it.

    Attributes:
        max_threads_per_block: the first of its launch bounds.
        registers_per_thread: 0 sets no limit on residency.
        static_shared: bytes of shared memory that it declares.

    Examples:
        >>> resident_blocks(256, device=H100, kernel=Kernel(registers_per_thread=64))
        4
    """

    max_threads_per_block: int = 1024
    registers_per_thread: int = 0
    static_shared: int = 0


class Config(NamedTuple):
    """The sizes of a 1-D launch.

    Attributes:
        grid: the number of blocks. 0 means that there is nothing to launch.
        block: the threads in each.
        shared_bytes: the dynamic shared memory of each.

    Examples:
        >>> grid, block, shared_bytes = simple_config(1000, device=T4)
        >>> grid * block
        1024
    """

    grid: int
    block: int
    shared_bytes: int


T4 = Device(**_layer.known_device("T4"))
"""A GPU of compute capability 7.5, with 40 SMs."""
A100 = Device(**_layer.known_device("A100"))
"""A GPU of compute capability 8.0, with 108 SMs."""
H100 = Device(**_layer.known_device("H100"))
"""A GPU of compute capability 9.0, with 132 SMs."""

_ANY_KERNEL = Kernel()
_AnyDevice = Device | torch.device | str | int | None


def device_facts(device: torch.device | str | int | None = None) -> Device:
    """Asks a real GPU for its limits.

    Args:
        device: as torch names one. By default the current one.

    Returns:
        Its description, with the runtime's version.

    Raises:
        RuntimeError: if there is no GPU, or the build has no CUDA.

    Examples:
        >>> gpu = device_facts() if torch.cuda.is_available() else H100
        >>> gpu.warp_size
        32
    """
    if not torch.cuda.is_available():
        raise RuntimeError("there is no GPU; describe one, such as torch_ext.launch.H100")
    index = _compat.gpu_index(device)
    return Device(**_layer.real_device(index))


def _fields(device: _AnyDevice) -> dict[str, int]:
    fields = asdict(device if isinstance(device, Device) else device_facts(device))
    del fields["runtime_version"], fields["backend"]
    return fields


def simple_config(numel: int, *, device: _AnyDevice = None, kernel: Kernel = _ANY_KERNEL) -> Config:
    """A thread for each element, in blocks of a quarter of the device's largest.

    Args:
        numel: the number of elements.
        device: a `Device`, or a real GPU as torch names one. By default the current one.
        kernel: its limits. By default it has none of its own.

    Returns:
        The fewest such blocks that cover the elements.

    Examples:
        >>> simple_config(1000, device=H100)
        Config(grid=4, block=256, shared_bytes=0)
    """
    return Config(*_layer.simple(_fields(device), asdict(kernel), numel))


def vectorized_config(
    numel: int, vec_size: int = 1, *, device: _AnyDevice = None, kernel: Kernel = _ANY_KERNEL
) -> Config:
    """The default: a thread for each `vec_size` elements, and a few blocks for every SM.

    Args:
        numel: the number of elements.
        vec_size: how many of them one thread takes.
        device: a `Device`, or a real GPU as torch names one. By default the current one.
        kernel: its limits. By default it has none of its own.

    Returns:
        Blocks that cover the elements. Each has 64 to 512 threads, unless a limit forbids that.

    Examples:
        >>> vectorized_config(2**20, 4, device=T4)
        Config(grid=512, block=512, shared_bytes=0)
    """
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
    """The most resident threads, for a kernel that strides. What is not pinned is chosen.

    Args:
        numel: the number of elements.
        block: pins the threads in a block.
        grid: pins the number of blocks.
        shared_bytes: pins each block's dynamic shared memory. By default it has none.
        claim_spare_shared: whether to take all the shared memory that costs no residency, unless
            `shared_bytes` is pinned.
        largest_block: the most threads to choose for a block.
        device: a `Device`, or a real GPU as torch names one. By default the current one.
        kernel: its limits. By default it has none of its own.

    Returns:
        Sizes whose grid, unless it is pinned, is no more than is resident or than the elements
        need.

    Examples:
        >>> occupancy_config(10**9, device=H100, kernel=Kernel(registers_per_thread=40))
        Config(grid=264, block=768, shared_bytes=0)
    """
    request = (block, grid, shared_bytes, claim_spare_shared, largest_block)
    return Config(*_layer.by_occupancy(_fields(device), asdict(kernel), numel, *request))


def threads_for_dimension(size: int, limit: int | None = None, *, device: _AnyDevice = None) -> int:
    """How many threads a block should have along one dimension of the work.

    Args:
        size: that dimension's length.
        limit: the most to give, besides the device's limit for a block.
        device: a `Device`, or a real GPU as torch names one. By default the current one.

    Returns:
        The largest power of two that exceeds neither the size nor a limit. A size of 0 gives 1.

    Examples:
        >>> threads_for_dimension(300, device=H100)
        256
    """
    return int(_layer.threads(_fields(device), size, limit))


def blocks_for_dimension(
    axis: Literal["x", "y", "z"],
    count: int,
    limit: int | None = None,
    *,
    device: _AnyDevice = None,
) -> int:
    """Clamps a number of blocks to what one axis of a grid allows.

    Args:
        axis: "x", "y" or "z".
        count: the blocks that would cover the work.
        limit: the most to give, besides the device's limit.
        device: a `Device`, or a real GPU as torch names one. By default the current one.

    Returns:
        The least of `count` and the limits. If that is below `count`, the kernel must stride.

    Examples:
        >>> blocks_for_dimension("y", 100_000, device=H100)
        65535
    """
    return int(_layer.blocks(_fields(device), axis, count, limit))


def resident_blocks(
    block: int, shared_bytes: int = 0, *, device: _AnyDevice = None, kernel: Kernel = _ANY_KERNEL
) -> int:
    """How many blocks one SM runs at a time.

    Args:
        block: the threads in a block.
        shared_bytes: each block's dynamic shared memory.
        device: a `Device`, or a real GPU as torch names one. By default the current one.
        kernel: its limits. By default it has none of its own.

    Returns:
        The most that its threads, registers and shared memory allow. 0 if such a block cannot run.

    Examples:
        >>> resident_blocks(256, device=H100), resident_blocks(256, 100_000, device=H100)
        (8, 2)
    """
    return int(_layer.resident(_fields(device), asdict(kernel), block, shared_bytes))


def spare_shared_bytes(
    block: int, blocks_per_sm: int, *, device: _AnyDevice = None, kernel: Kernel = _ANY_KERNEL
) -> int:
    """The most dynamic shared memory that each block can have at a given residency.

    Args:
        block: the threads in a block.
        blocks_per_sm: how many are to stay resident, from 1 to what `resident_blocks` gives.
        device: a `Device`, or a real GPU as torch names one. By default the current one.
        kernel: its limits. By default it has none of its own.

    Returns:
        Bytes for each block, besides the kernel's static ones.

    Examples:
        >>> spare_shared_bytes(256, 8, device=H100)
        28160
    """
    return int(_layer.spare_shared(_fields(device), asdict(kernel), block, blocks_per_sm))
