"""Many threads, many steps, too little memory, and a caller that is not Python."""

import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import torch
from inputs import assert_same, random_coo
from op_table import OPS
from toolchain import run, succeeded

import torch_ext
from benchmarks.memory_watch import bytes_in_use
from torch_ext import CSR
from torch_ext._build.commands import TORCH, include_flags


def test_threads_and_streams_at_once(device):
    calls = [(op, op.sized(200).to(device)) for op in OPS]
    expected = [call.to(device)(op.function) for op, call in calls]
    if device == "cuda":
        torch.cuda.synchronize()

    def run_all(_):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            for _ in range(3):
                results = [call.to(device)(op.function) for op, call in calls]
            assert_same(results, expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_all, range(4)))


def training_step(csr, x):
    row, col = csr.sample_negatives(50, exclude_diagonal=True)
    fresh = CSR.from_coo(row, col, csr.shape)
    hidden = csr.spmm(x, csr.softmax(csr.sddmm(x, x)), "max")
    fresh.lookup(fresh.sddmm(hidden, hidden), row, col).sum().backward()


@pytest.mark.slow
def test_ten_thousand_steps_with_flat_memory(device):
    # In a new process: heap that other tests freed would hide a leak, and a profiler look like one.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        before, after = pool.submit(memory_around_training, device).result()
    assert after[0] <= before[0]
    assert after[1] - before[1] < 4 * 2**20


def memory_around_training(device):
    def in_use():
        sizes = bytes_in_use()
        return sizes["allocated"] if device == "cuda" else 0, sizes["resident"]

    csr = CSR.from_coo(*random_coo(300, (100, 100), device), (100, 100))
    x = torch.randn(100, 8, device=device, requires_grad=True)
    # So that a reference cycle would show too.
    gc.disable()
    for step in range(10_000):
        training_step(csr, x)
        if step == 500:
            before = in_use()
    return before, in_use()


IMPOSSIBLE = {
    "rows": lambda ids, csr: CSR.from_coo(ids, ids, (2**55, 2)),
    "offsets": lambda ids, csr: torch_ext.index_to_ptr(ids, 2**63 - 1),
    "entries": lambda ids, csr: torch_ext.ptr_to_index(ids, 2**55),
    "gathered rows": lambda ids, csr: torch_ext.segment_gather(ids[:1].float(), ids, 2**55),
    "negatives": lambda ids, csr: csr.sample_negatives(2**62),
    "columns": lambda ids, csr: csr.sample_negative_cols(ids, 2**62),
    "queries": lambda ids, csr: csr.find(ids[0].expand(2**31, 1), ids[0].expand(2**31)),
    "a transpose": lambda ids, csr: CSR.from_coo(ids, ids, (2, 2**55)).T,
}


@pytest.mark.parametrize("ask", IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_an_impossible_size_is_refused(ask, device):
    ids = torch.arange(2, device=device)
    csr = CSR.from_coo(ids, ids, (2, 2))
    with pytest.raises(RuntimeError, match=r"allocate|overflow|at most 2\*\*62"):
        ask(ids, csr)
    assert csr.contains(ids, ids).all()


@pytest.mark.gpu
def test_carrying_on_after_running_out_of_memory():
    shape = (2**20, 2**20)
    csr = CSR.from_coo(*random_coo(2**22, shape, "cuda"), shape)
    x = torch.ones(2**20, 16, device="cuda", requires_grad=True)
    torch.cuda.empty_cache()
    total, held = torch.cuda.mem_get_info()[1], torch.cuda.memory_reserved()
    failures = 0
    try:
        # Each round gets a little further, through the transpose and both passes.
        for spare in range(0, 2**30, 2**25):
            torch.cuda.set_per_process_memory_fraction((held + spare) / total)
            try:
                (gradient,) = torch.autograd.grad(csr.spmm(x).sum(), x)
                break
            except torch.OutOfMemoryError:
                failures += 1
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert failures > 1
    assert_same(gradient[:, 0], csr.coo()[1].bincount(minlength=2**20).float())


@pytest.mark.slow
def test_a_cpp_program_calls_an_op_through_libtorch(tmp_path):
    link = [f"-L{TORCH}/lib", f"-Wl,-rpath,{TORCH}/lib,--no-as-needed"]
    link += ["-ltorch", "-ltorch_cpu", "-lc10", "-ldl"]
    source, program = "examples/libtorch.cpp", tmp_path / "program"
    succeeded(run("c++", "-std=c++20", *include_flags(None), source, *link, "-o", program))
    assert succeeded(run(program, torch_ext.get_library())) == "3 0 7\n"
