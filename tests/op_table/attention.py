"""The attention ops, and what they mean in plain torch."""

import itertools

import numpy as np
import references
import torch
from inputs import Call
from torch.nn import functional

from op_table.graph import COLS, matrices, typical_matrix
from op_table.row import Op

SCORES = ["dot", "gat", "gatv2"]


def dropout_factors(seed, count, dropout, in_float64):
    """SplitMix64, whose outputs' upper halves decide."""
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits += seed.numpy().astype(np.uint64)
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    upper = (bits ^ (bits >> np.uint64(31))) >> np.uint64(32)
    factors = (upper >= int(dropout * 2**32)) * (1 / (1 - dropout) if dropout < 1 else 0.0)
    return torch.from_numpy(factors).to(torch.float64 if in_float64 else torch.float32)


class Entries:
    """The entries that are in a row, each with its score and value, in float64."""

    def __init__(self, indptr, indices, edge_ids, *arguments):
        by_row, by_col, v_or_att, bias, edge, score, factor, seed, dropout = arguments[3:12]
        self.rows, self.nnz = len(indptr) - 1, len(indices)
        self.row = torch.repeat_interleave(indptr.diff().long())
        positions = int(indptr[0]) + torch.arange(len(self.row))
        col = indices[positions].long()
        self.ids = positions if edge_ids is None else edge_ids[positions].long()
        bias, edge = (0 if x is None else x.double()[self.ids] for x in (bias, edge))
        at_row, at_col, third = by_row.double()[self.row], by_col.double()[col], v_or_att.double()
        slope = 0.2 if factor is None else factor
        if score == "dot":
            scale = max(by_row.shape[-1], 1) ** -0.5 if factor is None else factor
            self.scores = scale * (at_row * (at_col + edge)).sum(-1) + bias
            self.values = third[col] + edge
        elif score == "gat":
            self.scores = functional.leaky_relu(at_row + at_col + bias, slope)
            self.values = third[col]
            self.slopes = torch.where(
                at_row + at_col + bias > 0, 1, torch.tensor(slope, dtype=torch.double)
            )
        else:
            self.terms = third * functional.leaky_relu(at_row + at_col + edge, slope)
            self.scores, self.values = self.terms.sum(-1), at_col
        self.kept = torch.ones_like(self.scores)
        if dropout:
            shape = (self.nnz, *self.scores.shape[1:])
            self.kept = dropout_factors(seed, int(np.prod(shape)), dropout, True).view(shape)[
                self.ids
            ]

    def summed(self, terms):
        return terms.new_zeros(self.rows, *terms.shape[1:]).index_add(0, self.row, terms)

    def by_id(self, terms):
        return terms.new_zeros(self.nnz, *terms.shape[1:]).index_copy(0, self.ids, terms)

    def softmax(self):
        indptr = functional.pad(self.row.bincount(minlength=self.rows).cumsum(0), (1, 0))
        return references.segment_softmax(self.scores, indptr)

    def attended(self, weights):
        return self.summed((weights * self.kept)[..., None] * self.values)


def values_of(arguments):
    return arguments[7 if arguments[11] == "gatv2" else 8]


def attention(*arguments):
    entries, dtype = Entries(*arguments), values_of(arguments).dtype
    scores = entries.by_id(entries.scores)[: None if arguments[15] else 0]
    return entries.attended(entries.softmax()).to(dtype), scores


