"""Real processes for the tests of torch_ext.distributed. They are started once, and given jobs."""

import datetime
import multiprocessing
import traceback

import torch
from torch import distributed

PATIENCE = 120  # seconds


def _serve(rank, size, backend, rendezvous, pipe):
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=PATIENCE)
    distributed.init_process_group(backend, rendezvous, timeout, size, rank)
    # The last ranks, so that a rank in a group is not the same number as in the world.
    groups = {n: distributed.new_group(list(range(size - n, size))) for n in range(1, size)}
    while job := pipe.recv():
        function, count, arguments = job
        torch.manual_seed(0)
        try:
            function(groups.get(count), *arguments)
            pipe.send(None)
        except BaseException:
            pipe.send(f"on rank {rank - size + count}:\n{traceback.format_exc()}")
    distributed.destroy_process_group()


class Ranks:
    def __init__(self, size, backend, folder):
        self.size, self.backend, self.folder = size, backend, folder
        self.processes, self.pipes, self.starts = [], [], 0

    def start(self):
        context = multiprocessing.get_context("spawn")
        self.starts += 1
        rendezvous = (self.folder / f"rendezvous-{self.starts}").as_uri()
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            arguments = rank, self.size, self.backend, rendezvous, theirs
            self.processes.append(context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)

    def stop(self):
        for process in self.processes:
            process.kill()
        self.processes, self.pipes = [], []

    def run(self, count, function, *arguments):
        """Calls function(group, *arguments) on that many ranks, and fails if one fails or hangs."""
        if not self.processes:
            self.start()
        waiting = self.pipes[-count:]
        for pipe in waiting:
            pipe.send((function, count, arguments))
        while waiting:
            ready = multiprocessing.connection.wait(waiting, PATIENCE)
            failure = ready[0].recv() if ready else "a rank hangs"
            if failure is not None:
                self.stop()
                raise AssertionError(failure)
            waiting.remove(ready[0])


def place_in(group):
    """(rank, ranks)"""
    return distributed.get_rank(group), distributed.get_world_size(group)


def summed(tensor, group):
    total = tensor.detach().clone()
    distributed.all_reduce(total, group=group)
    return total


def split_graph(kind, group, device, nodes=41, entries=160):
    """(row, col, which entries this rank lists, the sharded graph). It has loops and duplicates."""
    from torch_ext.distributed import ShardedCSR

    rank, ranks = place_in(group)
    row = torch.randint(nodes - 2, (entries,))
    # Most entries are short, so that there are inner rows too.
    near = (row + torch.randint(-1, 2, row.shape)).clamp(0, nodes - 1)
    col = torch.where(torch.rand(entries) < 0.85, near, torch.randint(nodes, row.shape))
    owner, lister = None, torch.randint(ranks, row.shape)
    if kind == "scattered":
        owner = torch.randint(ranks, (nodes,))
    if kind == "an idle rank":
        owner = torch.arange(nodes) * max(ranks - 1, 1) // nodes
        lister = torch.full_like(row, ranks - 1)
    if kind == "listed by owners":
        owner = (torch.arange(nodes) * ranks // nodes).flip(0)
        owner[:-2].clamp_(min=min(1, ranks - 1))
        lister = owner[row]
    # So that the order among a row's entries is the one that the whole list has.
    order = lister.argsort(stable=True)
    row, col, is_mine = (x[order].to(device) for x in (row, col, lister == rank))
    options = {"owner": owner, "group": group}
    graph = ShardedCSR.from_coo(row[is_mine], col[is_mine].int(), (nodes, nodes), **options)
    return row, col, is_mine, graph


KINDS = ["ranges", "scattered", "an idle rank", "listed by owners"]
