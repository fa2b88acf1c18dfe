"""Scores that the examples share."""

from torch import Tensor

import torch_ext


def area_under_curve(positive: Tensor, negative: Tensor) -> float:
    """The chance that a positive outscores a negative, with a tie counting half."""
    negative = negative.sort().values
    ranks = torch_ext.lower_bound(negative, positive) + torch_ext.upper_bound(negative, positive)
    return float(ranks.double().mean()) / (2 * len(negative))


def score(logits: Tensor, label: Tensor) -> tuple[str, float]:
    """Its name, and a percentage. Of two classes one is often rare, which accuracy would hide."""
    if logits.shape[1] == 2 and label.unique().numel() == 2:
        odds = logits[:, 1] - logits[:, 0]
        return "ROC AUC", 100 * area_under_curve(odds[label == 1], odds[label == 0])
    return "accuracy", 100 * float((logits.argmax(1) == label).double().mean())
