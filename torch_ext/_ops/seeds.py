from typing import Any

import torch
from torch import Tensor


def draw_seed(words: int, device: torch.device, generator: torch.Generator | None = None) -> Tensor:
    """For an op that is random. As torch draws it, it follows compiled code and graph replays."""
    # Tracing fails on generator=None.
    options: dict[str, Any] = {} if generator is None else {"generator": generator}
    return torch.randint(2**62, (words,), device=device, **options)
