"""The ops that draw neighbours and walks, and their draws spelt out in Python."""

import math

import torch
from inputs import FLOATS, Call, random_csr
from references import philox

from op_table.patterns import bad_patterns, csr_samples, seed, typical_csr
from op_table.row import Op


class Stream:
    """The random numbers of one row or walk."""

    def __init__(self, seed, row, salt=0):
        key, stream = seed.tolist()
        self.key, self.stream = (key + salt) % 2**64, (stream + row) % 2**64

    def below(self, counter, bound):
        return philox(self.stream << 64 | counter, self.key) * bound >> 128

    def fraction(self, counter):
        return ((philox(self.stream << 64 | counter, self.key) % 2**64 >> 12) + 0.5) / 2**52


def drawn_positions(row, k, stream, weights, replace):
    if weights is None and replace:
        return [row[stream.below(i, len(row))] for i in range(k if row else 0)]
    if weights is None and len(row) <= k:
        return list(row)
    if weights is None:
        taken = []
        for i, newest in enumerate(range(len(row) - k, len(row))):
            choice = stream.below(i, newest + 1)
            taken.append(newest if choice in taken else choice)
        return [row[i] for i in taken]
    positive = [at for at in row if weights[at] > 0]
    if not replace:
        return sorted(
            positive, key=lambda at: -math.log(stream.fraction(at - row.start)) / weights[at]
        )[:k]
    lane_by_lane = sorted(positive, key=lambda at: (at - row.start) % 32)
    sums = torch.tensor([weights[at] for at in lane_by_lane], dtype=torch.double).cumsum(0)
    spots = (stream.fraction(i) * sums[-1] for i in range(k if positive else 0))
    return [lane_by_lane[int((sums <= spot).sum())] for spot in spots]


def rows_of(indptr):
    offsets = indptr.tolist()
    return list(map(range, offsets, offsets[1:]))


def stored_weights(weights, edge_ids):
    if weights is None:
        return None
    return (weights if edge_ids is None else weights[edge_ids]).tolist()


def longs(values, length=None, padding=0):
    spare = 0 if length is None else length - len(values)
    return torch.tensor([*values, *[padding] * spare], dtype=torch.long)


def sample_neighbors(indptr, indices, edge_ids, _, rows, k, seed, weights=None, *, replace=False):
    ranges, weights = [*rows_of(indptr), range(0)], stored_weights(weights, edge_ids)
    positions = torch.empty(len(rows), k, dtype=torch.long)
    for i, row in enumerate(rows.tolist()):
        positions[i] = longs(
            drawn_positions(ranges[row], k, Stream(seed, i), weights, replace), k, -1
        )
    ids = torch.arange(len(indices)) if edge_ids is None else edge_ids
    return tuple(longs([*array.tolist(), -1])[positions] for array in (indices, ids))


def sample_blocks(indptr, indices, edge_ids, weights, seeds, fanouts, seed, replace, relabel_last):
    ranges, weights = rows_of(indptr), stored_weights(weights, edge_ids)
    cols, nodes, room, out = indices.tolist(), seeds.tolist(), len(seeds), []
    for hop, k in enumerate(fanouts):
        drawn = [
            drawn_positions(ranges[node], k, Stream(seed, i, hop), weights, replace)
            for i, node in enumerate(nodes)
        ]
        starts = longs([0, *map(len, drawn)], room + 1).cumsum(0)
        entries = [(i, at) for i, positions in enumerate(drawn) for at in positions]
        positions = longs([at for _, at in entries], room * k, -1)
        if hop == len(fanouts) - 1 and not relabel_last:
            return [*out, starts, longs([cols[at] for _, at in entries], room * k), positions]
        known = {node: i for i, node in reversed(list(enumerate(nodes)))}
        numbers = []
        for i, at in entries:
            if cols[at] not in known:
                known[cols[at]] = len(nodes)
                nodes.append(cols[at])
            numbers.append(i if cols[at] == nodes[i] else known[cols[at]])
        out += [starts, longs(numbers, room * k), positions]
        room = min(room * (k + 1), len(seeds) + len(ranges))
        out += [longs(nodes, room), longs([len(nodes), len(entries)])]
    return out


def walk_with_entries(indptr, indices, starts, length, seed):
    ranges, cols = rows_of(indptr), indices.tolist()
    walks, entries = [[start] for start in starts.tolist()], []
    for i, walk in enumerate(walks):
        for step in range(length):
            row = ranges[walk[-1]]
            entries.append(row[Stream(seed, i).below(33 * step, len(row))] if row else -1)
            walk.append(cols[entries[-1]] if row else walk[-1])
    return longs(walks).view(len(starts), length + 1), longs(entries).view(len(starts), length)


def random_walk(*arguments):
    return walk_with_entries(*arguments)[0]


def walk_sized(n):
    return Call(*square_csr(n), torch.randint(n, (n + 2,)), 3, seed())


def read_rows(table, ids, cache, places):
    place = ids if places is None else places[ids]
    is_cached = (place >= 0) & (place < len(cache))
    return torch.cat([table, cache])[torch.where(is_cached, len(table) + place, ids)]


def square_csr(n, dtype=torch.int64):
    return random_csr(torch.arange(n) % 7, n, sort=True, dtype=dtype)


def some_weights(count, dtype=torch.float32):
    return torch.randint(4, (count,)).to(dtype)


def neighbors_sized(n):
    indptr, indices = typical_csr(n)
    ids = torch.randperm(len(indices))
    return Call(indptr, indices, ids, n + 9, torch.randint(n, (n + 2,)), 3, seed())


