"""Making batches ahead of their use. Threads share the graph, and copy no batch between them."""

from collections import deque
from collections.abc import Callable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch

from torch_ext._library import ops


class Epoch:
    """An iterator that has its loader's length, as torch's have."""

    def __init__(self, batches: Iterator[Any], loader: Sized) -> None:
        self._batches, self._loader = batches, loader

    def __iter__(self) -> "Epoch":
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return len(self._loader)


def _start_worker(gpu: int) -> None:
    # Teams of threads in each worker would fight for the cores.
    ops._keep_to_this_thread()
    # Pinning would otherwise make a context on GPU 0. It ignores -1.
    torch.cuda.set_device(gpu)


def ahead(work: Callable[[Any], Any], jobs: Iterator[Any], workers: int) -> Iterator[Any]:
    """map(work, jobs), with a job in progress for each worker."""
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
    pool = ThreadPoolExecutor(workers, "torch_ext_loader", _start_worker, (gpu,))
    pending: deque[Future[Any]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
