"""Tensors that stay in pinned host memory, where a GPU reads them."""

from typing import Any

import torch
from torch import Tensor
from torch.types import Device

from torch_ext import _compat
from torch_ext._library import ops


def numbered(device: Device) -> torch.device:
    """With the current GPU's number in place of none."""
    return torch.empty(0, device=device).device


def seen_from(device: torch.device, tensor: Tensor) -> Tensor:
    """A tensor of that GPU whose memory is on the host. One that is not pinned is copied first."""
    view: Tensor = ops._view_on_gpu.default(tensor.detach().contiguous().pin_memory(), device)
    return view


class HostFeatures:
    """A table of features that is too large for the GPU. `features[ids]` gives its rows there.

    The table is copied into pinned host memory unless it is there already, and must not change
    afterwards. The `cache_rows` rows with the highest `usage`, which has a number for each row,
    are also kept on the device. Without `usage` they are the first rows.
    """

    def __init__(
        self,
        table: Tensor,
        device: Device = "cuda",
        *,
        cache_rows: int = 0,
        usage: Tensor | None = None,
    ) -> None:
        if table.dim() == 0 or table.layout != torch.strided or not table.is_cpu:
            raise ValueError(
                "torch_ext.HostFeatures: the table must be a dense tensor of rows on the CPU, got "
                f"{table.layout} of shape {list(table.shape)} on {table.device}"
            )
        if table.requires_grad:
            raise ValueError("torch_ext.HostFeatures: the table gets no gradient, so detach it")
        if cache_rows < 0:
            raise ValueError(f"torch_ext.HostFeatures: cache_rows is negative: {cache_rows}")
        if usage is not None and usage.shape != table.shape[:1]:
            raise ValueError(
                f"torch_ext.HostFeatures: usage must have a number for each of the {len(table)} "
                f"rows, got shape {list(usage.shape)}"
            )
        self.device, self.shape, self.dtype = numbered(device), table.shape, table.dtype
        self._places: Tensor | None = None
        with _compat.plain_tensors():
            is_local = self.device.type == "cpu"
            self._table = table.contiguous() if is_local else seen_from(self.device, table)
            # Row 0 is always cached, since it is what a block's padding reads.
            count = min(max(cache_rows, 1), len(table))
            cached = torch.arange(count, device=self.device)
            if usage is not None and cache_rows > 0:
                most_used = usage.to(self.device).topk(count).indices
                cached = torch.cat([cached[:1], most_used]).unique()
                self._places = cached.new_full(table.shape[:1], -1, dtype=torch.int32)
                self._places[cached] = torch.arange(len(cached)).to(self._places)
            self._cache = self._table.index_select(0, cached)

    def __getitem__(self, ids: Tensor) -> Tensor:
        if not isinstance(ids, Tensor):
            raise TypeError(f"torch_ext.HostFeatures takes a tensor of ids, got {ids!r}")
        rows: Tensor = ops._read_rows.default(self._table, ids.flatten(), self._cache, self._places)
        return rows.view((*ids.shape, *self.shape[1:]))

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"HostFeatures(shape={tuple(self.shape)}, device='{self.device}')"

    def __getstate__(self) -> Any:
        # A copy would put the whole table on the device.
        raise TypeError(
            "a HostFeatures cannot be copied or saved. Save its table, and make another"
        )
