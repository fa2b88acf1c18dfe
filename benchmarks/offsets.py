"""index_to_ptr and ptr_to_index, against every way that torch has to do the same."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

import torch_ext
from benchmarks.graphs import GRAPHS, make_graph
from benchmarks.harness import Case
from benchmarks.peers import Setting, dtype_text


def offsets_by_search(index: Tensor, rows: int) -> Tensor:
    starts = torch.arange(rows + 1, dtype=index.dtype, device=index.device)
    return torch.searchsorted(index, starts, out_int32=index.dtype == torch.int32)


def ids_by_search(indptr: Tensor, size: int) -> Tensor:
    entries = torch.arange(size, dtype=indptr.dtype, device=indptr.device)
    # Not on indptr[1:], whose offset compiled torch 2.11 gets wrong.
    return (
        torch.searchsorted(indptr, entries, right=True, out_int32=indptr.dtype == torch.int32) - 1
    )


def ids_by_repeating(indptr: Tensor, size: int) -> Tensor:
    return torch.repeat_interleave(indptr.diff(), output_size=size)


def row_lengths(setting: Setting) -> Iterator[tuple[str, Tensor]]:
    for name in GRAPHS:
        yield name, make_graph(name, setting.shrink, setting.device).csr(torch.long)[0].diff()
    rows, entries = 2 ** (20 - setting.shrink), 2 ** (24 - setting.shrink)
    lengths = torch.ones(rows, dtype=torch.long, device=setting.device)
    lengths[rows // 3] = entries - rows + 1
    yield "one huge row among short ones", lengths
    yield "a single row", lengths.new_tensor([entries])
    lengths = torch.zeros_like(lengths)
    lengths[:64] = lengths[-64:] = entries // 128
    yield "a gap of empty rows", lengths


def cases_for(name: str, index: Tensor, indptr: Tensor, setting: Setting) -> Iterator[Case]:
    rows, size, int32 = len(indptr) - 1, len(index), index.dtype == torch.int32
    name, targets = f"{name}, {dtype_text(index.dtype)}", setting.targets({"fastest": 1})
    peers = setting.torch_peers(offsets_by_search, index, rows)
    peers["convert"] = partial(torch._convert_indices_from_coo_to_csr, index, rows, out_int32=int32)
    ours = partial(torch_ext.index_to_ptr, index, rows)
    yield Case("index_to_ptr", name, ours, peers, indptr, 0, targets)
    ours = partial(torch_ext.index_to_ptr, index, rows, check=False)
    yield Case("index_to_ptr, unchecked like its peers", name, ours, peers, indptr, 0, targets)

    peers = setting.torch_peers(ids_by_search, indptr, size)
    peers["repeat_interleave"] = partial(ids_by_repeating, indptr, size)
    ours = partial(torch_ext.ptr_to_index, indptr, size)
    yield Case("ptr_to_index", name, ours, peers, index, index.nbytes + indptr.nbytes, targets)


def offset_cases(setting: Setting) -> Iterator[Case]:
    for name, lengths in row_lengths(setting):
        index = torch.repeat_interleave(lengths)
        indptr = offsets_by_search(index, len(lengths))
        for dtype in [torch.int32, torch.int64]:
            yield from cases_for(name, index.to(dtype), indptr.to(dtype), setting)
