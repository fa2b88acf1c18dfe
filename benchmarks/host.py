"""The time that one call on tiny tensors takes the calling thread.

"aten" goes through `torch.ops`, as ours must. "eager" is the binding that torch compiles in.
"""

from collections.abc import Iterator

import torch

import torch_ext
from benchmarks.harness import Case, Run
from benchmarks.lookup import find_in_torch, lookup_in_torch
from benchmarks.peers import Setting


def host_cases(setting: Setting) -> Iterator[Case]:
    aten = torch.ops.aten
    x = torch.arange(16.0, device=setting.device)
    scratch, flags, ids = x.clone(), x >= 0, x.long()
    indptr = torch.arange(17, device=setting.device)
    keys = ids * 16 + ids
    # Of ours, of the aten op, and of torch's own function.
    calls: dict[str, tuple[Run, Run | None, Run]] = {
        "fill_": (
            lambda: torch_ext.fill_(scratch, 3),
            lambda: aten.fill_.Scalar(scratch, 3),
            lambda: scratch.fill_(3),
        ),
        "all_true": (
            lambda: torch_ext.all_true(flags),
            lambda: aten.all.default(flags),
            lambda: flags.all(),
        ),
        "all_finite": (
            lambda: torch_ext.all_finite([x]),
            lambda: aten.all.default(aten.isfinite.default(x)),
            lambda: x.isfinite().all(),
        ),
        "lower_bound": (
            lambda: torch_ext.lower_bound(x, x),
            lambda: aten.searchsorted.Tensor(x, x),
            lambda: torch.searchsorted(x, x),
        ),
        "searchsorted": (
            lambda: torch_ext.searchsorted(x, x),
            lambda: aten.searchsorted.Tensor(x, x),
            lambda: torch.searchsorted(x, x),
        ),
        "csr_find": (
            lambda: torch_ext.csr_find(indptr, ids, ids, ids),
            None,
            lambda: find_in_torch(keys, 16, ids, ids),
        ),
        "csr_lookup": (
            lambda: torch_ext.csr_lookup(indptr, ids, x, ids, ids),
            None,
            lambda: lookup_in_torch(x, keys, 16, ids, ids),
        ),
    }
    for name, (ours, through_ops, eager) in calls.items():
        peers = {"aten": through_ops, "eager": eager} if through_ops else {"eager": eager}
        targets = {next(iter(peers)): 1 / 1.5}
        expected = eager().clone()
        yield Case("host time", name, ours, peers, expected, 0, targets, scratch.zero_, True)
