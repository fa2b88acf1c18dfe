"""What each op means, in NumPy or plain torch, on the CPU."""

import itertools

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


def csr_find(indptr, indices, rows, cols, edge_ids=None, **_hints):
    offsets, stored = indptr.tolist(), indices.tolist()
    ids = range(len(stored)) if edge_ids is None else edge_ids.tolist()
    first = {}
    for row in range(len(offsets) - 1):
        for position in range(offsets[row], offsets[row + 1]):
            first.setdefault((row, stored[position]), ids[position])
    rows, cols = torch.broadcast_tensors(rows, cols)
    cells = zip(rows.flatten().tolist(), cols.flatten().tolist(), strict=True)
    return torch.tensor([first.get(cell, -1) for cell in cells], dtype=torch.long).view(rows.shape)


def csr_lookup(indptr, indices, values, rows, cols, edge_ids=None, *, fill_value=0, **_hints):
    padded = torch.cat([values, values.new_full((1, *values.shape[1:]), fill_value)])
    return padded[csr_find(indptr, indices, rows, cols, edge_ids)]


def csr_lookup_backward(indptr, indices, grad, rows, cols, edge_ids, value_count, *_hints):
    ids = csr_find(indptr, indices, rows, cols, edge_ids)
    sums = torch.zeros(value_count, *grad.shape[ids.dim() :], dtype=torch.float64)
    return sums.index_add(0, ids[ids >= 0], grad.double()[ids >= 0]).to(grad.dtype)


def csr_hash_index(indptr, indices, edge_ids=None):
    """As lookup/hash.h lays it out."""
    rows, buckets = len(indptr) - 1, len(indices) * 3 // 4 + 1
    row = ptr_to_index(indptr, len(indices))
    ids = range(len(indices)) if edge_ids is None else edge_ids.tolist()
    words, last = [[] for _ in range(buckets)], None
    entries = list(zip((indices.long() * rows + row).tolist(), ids, strict=True))
    for cell, edge_id in entries[int(indptr[0]) : int(indptr[-1])]:
        if cell != last:
            word = (cell ^ cell >> 30) * 0xBF58476D1CE4E5B9 % 2**62
            word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**62
            bucket, base = divmod((word ^ word >> 31) * 2 * buckets, 2**63)
            words[bucket].append(base + edge_id)
        last = cell
    table = [[*sorted(bucket), *[2**64 - 1] * 4][:4] for bucket in words]
    return torch.from_numpy(np.array(table, np.uint64).view(np.int64))


def index_to_ptr(index, num_rows):
    return torch.searchsorted(index.contiguous().long(), torch.arange(num_rows + 1)).to(index.dtype)


def ptr_to_index(indptr, size):
    index = torch.zeros(size, dtype=indptr.dtype)
    index[indptr[0] : indptr[-1]] = torch.repeat_interleave(indptr.diff())
    return index


def csr_sort(row, col, num_rows, num_cols):
    order = torch.from_numpy(np.lexsort((col.numpy(), row.numpy())))
    indices = col[order].to(torch.int32 if num_cols < 2**31 - 1 else torch.int64)
    return index_to_ptr(row[order], num_rows).int(), indices, order.int()


def csr_of_edges(target, source, targets, sources, self_loops):
    loops = torch.arange(min(targets, sources) if self_loops else 0)
    row = torch.where((target == source) & self_loops, targets, target)
    indptr, *rest = csr_sort(
        torch.cat([row, loops]), torch.cat([source, loops]), targets + 1, sources
    )
    return indptr[:-1], *rest


def group_index(index, size):
    return csr_sort(index, torch.zeros_like(index), size, 1)[::2]


def csr_transpose(indptr, indices, edge_ids, num_cols):
    col = torch.full_like(indices, num_cols)
    col[indptr[0] : indptr[-1]] = indices[indptr[0] : indptr[-1]]
    offsets, row, order = csr_sort(
        col, ptr_to_index(indptr, len(col)), num_cols + 1, len(indptr) - 1
    )
    return offsets[:-1], row, order if edge_ids is None else edge_ids[order]


