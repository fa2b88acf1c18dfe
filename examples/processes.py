"""The processes that torchrun starts."""

import atexit
import os
import sys
import time
import uuid

import torch
from torch import distributed

# Set by torchrun.
RANK, PROCESSES = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def store_of_this_start() -> distributed.Store:
    """torchrun's store outlives a restart, with the addresses of the processes that are gone.

    Each machine counts its own restarts, so the first process hands out a new prefix for the keys.
    """
    store, _, _ = next(distributed.rendezvous("env://"))
    if RANK > 0:
        prefix = store.get(f"prefix for {store.add('requests', 1)}").decode()
        store.add(prefix, 1)
        return distributed.PrefixStore(prefix, store)
    prefix, answered = uuid.uuid4().hex, 0
    while store.add(prefix, 0) < PROCESSES - 1:
        if answered < store.add("requests", 0):
            answered += 1
            store.set(f"prefix for {answered}", prefix)
        else:
            time.sleep(0.01)
    return distributed.PrefixStore(prefix, store)


def join_processes(device: torch.device) -> None:
    if device.type == "cuda":
        if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
            sys.exit("error: each process needs a GPU of its own; start fewer, or use --device cpu")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    store = store_of_this_start()
    # With gloo beside NCCL, small messages between hosts wait for no GPU.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, store=store, rank=RANK, world_size=PROCESSES)
    # Not before DistributedDataParallel is freed, which can deadlock if it ends a gloo group.
    atexit.register(distributed.destroy_process_group)
