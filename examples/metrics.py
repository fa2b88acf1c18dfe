"""Scores that the examples share."""

from torch import Tensor

import torch_ext


def area_under_curve(positive: Tensor, negative: Tensor) -> float:
    """The chance that a positive outscores a negative, with a tie counting half."""
    negative = negative.sort().values
    ranks = torch_ext.lower_bound(negative, positive) + torch_ext.upper_bound(negative, positive)
    return float(ranks.double().mean()) / (2 * len(negative))
