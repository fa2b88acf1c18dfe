"""Graphs and features that are spread over ranks. See docs/distributed.md."""

from torch_ext.distributed._features import ShardedFeatures
from torch_ext.distributed._seeds import SeedBatches
from torch_ext.distributed._sharded import ShardedCSR

__all__ = ["SeedBatches", "ShardedCSR", "ShardedFeatures"]
