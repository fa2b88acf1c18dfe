"""The processes that torchrun starts."""

import atexit
import os
import sys

import torch
from torch import distributed

# Set by torchrun.
RANK, PROCESSES = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def join_processes(device: torch.device) -> None:
    if device.type == "cuda":
        if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
            sys.exit("error: each process needs a GPU of its own; start fewer, or use --device cpu")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # torchrun's store outlives a restart, with the addresses of the processes that are gone.
    store, _, _ = next(distributed.rendezvous("env://"))
    store = distributed.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    # With gloo beside NCCL, small messages between hosts wait for no GPU.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=RANK, world_size=PROCESSES)
    # Not before DistributedDataParallel is freed, which can deadlock if it ends a gloo group.
    atexit.register(distributed.destroy_process_group)