def csr_distinct(indptr, indices, num_cols, add_diagonal=False):
    rows = len(indptr) - 1
    cells = torch.stack([ptr_to_index(indptr, len(indices)).long(), indices.long()])
    cells = cells[:, indptr[0] : indptr[-1]]
    diagonal = torch.arange(min(rows, num_cols) if add_diagonal else 0).expand(2, -1)
    cells = torch.cat([cells, diagonal], dim=1)
    keys = (cells[0] * num_cols + cells[1]).unique()
    room = len(indices) + diagonal.shape[1]
    padded = torch.cat([keys % num_cols, keys.new_zeros(room - len(keys))])
    return index_to_ptr(keys // num_cols, rows).int(), padded.int()


def philox(counter, key):
    """Philox4x32-10, on a counter of 128 bits and a key of 64."""
    words = [counter >> shift & 0xFFFFFFFF for shift in range(0, 128, 32)]
    for step in range(10):
        keys = (key + step * 0x9E3779B9) % 2**32, ((key >> 32) + step * 0xBB67AE85) % 2**32
        (high0, low0), (high1, low1) = (
            divmod(product, 2**32) for product in [0xD2511F53 * words[0], 0xCD9E8D57 * words[2]]
        )
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
    return sum(word << 32 * i for i, word in enumerate(words))


def _choose(options, seed, i):
    key, stream = (word % 2**64 for word in seed.tolist())
    return options[philox(stream << 64 | i, key) * len(options) >> 128]


def _absent_cols(indptr, indices, end, row, begin=0):
    return sorted(set(range(begin, end)) - set(indices[indptr[row] : indptr[row + 1]].tolist()))


def csr_sample_negatives(indptr, indices, num_cols, count, seed):
    rows = range(len(indptr) - 1)
    absent = [(row, col) for row in rows for col in _absent_cols(indptr, indices, num_cols, row)]
    cells = [_choose(absent, seed, i) for i in range(count)]
    return torch.tensor(cells, dtype=torch.long).view(-1, 2).unbind(1)


def upper_negatives(indptr, indices, count, seed, _replace):
    nodes = len(indptr) - 1
    absent = [(r, c) for r in range(nodes) for c in _absent_cols(indptr, indices, nodes, r, r)]
    cells = [_choose(absent, seed, i) for i in range(count)]
    return torch.tensor(cells, dtype=torch.long).view(-1, 2).unbind(1)


def csr_sample_negative_cols(indptr, indices, num_cols, rows, k, seed, begin=0, end=None):
    cols = [
        _choose(_absent_cols(indptr, indices, end or num_cols, row, begin), seed, i)
        for i, row in enumerate(rows.flatten().repeat_interleave(k).tolist())
    ]
    return torch.tensor(cols, dtype=torch.long).view(*rows.shape, k)


def _ranges(indptr, size, edge_ids):
    """The rows of a per-entry tensor that are in each range, ascending."""
    ids = torch.arange(size) if edge_ids is None else edge_ids.long()
    return [ids[begin:end].sort().values for begin, end in itertools.pairwise(indptr.tolist())]


def _row_of_each_id(indptr, size, edge_ids):
    """An entry in no range gets the one after the last."""
    row = torch.full((size,), len(indptr) - 1)
    row[indptr[0] : indptr[-1]] = torch.repeat_interleave(indptr.diff().long())
    return row if edge_ids is None else row[edge_ids.argsort()]


def _with_a_row_of_zeros(tensor):
    return torch.cat([tensor, tensor.new_zeros(1, *tensor.shape[1:])])


def _extreme_ids(terms, indptr, edge_ids, of_min):
    winners = torch.full((len(indptr) - 1, *terms.shape[1:]), -1)
    for row, ids in enumerate(_ranges(indptr, len(terms), edge_ids)):
        if len(ids) and terms.numel():
            winners[row] = ids[(terms[ids].argmin if of_min else terms[ids].argmax)(0)]
    return winners


def segment_reduce(src, indptr, reduce="sum", *, edge_ids=None):
    terms, rows = src.double(), len(indptr) - 1
    if reduce in ("max", "min"):
        winners = _extreme_ids(terms, indptr, edge_ids, reduce == "min")
        return _with_a_row_of_zeros(src).gather(0, winners % (len(src) + 1))
    row = _row_of_each_id(indptr, len(src), edge_ids)
    sums = terms.new_zeros(rows + 1, *src.shape[1:]).index_add(0, row, terms)[:rows]
    lengths = indptr.diff().clamp(min=1).view(rows, *[1] * (src.dim() - 1))
    return (sums / lengths if reduce == "mean" else sums).to(src.dtype)


def segment_gather(src, indptr, size, *, edge_ids=None):
    return _with_a_row_of_zeros(src)[_row_of_each_id(indptr, size, edge_ids)]


def segment_centre(src, centres, indptr, *, edge_ids=None):
    row = _row_of_each_id(indptr, len(src), edge_ids)
    is_in_a_range = (row < len(centres)).view(-1, *[1] * (src.dim() - 1))
    centred = src.double() - _with_a_row_of_zeros(centres.double())[row]
    return torch.where(is_in_a_range, centred, 0).to(src.dtype)


def segment_softmax(src, indptr, *, edge_ids=None):
    out = src.double().nan_to_num() * 0
    for ids in filter(len, _ranges(indptr, len(src), edge_ids)):
        scores = src[ids].double()
        out[ids] = torch.where((scores == -torch.inf).all(0), 0, scores.softmax(0))
    return out.to(src.dtype)


def _by_id(indices, edge_ids):
    return indices.long() if edge_ids is None else indices.long()[edge_ids.argsort()]


def _messages(indices, edge_ids, x, values):
    terms = x.double()[_by_id(indices, edge_ids)]
    if values is None:
        return terms
    return terms * values.double().view(*values.shape, *[1] * (x.dim() - values.dim()))


def csr_spmm(indptr, indices, edge_ids, x, values=None, reduce="sum"):
    terms = _messages(indices, edge_ids, x, values)
    return segment_reduce(terms, indptr, reduce, edge_ids=edge_ids).to(x.dtype)


def csr_sddmm(indptr, indices, edge_ids, a, b, op="dot"):
    of_row, in_a_row = (
        segment_gather(x.double(), indptr, len(indices), edge_ids=edge_ids)
        for x in [a, torch.ones_like(a)]
    )
    of_col = _messages(indices, edge_ids, b, None) * in_a_row
    return (of_row + of_col if op == "add" else (of_row * of_col).sum(-1)).to(a.dtype)


def winners(indptr, indices, edge_ids, x, values, of_min):
    terms = x.double() if indices is None else _messages(indices, edge_ids, x, values)
    return _extreme_ids(terms, indptr, edge_ids, of_min).int()


def group_edges(edges, target_row, targets, sources, self_loops, with_ids, with_transpose, *_):
    loops = torch.arange(min(targets, sources) if self_loops else 0)
    is_replaced = torch.cat([(edges[0] == edges[1]) & self_loops, loops < 0])
    target, source = (torch.cat([edges[row], loops]) for row in (target_row, 1 - target_row))
    none = torch.zeros(0, dtype=torch.int32)

    def grouped(keys, partners, size):
        indptr, order = group_index(keys.masked_fill(is_replaced, size), size + 1)
        return indptr[:-1], partners[order].int(), order if with_ids else none

    transpose = grouped(source, target, sources) if with_transpose else (none,) * 3
    return *grouped(target, source, targets), *transpose


def _by_groups(function, src, index, size, *options):
    indptr, order = group_index(index, size)
    return function(src, indptr, *options, edge_ids=order)


def scatter_sum(src, index, size, *_):
    return _by_groups(segment_reduce, src, index, size)


def scatter_softmax(src, index, size, *_):
    return _by_groups(segment_softmax, src, index, size)


def scatter_extreme(src, index, size, of_min, *_):
    positions = _extreme_ids(src, *group_index(index, size), of_min) % (len(src) + 1)
    return _with_a_row_of_zeros(src).gather(0, positions), positions


def scatter_product(src, index, size):
    products = [src[index == group].double().prod(0) for group in range(size)]
    return torch.stack(products).to(src.dtype) if size else src[:0]


def _plus_own_rows(sums, x, eps):
    return sums if eps is None else sums + (1 + eps.double()) * x.double()


def propagate(indptr, indices, _t_indptr, _t_indices, x, bias, norm, _degree_ptr=None, eps=None):
    degrees = indptr.diff().double().view(-1, *[1] * (x.dim() - 1))
    scale = torch.where(degrees == 0, 0, degrees ** (-0.5 if norm == "both" else -1))
    scaled = x.double() * (scale if norm in ("cols", "both") else 1)
    out = csr_spmm(indptr, indices, None, scaled) if len(x) else scaled
    out = out * (scale if norm in ("rows", "both") else 1)
    out = _plus_own_rows(out, x, eps)
    return (out if bias is None else out + bias).to(x.dtype)


def combined_sum(indptr, indices, edge_ids, *rest):
    x, values, adds, rectifies, averages, eps = rest[3:]
    nodes = _messages(indices, edge_ids, x, None)
    terms = nodes + values.double() if adds else nodes * values.double()
    terms = terms.relu() if rectifies else terms
    sums = segment_reduce(terms, indptr, ["sum", "mean"][averages], edge_ids=edge_ids)
    return _plus_own_rows(sums, x, eps).to(x.dtype)


def combined_sum_backward(*arguments):
    *matrix, x, values, adds, rectifies, averages, eps, grad, of_values = arguments
    with torch.inference_mode(False):
        operands = [one.to(torch.double, copy=True).requires_grad_() for one in (x, values)]
        matrix = [None if array is None else array.clone() for array in matrix]
        eps = None if eps is None else eps.clone()
        out = combined_sum(*matrix, *operands, adds, rectifies, averages, eps)
        of_x, by_entry = torch.autograd.grad(out, operands, grad.double())
    return of_x.to(x.dtype), by_entry[: None if of_values else 0].to(x.dtype)
