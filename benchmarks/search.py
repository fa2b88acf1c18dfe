"""lower_bound, with int32 results. Building an index is part of every call."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import torch

import torch_ext
from benchmarks.harness import Case
from benchmarks.peers import Setting, count_text, dtype_text

MANY = 2**24


@dataclass(frozen=True)
class Workload:
    keys: int
    dtype: torch.dtype = torch.int32
    queries: int = MANY
    sorted_queries: bool = False
    rows: int = 1
    skewed: bool = False

    def gpu_target(self) -> float:
        if self.queries < MANY or self.rows > 1 or self.dtype.itemsize < 4 or self.keys < 4000:
            return 1
        if self.sorted_queries:
            return 1.5 if self.keys <= 2**24 else 1
        if self.keys >= 2**20:
            return 3 if self.dtype.itemsize == 4 else 2
        return 1.5 if self.keys <= 60_000 else 1

    def draw(self, count: int, device: torch.device) -> torch.Tensor:
        shape = (self.rows, count) if self.rows > 1 else (count,)
        if self.skewed:
            return (3 * torch.randn(shape, device=device)).exp().to(self.dtype)
        if self.dtype.is_floating_point:
            return torch.randn(shape, device=device).to(self.dtype)
        return torch.randint(torch.iinfo(self.dtype).max, shape, dtype=self.dtype, device=device)


FEW_KEYS, MANY_KEYS = [250, 4000, 60_000], [2**20, 2**24, 2**27]
WORKLOADS = {
    "search": [
        *(Workload(keys) for keys in sorted([*FEW_KEYS, 20_000, 300_000])),
        *(Workload(keys, torch.int64) for keys in FEW_KEYS),
        Workload(8, torch.float32),
        Workload(60_000, torch.float32),
        Workload(20_000, torch.float64),
        Workload(5_000_000, torch.float64),
        Workload(4000, torch.float16),
        Workload(2**20, torch.bfloat16),
    ],
    "search, many keys": [
        *(Workload(keys) for keys in sorted([*MANY_KEYS, 5_000_000, 50_000_000])),
        *(Workload(keys, dtype) for dtype in [torch.int64, torch.float32] for keys in MANY_KEYS),
        Workload(2_500_000, torch.float32, skewed=True),
    ],
    "search, sorted queries": [
        *(Workload(keys, sorted_queries=True) for keys in FEW_KEYS + MANY_KEYS),
        *(Workload(keys, torch.int64, sorted_queries=True) for keys in [4000, *MANY_KEYS]),
        *(Workload(keys, torch.float32, sorted_queries=True) for keys in [4000, 60_000]),
    ],
    "search, few queries": [
        *(Workload(keys, queries=count) for keys in [4000, 2**24] for count in [100, 2**14, 2**20]),
        *(Workload(2**24, queries=count, sorted_queries=True) for count in [2**18, 2**21]),
    ],
    "search, batched": [
        Workload(keys, torch.float32, MANY // rows, rows=rows)
        for rows, keys in [(2**20, 16), (2**18, 1000), (2**16, 256), (2**10, 4096), (16, 2**20)]
    ],
}


def search_case(group: str, work: Workload, setting: Setting) -> Case | None:
    if work.rows > 1:
        work = Workload(work.keys, work.dtype, work.queries, rows=work.rows >> setting.shrink)
    if work.rows == 0 or work.keys > 2**30 >> setting.shrink:
        return None
    count = work.queries if work.rows > 1 else min(work.queries, MANY >> setting.shrink)
    keys = work.draw(work.keys, setting.device).sort().values
    values = work.draw(count, setting.device)
    if work.sorted_queries:
        values = values.sort().values

    peers = setting.torch_peers(lambda k, v: torch.searchsorted(k, v, out_int32=True), keys, values)
    if work.rows == 1:
        peers |= setting.cupy_peer(lambda cupy, k, v: cupy.searchsorted(k, v), keys, values)
    rows = f"{count_text(work.rows)} rows of " if work.rows > 1 else ""
    kind = ("skewed " if work.skewed else "") + dtype_text(work.dtype)
    order = " sorted" if work.sorted_queries else ""
    return Case(
        group,
        f"{rows}{count_text(work.keys)} {kind} keys, {count_text(count)}{order} queries",
        partial(torch_ext.lower_bound, keys, values, out_int32=True),
        peers,
        torch.searchsorted(keys, values),
        values.nbytes + 4 * values.numel(),
        setting.targets(
            {"fastest": work.gpu_target()}, 2 if work.keys >= 2**20 and count >= 2**14 else 1
        ),
    )


def search_cases(setting: Setting) -> Iterator[Case]:
    for group, workloads in WORKLOADS.items():
        for work in workloads:
            if case := search_case(group, work, setting):
                yield case
