"""Search, sparse-lookup and graph operators for PyTorch.

Each operator is also `torch.ops.torch_ext.<name>`. docs/operators.md is the reference.
"""

from torch_ext import launch
from torch_ext._csr import CSR
from torch_ext._fill import fill_
from torch_ext._library import built_with_cuda, get_include, get_library
from torch_ext._lookup import csr_find, csr_lookup
from torch_ext._offsets import index_to_ptr, ptr_to_index
from torch_ext._predicates import all_finite, all_true
from torch_ext._search import binary_search, bucketize, lower_bound, searchsorted, upper_bound
from torch_ext._segment import segment_gather, segment_reduce, segment_softmax

__all__ = [
    "CSR",
    "all_finite",
    "all_true",
    "binary_search",
    "bucketize",
    "built_with_cuda",
    "csr_find",
    "csr_lookup",
    "fill_",
    "get_include",
    "get_library",
    "index_to_ptr",
    "launch",
    "lower_bound",
    "ptr_to_index",
    "searchsorted",
    "segment_gather",
    "segment_reduce",
    "segment_softmax",
    "upper_bound",
]