def attention_backward(*arguments):
    """By autograd, from a loss that has the same derivatives where the summary is the true one."""
    *shared, normalizers, kept, grad, grad_of_scores, of_bias, of_edge = arguments
    values, score = values_of(shared), shared[11]
    exact = torch.promote_types(values.dtype, torch.float32)
    with torch.inference_mode(False), torch.enable_grad():
        copies = [x.detach().clone() if torch.is_tensor(x) else x for x in shared]
        leaves = [None if x is None else x.double().requires_grad_() for x in copies[6:11]]
        if score == "gatv2":
            leaves[2] = leaves[2].detach().expand_as(values).clone().requires_grad_()
            columns = copies[1][int(copies[0][0]) : int(copies[0][-1])].long()
        given = [*leaves[:2], leaves[2][columns] if score == "gatv2" else leaves[2], *leaves[3:]]
        entries = Entries(*copies[:6], *given, *copies[11:])
        largest, scale = normalizers.detach().double().clone()[entries.row].unbind(-1)
        p = (entries.scores.detach() - largest).clamp(max=0).exp() * scale
        upstream = grad.detach().double().clone()
        dp = entries.kept * (upstream[entries.row] * entries.values).sum(-1)
        mean = entries.summed(p * dp)
        if score == "gat":
            by_kept = kept.detach()[..., : grad.shape[-1], :].double() * upstream[..., None]
            mean, of_row = by_kept.sum(-2).unbind(-1)
        ds = p * (dp - mean[entries.row]).detach()
        if grad_of_scores is not None:
            ds = ds + grad_of_scores.detach().clone()[entries.ids]
        loss = (ds * entries.scores).sum() + (p * dp).sum()
        of = [
            None if x is None else torch.autograd.grad(loss, x, retain_graph=True)[0]
            for x in leaves
        ]
    if score == "gat":
        of[0] = torch.where(normalizers[..., 1] == 0, 0, of_row)
    of[3] = of[3] if of_bias and of[3] is not None else values.new_zeros(0, *values.shape[1:-1])
    of[4] = of[4] if of_edge and of[4] is not None else values[:0]
    dtypes = [shared[6].dtype, shared[7].dtype, exact if score == "gatv2" else values.dtype]
    return tuple(x.detach().to(t) for x, t in zip(of, [*dtypes, exact, values.dtype], strict=True))


def gentle(shape, dtype=torch.float32):
    """Exact in every dtype."""
    return (torch.randint(-3, 3, shape) / 4 + 0.125).to(dtype)


def operands(score, counts, shape, dtype=torch.float32, extras=True, other_width=None):
    """`counts` are the rows, columns and entries, and `shape` is that of a node's values."""
    rows, cols, nnz = counts
    heads = shape[:-1]
    of_nodes = heads if score == "gat" else (*heads, other_width) if other_width else shape
    third = shape if score == "gatv2" else (cols, *shape)
    bias = (nnz, *heads) if extras and score != "gatv2" else None
    edge = (nnz, *shape) if extras and score != "gat" and not other_width else None
    shapes = [(rows, *of_nodes), (cols, *of_nodes), third, bias, edge]
    return [None if one is None else gentle(one, dtype) for one in shapes]


def sized(score, n, extras=True):
    matrix = typical_matrix(n)
    floats = operands(score, (n, n + 2, len(matrix[1])), (2, 3), extras=extras)
    return Call(*matrix, None, None, None, *floats, score, 0.25, None, 0.0, True, True)


def samples(score):
    for number, (matrix, shape, dtype) in enumerate(matrices()):
        if not shape:
            continue
        counts = len(matrix[0]) - 1, COLS, len(matrix[1])
        other_width = 6 if score == "dot" and number % 5 == 0 else None
        floats = operands(score, counts, shape, dtype, number % 3 > 0, other_width)
        dropout = (torch.randint(2**62, (1,)), 0.5) if number % 4 == 3 else (None, 0.0)
        factor = None if number % 2 else 0.25
        yield Call(
            *matrix, None, None, None, *floats, score, factor, *dropout, number % 7 < 3, number != 6
        )


def has_dropout(op, call):
    return op.name == "_attention" and call.args[14] > 0


