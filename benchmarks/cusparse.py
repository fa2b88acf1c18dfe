"""cuSPARSE's SpMM, called directly: every CSR algorithm, each preprocessed once."""

import ctypes
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from typing import Any

import torch
from torch import Tensor

from benchmarks.harness import Run

ALGORITHMS = {"ALG1": 4, "ALG2": 6, "ALG3": 12}
INDEX_32I, BASE_ZERO, R_32F, ROW_MAJOR, NO_TRANSPOSE = 2, 0, 0, 2, 0


def spmm_peers(indptr: Tensor, indices: Tensor, values: Tensor, x: Tensor) -> dict[str, Run]:
    # The copy that torch has loaded.
    library = ctypes.CDLL("libcusparse.so.12")

    def call(name: str, *arguments: Any) -> None:
        pointers = (c_void_p(a.data_ptr()) if isinstance(a, Tensor) else a for a in arguments)
        if status := getattr(library, f"cusparse{name}")(*pointers):
            raise RuntimeError(f"cusparse{name} returned {status}")

    def create(name: str, *arguments: Any) -> c_void_p:
        handle = c_void_p()
        call(f"Create{name}", byref(handle), *arguments)
        return handle

    def dense(tensor: Tensor) -> c_void_p:
        sizes = map(c_int64, [*tensor.shape, tensor.shape[1]])
        return create("DnMat", *sizes, tensor, R_32F, ROW_MAJOR)

    def prepared(algorithm: int) -> Run:
        out = x.new_empty(len(indptr) - 1, x.shape[1])
        sizes = map(c_int64, [len(out), len(x), len(values)])
        matrix = create(
            "Csr", *sizes, indptr, indices, values, INDEX_32I, INDEX_32I, BASE_ZERO, R_32F
        )
        one, zero, size = byref(c_float(1)), byref(c_float(0)), c_size_t()
        handle = create("")
        job = (
            handle,
            NO_TRANSPOSE,
            NO_TRANSPOSE,
            one,
            matrix,
            dense(x),
            zero,
            dense(out),
            R_32F,
            algorithm,
        )
        call("SpMM_bufferSize", *job, byref(size))
        scratch = torch.empty(size.value + 1, dtype=torch.uint8, device=x.device)
        call("SpMM_preprocess", *job, scratch)

        def run() -> Tensor:
            call("SpMM", *job, scratch)
            return out

        return run

    return {name: prepared(algorithm) for name, algorithm in ALGORITHMS.items()}
