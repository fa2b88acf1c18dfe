"""What each op means, in NumPy or plain torch, on the CPU."""

import numpy as np
import torch


def exact(tensor):
    """As a NumPy array in which every dtype compares exactly with every other."""
    tensor = tensor.detach().cpu()
    array = (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    return array.astype(np.longdouble)


def _search(search_row, keys, values, out_int32):
    keys, values = exact(keys), exact(values)
    result = np.zeros(values.shape, np.int32 if out_int32 else np.int64)
    for row in np.ndindex(keys.shape[:-1]):
        result[row] = search_row(keys[row], values[row])
    return torch.from_numpy(result)


def lower_bound(sorted, values, *, out_int32=False):
    return _search(lambda keys, row: keys.searchsorted(row, "left"), sorted, values, out_int32)


def upper_bound(sorted, values, *, out_int32=False):
    return _search(lambda keys, row: keys.searchsorted(row, "right"), sorted, values, out_int32)


def binary_search(sorted, values, *, out_int32=False):
    def first_equal(keys, row):
        index = keys.searchsorted(row)
        return np.where(np.append(keys, np.nan)[index] == row, index, len(keys))

    return _search(first_equal, sorted, values, out_int32)


def fill_(tensor, value):
    return torch.full_like(tensor, value)


def all_true(flags):
    return (flags != 0).all()


def all_finite(tensors):
    return torch.tensor(all(bool(tensor.isfinite().all()) for tensor in tensors))


def csr_find(indptr, indices, rows, cols, edge_ids=None, *, sorted_indices=False):
    offsets, stored = indptr.tolist(), indices.tolist()
    ids = range(len(stored)) if edge_ids is None else edge_ids.tolist()
    first = {}
    for row in range(len(offsets) - 1):
        for position in range(offsets[row], offsets[row + 1]):
            first.setdefault((row, stored[position]), ids[position])
    rows, cols = torch.broadcast_tensors(rows, cols)
    cells = zip(rows.flatten().tolist(), cols.flatten().tolist(), strict=True)
    return torch.tensor([first.get(cell, -1) for cell in cells], dtype=torch.long).view(rows.shape)


def csr_lookup(
    indptr, indices, values, rows, cols, edge_ids=None, *, fill_value=0, sorted_indices=False
):
    padded = torch.cat([values, values.new_full((1, *values.shape[1:]), fill_value)])
    return padded[csr_find(indptr, indices, rows, cols, edge_ids)]


def csr_lookup_backward(indptr, indices, grad, rows, cols, edge_ids, value_count, sorted_indices):
    ids = csr_find(indptr, indices, rows, cols, edge_ids)
    sums = torch.zeros(value_count, *grad.shape[ids.dim() :], dtype=torch.float64)
    return sums.index_add(0, ids[ids >= 0], grad.double()[ids >= 0]).to(grad.dtype)
