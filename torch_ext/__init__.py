"""Search, sparse-lookup and graph operators for PyTorch.

Each operator is also `torch.ops.torch_ext.<name>`. docs/operators.md is the reference.
"""

import sys

from torch_ext import _ops, cluster, launch, scatter
from torch_ext._graph.block import Block
from torch_ext._graph.csr import CSR
from torch_ext._graph.host import HostFeatures
from torch_ext._graph.sampler import NeighborSampler
from torch_ext._library import built_with_cuda, get_include, get_library
from torch_ext._ops.fill import fill_
from torch_ext._ops.lookup import csr_find, csr_lookup
from torch_ext._ops.neighbors import neighbor_list
from torch_ext._ops.offsets import index_to_ptr, ptr_to_index
from torch_ext._ops.predicates import all_finite, all_true
from torch_ext._ops.search import binary_search, bucketize, lower_bound, searchsorted, upper_bound
from torch_ext._ops.segment import segment_gather, segment_reduce, segment_softmax
from torch_ext._reuse import reuse_graphs
from torch_ext._stand_in import stand_in

__all__ = [
    "CSR",
    "Block",
    "HostFeatures",
    "NeighborSampler",
    "all_finite",
    "all_true",
    "binary_search",
    "bucketize",
    "built_with_cuda",
    "cluster",
    "csr_find",
    "csr_lookup",
    "fill_",
    "get_include",
    "get_library",
    "index_to_ptr",
    "launch",
    "lower_bound",
    "neighbor_list",
    "ptr_to_index",
    "reuse_graphs",
    "scatter",
    "searchsorted",
    "segment_gather",
    "segment_reduce",
    "segment_softmax",
    "stand_in",
    "upper_bound",
]

# Pickles hold a function's module. This one stays when files move.
for _name in set(__all__) - {"cluster", "launch", "scatter"}:
    globals()[_name].__module__ = __name__
# The first release's pickles name the files as they were.
for _name in ["fill", "lookup", "offsets", "predicates", "search", "segment"]:
    sys.modules[f"{__name__}._{_name}"] = getattr(_ops, _name)