def bad(score):
    def changed(place, value):
        arguments = list(sized(score, 4).args)
        arguments[place] = value(arguments[place])
        return Call(*arguments)

    row, col = {"dot": "qk", "gat": ("a_row", "a_col"), "gatv2": ("x_row", "x_col")}[score]
    yield changed(6, lambda x: x[1:]), rf"{row} must have shape \[4, 2.*got \[3, 2"
    yield changed(7, lambda x: x.long()), f"dtype of {col} must be float16"
    yield changed(11, lambda _: "cosine"), "score must be 'dot', 'gat' or 'gatv2', got 'cosine'"
    yield changed(14, lambda _: 1.5), "dropout must be from 0 to 1, got 1.5"
    yield changed(14, lambda _: 0.5), "dropout needs a seed"
    yield changed(13, lambda _: torch.zeros(2).long()), r"seed must have shape \[1\]"
    if score == "gatv2":
        yield changed(8, lambda x: x.T), r"att must have shape \[2, 3\], got \[3, 2\]"
        yield changed(9, lambda _: torch.zeros(6, 2)), "takes no bias"
    else:
        yield changed(8, lambda x: x[:, 0, 0]), r"v must be \[nodes, heads, features\]"
        yield changed(7, lambda x: x[:, :1]), rf"{col} must have shape \[6, 2"
        yield changed(9, lambda x: x[:, 0]), r"bias must have shape \[6, 2\], got \[6\]"
    if score == "gat":
        yield changed(10, lambda _: torch.zeros(6, 2, 3)), "takes no edge"
    else:
        yield changed(10, lambda x: x.double()), "edge must have the dtype of"
        yield changed(10, lambda x: x[1:]), r"edge must have shape \[6, 2, 3\]"


def with_summary(call):
    """The arguments of the backward op, after a forward call."""
    shared, values = call.args[:15], values_of(call.args)
    out, scores, *summary = torch.ops.torch_ext._attention(*shared, call.args[15], True)
    of_scores = gentle(scores.shape) if call.args[15] and shared[11] != "gat" else None
    return Call(*shared, *summary, gentle(out.shape, values.dtype), of_scores, True, call.args[16])


def backward_sized(n):
    indptr, indices, _, *rest = sized("dot", n, extras=False).args
    return with_summary(Call(indptr, indices, None, *rest[:-2], False, True))


def backward_samples():
    calls = itertools.chain.from_iterable(map(samples, SCORES))
    return (with_summary(call) for call in calls if values_of(call.args).element_size() > 2)


def backward_bad():
    *shared, normalizers, kept, grad, _, _, _ = backward_sized(4).args
    rest = None, False, False
    yield Call(*shared, normalizers[1:], kept, grad, *rest), "normalizers must have shape"
    yield Call(*shared, normalizers, kept[:, :1], grad, *rest), "kept must have shape"
    yield Call(*shared, normalizers, kept, grad[1:], *rest), "grad must have a row for each"
    yield Call(*shared, normalizers, kept, grad, grad, *rest[1:]), "grad_of_scores must have shape"


def end_to_end(out, scores, *_):
    """Not by torch.cat, which fails under a vmap of no examples."""
    first = functional.pad(out.flatten(), (0, scores.numel()))
    return first + functional.pad(scores.flatten().to(out), (out.numel(), 0))


def seeded(count, dropout=0.25, in_float64=False):
    return Call(torch.randint(2**62, (1,)), count, dropout, in_float64)


ROWS = [
    *(
        Op(
            "_attention",
            attention,
            lambda n, score=score: sized(score, n),
            lambda score=score: samples(score),
            lambda score=score: bad(score),
            differentiable={"dot": (6, 7, 8, 9, 10), "gat": (6, 7, 8, 9), "gatv2": (6, 7, 8, 10)}[
                score
            ],
            variant=score,
            is_exact=False,
            has_long_sums=True,
            as_one=end_to_end,
        )
        for score in SCORES
    ),
    Op(
        "_attention_backward",
        attention_backward,
        backward_sized,
        backward_samples,
        backward_bad,
        is_exact=False,
        has_long_sums=True,
    ),
    Op(
        "_dropout_factors",
        dropout_factors,
        seeded,
        lambda: [seeded(0), seeded(99, 0.0), seeded(99, 1.0), seeded(99_999, 0.6, True)],
        lambda: [(seeded(-1), "count must not be negative"), (seeded(1, -0.5), "from 0 to 1")],
    ),
]
