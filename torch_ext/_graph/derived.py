"""The other forms of a CSR, each built on first use and then kept."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from torch_ext import _compat
from torch_ext._graph.formats import Listing
from torch_ext._graph.host import numbered, seen_from
from torch_ext._graph.lazy import Lazy
from torch_ext._graph.pattern import Pattern, last_self_loops, occupied, self_loop_counts

if TYPE_CHECKING:
    from torch_ext._graph.csr import CSR


class Derived(NamedTuple):
    transpose: "Lazy[CSR]"
    as_stored: "Lazy[CSR]"
    hashed_as_stored: "Lazy[CSR]"
    # Listed as it is stored, and where each entry is among the original ones and then the loops.
    with_self_loops: "Lazy[tuple[CSR, Tensor]]"
    last_self_loops: Lazy[Tensor]
    self_loop_counts: Lazy[Tensor]
    folded: "Lazy[CSR]"
    # Of one in pinned memory, for the GPU that is current at first use.
    seen_from_gpu: "Lazy[CSR]"
    # What the samplers avoid, as (indptr, indices): without the diagonal, and with it.
    occupied: tuple[Lazy[tuple[Tensor, Tensor]], ...]


def give_derived(
    csr: "CSR", transposed: Callable[[], Pattern] | None = None, known: "CSR | None" = None
) -> "CSR":
    """`transposed` gives the transpose's pattern without a sort. `known` is the transpose."""
    # Nothing here may hold `csr`: a cycle would keep device memory until Python collects it.
    pattern, census, itself, make = csr._pattern, csr._census, weakref.ref(csr), type(csr)

    def transpose() -> "CSR":
        made = make((transposed or pattern.transposed)(), census)
        return give_derived(made, lambda: pattern, known=itself())

    def with_self_loops() -> tuple["CSR", Tensor]:
        looped = pattern.with_self_loops()
        assert looped.order is not None
        return give_derived(make(looped.as_stored())), looped.order

    def folded() -> "CSR":
        # A census waits for the device, which a capture forbids.
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return give_derived(make(pattern.folded()))
        listing = Listing("coo", *pattern.ends_in_order(), pattern.shape)
        upper, counted = listing.counted("CSR", pattern.shape)
        return give_derived(make(upper.as_stored(), counted))

    def seen_from_gpu() -> "CSR":
        if not pattern.indptr.is_pinned():
            raise RuntimeError(
                "torch_ext: the nodes are on a GPU and the CSR is on the CPU. Move it with "
                "csr.cuda(), or let the GPU read it where it is with csr.pin_memory()"
            )
        gpu = numbered("cuda")
        view = _compat.pytree.tree_map_only(Tensor, partial(seen_from, gpu), pattern)
        seen = give_derived(make(view, census))
        # Counted on the host, since that takes more memory than the graph does.
        counts = Lazy(lambda: self_loop_counts(pattern, census).to(gpu), gpu)
        assert seen._derived is not None
        seen._derived = seen._derived._replace(self_loop_counts=counts)
        return seen

    device = csr.device
    as_stored = Lazy(lambda: give_derived(make(pattern.as_stored(), census)), device)
    csr._derived = Derived(
        Lazy(transpose, device, known),
        as_stored,
        Lazy(lambda: as_stored.value.with_hash_index(), device),
        Lazy(with_self_loops, device),
        Lazy(lambda: last_self_loops(*pattern.coo(), min(pattern.shape)), device),
        Lazy(partial(self_loop_counts, pattern, census), device),
        Lazy(folded, device),
        Lazy(seen_from_gpu, device),
        tuple(Lazy(partial(occupied, pattern, census, loops), device) for loops in (False, True)),
    )
    return csr