def weighted_sized(n):
    call = neighbors_sized(n)
    return Call(*call.args, some_weights(len(call.args[1])))


def neighbors_samples():
    for i, (indptr, indices) in enumerate(csr_samples()):
        rows = torch.arange(-1, min(len(indptr) - 1, 9), dtype=indptr.dtype)
        yield Call(indptr, indices, None, 90, rows, [0, 1, 4, 32][i % 4], seed())
        yield Call(indptr, indices, None, 90, rows, 40, seed(), replace=True)


def weighted_samples():
    for i, dtype in enumerate(FLOATS):
        indptr, indices = random_csr([0, 1, 5, 32, 33, 200], 90, sort=True)
        ids = torch.randperm(len(indices), dtype=torch.int32) if i % 2 else None
        for k, replace in [(1, False), (40, False), (40, True)]:
            arguments = torch.arange(-1, 6), k, seed(), some_weights(len(indices), dtype)
            yield Call(indptr, indices, ids, 90, *arguments, replace=replace)


def neighbors_bad():
    for pattern, message in bad_patterns():
        yield Call(*pattern, None, 13, torch.arange(2), 1, seed()), message
    graph = *typical_csr(4), None, 13
    yield Call(*graph, torch.zeros(2), 1, seed()), "dtype of rows"
    yield Call(*graph, torch.arange(2), -1, seed()), "k must not be negative, got -1"
    yield Call(*graph, torch.arange(2), 1, seed()[:1]), r"seed must have shape \[2\]"
    yield Call(*graph, torch.arange(2), 1, seed(), torch.ones(5)), r"weights must have shape \[6\]"
    yield Call(*graph, torch.arange(2), 1, seed(), torch.arange(6)), "dtype of weights"


def blocks_sized(n):
    return Call(
        *square_csr(n), None, None, torch.randint(n, (n // 4 + 2,)), [2, 2], seed(), False, False
    )


def blocks_samples():
    for n, seeds, fanouts in [(1, 0, [2]), (1, 3, [0, 1]), (9, 12, [3, 3]), (300, 4, [6, 2, 3])]:
        for option in [False, True]:
            indptr, indices = square_csr(n, torch.int32 if option else torch.int64)
            ids, weights = torch.randperm(len(indices)), some_weights(len(indices))
            nodes = torch.randint(n, (seeds,), dtype=indptr.dtype)
            yield Call(indptr, indices, None, None, nodes, fanouts, seed(), False, option)
            yield Call(indptr, indices, ids, weights, nodes, fanouts, seed(), option, True)


def blocks_bad():
    def call(seeds, fanouts):
        return Call(*square_csr(4), None, None, seeds, fanouts, seed(), False, False)

    yield call(torch.zeros(2), [1]), "dtype of seeds"
    yield call(torch.arange(2), [1, -1]), "a fanout must not be negative, got -1"
    yield call(torch.arange(2), [2**30]), r"fewer than 2\*\*31 nodes and entries"


def walk_samples():
    for n, count, length in [(1, 0, 3), (1, 2, 0), (9, 20, 6)]:
        for dtype in [torch.int32, torch.int64]:
            starts = torch.randint(n, (count,), dtype=dtype)
            yield Call(*square_csr(n, dtype), starts, length, seed())


def walk_bad():
    yield Call(*square_csr(4), torch.arange(2), -1, seed()), "length must not be negative"
    yield Call(*square_csr(4), torch.arange(2)[None], 1, seed()), "starts must be 1-D"
    for options in [{"p": 0}, {"q": -1}, {"p": math.inf}, {"q": math.nan}]:
        yield Call(*square_csr(4), torch.arange(2), 1, seed(), **options), "p and q must be"


def rows_sized(n):
    places = torch.randint(-1, 3, (n,), dtype=torch.int32)
    return Call(torch.randn(n, 5), torch.randint(n, (2 * n,)), torch.randn(3, 5), places)


def rows_samples():
    for shape in [(), (0,), (3,), (2, 4), (33,), (100,), (260,)]:
        for dtype in [torch.uint8, torch.bfloat16, torch.float32, torch.int64]:
            table, cache = (torch.randint(99, (rows, *shape)).to(dtype) for rows in (20, 2))
            yield Call(table, torch.randint(20, (50,), dtype=torch.int32), cache, None)
    yield Call(torch.ones(0, 3), torch.arange(0), torch.ones(0, 3), None)


def rows_bad():
    table, ids, cache, places = rows_sized(4).args
    yield Call(table, ids.float(), cache, places), "dtype of ids"
    yield Call(table, ids, cache.double(), places), "cache must have the dtype of table"
    yield Call(table, ids, cache, places[1:]), "places must have a row for each of the 4"


ROWS = [
    Op("csr_sample_neighbors", sample_neighbors, neighbors_sized, neighbors_samples, neighbors_bad),
    Op(
        "csr_sample_neighbors",
        sample_neighbors,
        weighted_sized,
        weighted_samples,
        neighbors_bad,
        variant="weighted",
    ),
    Op("_sample_blocks", sample_blocks, blocks_sized, blocks_samples, blocks_bad),
    Op("csr_random_walk", random_walk, walk_sized, walk_samples, walk_bad),
    Op("_walk_with_entries", walk_with_entries, walk_sized, walk_samples, walk_bad),
    Op("_read_rows", read_rows, rows_sized, rows_samples, rows_bad),
]
