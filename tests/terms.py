"""Terms that are awkward for a sum in fixed point. Each kind is made from normal numbers."""

from math import inf, nan

import torch


def scattered_among(src, values):
    places = torch.randperm(src.numel())[: len(values)]
    return src.flatten().index_put((places,), torch.tensor(values)).view_as(src)


SPECIAL = [inf, -inf, nan, 0, -0.0] * 20
TERMS = {
    "ordinary": lambda x: x,
    "ties": lambda x: x.round(),
    "a few small": lambda x: torch.where(torch.rand_like(x) < 0.02, x * 2.0**-40, x),
    "every size": lambda x: x * 2.0 ** torch.randint(-150, 120, x.shape),
    "one huge": lambda x: scattered_among(x, [1e30]),
    "subnormal beside one": lambda x: scattered_among(x * 2.0**-135, [1.0]),
    "not finite": lambda x: scattered_among(x, SPECIAL),
    "one huge, and not finite": lambda x: scattered_among(x, [1e30, *SPECIAL]),
    # Some of these powers of two lie halfway between two steps of the fixed point.
    "halves": lambda x: scattered_among(x.sign() * 2.0 ** -torch.randint(60, x.shape), [1e30]),
}
