#!/usr/bin/env bash
# Builds a copy of the project for a sanitizer, and runs the fuzz tests on it: sanitize.sh cpu|gpu
set -euo pipefail
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cd "$(dirname "$0")/.."
tar c --exclude='*.so' csrc torch_ext tests examples setup.py pyproject.toml README.md | tar x -C "$copy"
cd "$copy"
export PYTHONPATH=$copy

case "${1:-}" in
  cpu)
    export TORCH_EXT_CPU_ONLY=1
    TORCH_EXT_CXXFLAGS="-O1 -fsanitize=address,undefined -fno-sanitize-recover=all" \
      python setup.py --quiet build_ext --inplace
    # Python leaks by design. The C++ runtime is preloaded so that exceptions can be intercepted.
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:protect_shadow_gap=0 \
      LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
      python -m pytest -q --capture=sys -m "not gpu and not slow" \
      tests/contract/test_{fuzz,transforms}.py tests/graph/test_csr.py tests/ops/test_{cpu_vectors,graph_ops,lookup,scatter,scatter_paths}.py
    ;;
  gpu)
    # A device assert would end the process at the first bad value.
    NVCC_APPEND_FLAGS=-DTORCH_EXT_DETAIL_SURVIVE_FAILURES python setup.py --quiet build_ext --inplace
    # Torch's allocator would hide an overrun. Checking torch's own kernels would take too long.
    TORCH_EXT_SURVIVES_FAILURES=1 PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
      compute-sanitizer --error-exitcode 1 --kernel-name kns=torch_ext --kernel-name kns=cub \
      python -m pytest -q -m gpu tests/contract/test_fuzz.py \
      tests/ops/test_graph_ops.py::test_a_softmax_of_any_rows_and_heads \
      tests/ops/test_lookup.py::test_the_first_match_in_long_unsorted_rows \
      tests/ops/test_scatter_buckets.py::test_{each_kind_of_index,bad_indices_are_stepped_around} \
      tests/ops/test_search.py::test_many_queries_of_keys_that_overflow_the_cache
    ;;
  *)
    echo "usage: $0 cpu|gpu" >&2
    exit 2
    ;;
esac
