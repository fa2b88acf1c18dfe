"""Which way each layer's last call went."""

from typing import Any

import torch
from torch_geometric import nn

from torch_ext.pyg.fallback import FusedLayer

_NOT_CALLED = "not called", "it has had no call outside compiled code"


def _path_through_pyg(module: Any) -> str:
    scatterers = module if isinstance(module, nn.Aggregation) else module.aggr_module
    parts = scatterers.modules() if isinstance(scatterers, torch.nn.Module) else []
    used = ["gather"] * vars(module).get("_used_our_gather", False)
    used += ["scatter"] * any(vars(part).get("_used_our_scatter") for part in parts)
    return f"our {' and '.join(used)}" if used else "PyG"


def _path_and_reason(module: Any) -> tuple[str, str]:
    facts, path = vars(module), _path_through_pyg(module)
    if isinstance(module, FusedLayer):
        if "_fell_back_because" not in facts:
            return _NOT_CALLED
        reason = facts["_fell_back_because"]
        return ("fused", "") if reason is None else (path, reason)
    if isinstance(module, nn.Aggregation):
        return path, "" if path != "PyG" else "it has not called our scatter"
    if "_index_select" not in facts:
        return path, "it was left as it was"
    if "_used_our_gather" not in facts:
        return "PyG", "it has not called propagate outside compiled code"
    if path == "PyG":
        return path, "it gathers and scatters in its own way"
    return path, "torch_ext has no fused form of this class"


def report(model: torch.nn.Module) -> str:
    """The path that each layer's last call took, and why if it was not fused.

    Args:
        model: any module, after a call. Calls in compiled code leave no record.

    Returns:
        A table to print, with a line for each layer, and for each aggregation module outside one.

    Examples:
        >>> layer = SAGEConv(4, 8)
        >>> out = layer(torch.ones(3, 4), torch.tensor([[0, 1], [2, 2]]))
        >>> print(report(layer))
        layer        class     path   why
        (the model)  SAGEConv  fused
    """
    layers = [module for module in model.modules() if isinstance(module, nn.MessagePassing)]
    inside = {
        id(part)
        for layer in layers
        if isinstance(layer.aggr_module, torch.nn.Module)
        for part in layer.aggr_module.modules()
    }
    rows = [("layer", "class", "path", "why")] + [
        (name or "(the model)", type(module).__name__, *_path_and_reason(module))
        for name, module in model.named_modules()
        if isinstance(module, (nn.MessagePassing, nn.Aggregation)) and id(module) not in inside
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
