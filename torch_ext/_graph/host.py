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

    Args:
        table: `[rows, ...]`, dense and on the CPU. For a GPU it is copied into pinned memory unless
            it is there already. It must not change afterwards, nor require grad.
        device: where the rows are wanted.
        cache_rows: how many rows to keep on that device as well. Row 0 always is.
        usage: `[rows]` numbers, of which the highest pick the rows to keep. Without it, they are
            the first rows.

    Examples:
        >>> device = "cuda" if torch.cuda.is_available() else "cpu"
        >>> features = HostFeatures(torch.zeros(1000, 16), device, cache_rows=100)
        >>> len(features), features.shape
        (1000, torch.Size([1000, 16]))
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
        """Reads rows of the table, without waiting for the GPU.

        Args:
            ids: int32 or int64, of any shape, on `device`.

        Returns:
            `table[ids]`, on `device`.

        Examples:
            >>> features = HostFeatures(torch.tensor([[1, 2], [3, 4]]), "cpu")
            >>> features[torch.tensor([1, 1, 0])].tolist()
            [[3, 4], [3, 4], [1, 2]]
        """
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
