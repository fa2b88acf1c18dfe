"""CSR.attention, gat and gatv2, as users call them. The op table has their contract."""

import math

import pytest
import torch
from inputs import FLOATS, assert_same, largest_allocation, name_of, ops_called, random_coo
from op_table import attention as reference
from torch.utils.checkpoint import checkpoint

from torch_ext import CSR

METHODS = {"attention": "dot", "gat": "gat", "gatv2": "gatv2"}
every_method = pytest.mark.parametrize("method", METHODS)


def full(rows, cols, device):
    cells = torch.arange(rows * cols, device=device)
    return CSR.from_coo(cells // cols, cells % cols, (rows, cols))


def one_head(values, device):
    return torch.tensor(values, dtype=torch.float32, device=device)[:, None]


def assert_near(actual, expected):
    expected = torch.tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual.flatten().cpu(), expected, rtol=1e-4, atol=1e-4)


def test_worked_values(mode, device):
    graph, v = full(1, 2, device), one_head([[10], [20]], device)
    q, k = one_head([[1] * 4], device), one_head([[1] * 4, [0] * 4], device)
    out, weights = mode(lambda *x: graph.attention(*x, return_weights=True))(q, k, v)
    assert_near(weights, [0.8808, 0.1192])
    assert_near(out, [11.192])
    gat = mode(lambda *x: graph.gat(*x))
    assert_near(gat(one_head([-2], device), one_head([1, 3], device), v), [17.685])
    assert_near(gat(one_head([0], device), one_head([200, 199], device), v), [12.689])


@pytest.mark.parametrize("slope", [None, 0.2, 0.0, -0.5])
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_mask_gives_no_nan(slope, create_graph, device):
    graph = full(2, 2, device)
    q, k, v = (one_head(x, device).requires_grad_() for x in ([[0]] * 2, [[1]] * 2, [[10], [20]]))
    bias = one_head([-math.inf] * 3 + [0], device)
    if slope is None:
        out = graph.attention(q, k, v, bias=bias)
    else:
        out = graph.gat(q[..., 0], k[..., 0], v, bias=bias, negative_slope=slope)
    assert_near(out, [0, 20])
    gradients = torch.autograd.grad(out.sum(), (q, k, v), create_graph=create_graph)
    assert_near(torch.cat(gradients), [0, 0, 0, 0, 0, 1])


def test_a_mask_and_the_gradient_of_a_bias(mode, device):
    q, k, v = (one_head(x, device).requires_grad_() for x in ([[0]] * 2, [[1]] * 2, [[10], [20]]))
    bias = one_head([-math.inf, -math.inf, 0, math.log(3)], device).requires_grad_()
    graph = full(2, 2, device)
    out = mode(lambda *x: graph.attention(*x[:3], bias=x[3]))(q, k, v, bias)
    assert_near(out, [0, 17.5])
    gradients = torch.autograd.grad(out.sum(), (q, v, bias))
    assert_near(
        torch.cat([x.flatten() for x in gradients]), [0, 0, 0.25, 0.75, 0, 0, -1.875, 1.875]
    )


def test_the_second_derivative_by_a_bias(mode, device):
    q, k, v = (one_head(x, device) for x in ([[0]], [[1]] * 2, [[10], [20]]))
    graph = full(1, 2, device)
    first = torch.func.grad(lambda bias: graph.attention(q, k, v, bias=bias).sum())
    second = mode(torch.func.grad(lambda bias: first(bias)[0, 0]))
    assert_near(second(one_head([0, math.log(3)], device)), [-0.9375, 0.9375])


class Problem:
    """A method on a graph whose entries are listed in no order, beside its meaning in float64."""

    def __init__(self, method, cells, shape, head, device, dtype=torch.float64, **options):
        self.method, self.graph = method, CSR.from_coo(*(x.to(device) for x in cells), shape)
        like = reference.operands(METHODS[method], (*shape, len(cells[0])), head, **options)
        self.floats = [
            None if x is None else torch.randn(x.shape).to(device, dtype).requires_grad_()
            for x in like
        ]
        self.leaves = [x for x in self.floats if x is not None]

    def __call__(self, **options):
        named = zip(["bias", "edge"], self.floats[3:], strict=True)
        options |= {name: x for name, x in named if x is not None}
        return getattr(self.graph, self.method)(*self.floats[:3], **options)

    def expected(self, kept=1):
        pattern = self.graph.to("cpu")._pattern[:3]
        floats = [None if x is None else x.cpu() for x in self.floats]
        options = METHODS[self.method], None, None, 0
        entries = reference.Entries(*pattern, None, None, None, *floats, *options)
        weights = entries.softmax() * (kept[entries.ids] if torch.is_tensor(kept) else kept)
        return entries.attended(weights), entries.by_id(weights)

    def with_gradients(self, *results):
        generator = torch.Generator().manual_seed(0)
        grads = [(torch.randn(x.shape, generator=generator) * 4).round().to(x) for x in results]
        return [
            x.cpu().double() for x in (*results, *torch.autograd.grad(results, self.leaves, grads))
        ]

    def check(self, tolerance, with_weights=False):
        results = self(return_weights=True) if with_weights else [self()]
        expected = self.with_gradients(*self.expected()[: len(results)])
        for actual, wanted in zip(self.with_gradients(*results), expected, strict=True):
            assert actual.shape == wanted.shape
            assert (actual - wanted).norm() <= tolerance * (wanted.norm() + 1)


def uneven_cells():
    """Empty, short and long rows and columns, in 60 by 45."""
    row, col = ((torch.rand(3000) ** 4 * size).long() for size in (50, 40))
    return row + 5, 42 - col


def problem(method, device, head=(2, 8), **options):
    return Problem(method, uneven_cells(), (60, 45), head, device, **options)


@every_method
@pytest.mark.parametrize(
    "head", [(1, 1), (5, 1), (3, 7), (8, 8), (3, 24), (4, 32), (9, 32), (1, 256), (2, 300)], ids=str
)
@pytest.mark.parametrize("extras", [False, True])
def test_any_heads_and_width(method, head, extras, device):
    problem(method, device, head, extras=extras).check(1e-12, with_weights=extras)
    problem(method, device, head, dtype=torch.float32, extras=extras).check(1e-4)


@every_method
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
@pytest.mark.parametrize("head", [(3, 7), (4, 32), (1, 300)], ids=str)
@pytest.mark.parametrize("extras", [False, True])
def test_half_precision_rounds_only_the_results(method, dtype, head, extras, device):
    half = problem(method, device, head, dtype=dtype, extras=extras)
    assert [x.dtype for x in half(return_weights=True)] == [dtype, dtype]
    half.check(torch.finfo(dtype).eps)


@pytest.mark.parametrize(("of_values", "of_keys"), [(1, 40), (40, 1), (5, 8), (0, 3)])
def test_values_of_another_width(of_values, of_keys, device):
    problem("attention", device, (2, of_values), other_width=of_keys).check(1e-12, True)


@every_method
@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0), (0, 0)], ids=str)
def test_no_entries(method, shape, mode, device):
    empty = Problem(method, [torch.zeros(0, dtype=torch.long)] * 2, shape, (2, 3), device)
    out, weights = mode(lambda: empty(return_weights=True))()
    assert (out.shape, weights.shape) == ((shape[0], 2, 3), (0, 2))
    assert not any(x.any() for x in empty.with_gradients(out, weights))


@pytest.mark.parametrize(
    ("method", "by_column"), [("attention", False), ("gat", False), ("gatv2", False), ("gat", True)]
)
def test_a_row_of_a_million_entries(method, by_column, device):
    cells = [torch.randint(2, (2_000_000,)) * 2, torch.randint(1000, (2_000_000,))]
    cells, shape = (cells[::-1], (1000, 3)) if by_column else (cells, (3, 1000))
    Problem(method, cells, shape, (1, 4), device, torch.float32, extras=False).check(2e-4)


@every_method
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("sign", [1, -1])
def test_scores_of_ten_thousand(method, dtype, sign, device):
    large = Problem(
        method,
        (torch.zeros(4).long(), torch.arange(4)),
        (1, 4),
        (1, 1),
        device,
        dtype,
        extras=False,
    )
    by_row, by_col, third = (x.data.flatten() for x in large.floats[:3])
    by_col.copy_(torch.tensor([10_000, -10_000, 10_000, 9_984]) * (sign if method == "gat" else 1))
    by_row.fill_(sign if method == "attention" else 0)
    if method == "gatv2":
        third.fill_(sign)
    out = large()
    actual, expected = large.with_gradients(out), large.with_gradients(large.expected()[0])
    # The gradient of the values, or for GATv2 of x_row, is not a difference of huge numbers.
    for place in [0, 3] if method != "gatv2" else [0]:
        torch.testing.assert_close(actual[place].to(dtype), expected[place].to(dtype))
    assert all(x.isfinite().all() for x in actual[:3])


@pytest.mark.parametrize("width", [32, 256, 300, 700])
def test_every_part_of_a_wide_head_has_the_same_huge_score(width, device):
    cells = torch.arange(50)
    alone = Problem(
        "attention", (cells, cells), (50, 50), (1, width), device, torch.float32, extras=False
    )
    alone.floats[0].data *= 1e6
    out = alone()
    assert_same(out, alone.floats[2])
    assert_same(torch.autograd.grad(out.sum(), alone.floats[2])[0], torch.ones_like(out))


@every_method
def test_a_nan_spoils_only_its_row(method, device):
    spoilt = Problem(method, (torch.arange(6) // 2, torch.arange(6)), (3, 6), (1, 4), device)
    spoilt.floats[0].data[1] = math.nan
    assert spoilt().isnan().flatten(1).any(1).tolist() == [False, True, False]
    assert spoilt.with_gradients(spoilt())[2].isnan().flatten(1).any(1).tolist() == [
        0,
        0,
        1,
        1,
        0,
        0,
    ]


@every_method
@pytest.mark.parametrize("with_weights", [False, True])
def test_dropout_and_its_gradients(method, with_weights, device):
    dropping = problem(method, device)
    torch.manual_seed(1)
    kept = dropping(dropout=0.25, return_weights=True)[1].cpu() != 0
    assert kept.double().mean() == pytest.approx(0.75, abs=0.02)
    assert (kept[:, 0] & kept[:, 1]).double().mean() == pytest.approx(0.75**2, abs=0.03)
    torch.manual_seed(1)
    results = dropping(dropout=0.25, return_weights=with_weights)
    results = results if with_weights else [results]
    torch.testing.assert_close(
        dropping.with_gradients(*results),
        dropping.with_gradients(*dropping.expected(kept.double() / 0.75)[: len(results)]),
    )


@every_method
def test_dropout_follows_its_generator(method, device):
    dropping, generator = problem(method, device), torch.Generator(device)
    state = torch.get_rng_state() if device == "cpu" else torch.cuda.get_rng_state()
    first, second = (dropping(dropout=0.5, generator=generator.manual_seed(3)) for _ in range(2))
    assert_same(first, second)
    assert not dropping(dropout=0.5, generator=generator).equal(first)
    dropping(dropout=0.0)
    assert_same(state, torch.get_rng_state() if device == "cpu" else torch.cuda.get_rng_state())
    assert not dropping(dropout=1).any()


@every_method
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_drops_the_same_weights_again(method, reentrant, device):
    dropping, gradients = problem(method, device), []
    for wrap in [lambda f, *x: f(*x), lambda *x: checkpoint(*x, use_reentrant=reentrant)]:
        torch.manual_seed(1)
        wrap(lambda *_: dropping(dropout=0.5), *dropping.leaves).square().sum().backward()
        gradients.append([x.grad.clone() for x in dropping.leaves])
        for x in dropping.leaves:
            x.grad = None
    assert_same(*gradients)


def test_compiled_dropout_drops_anew_and_differentiates_what_it_dropped(mode, device):
    graph, a = full(1, 64, device), torch.zeros(64, 1, device=device)
    v = torch.eye(64, device=device)[:, None].requires_grad_()
    attend = mode(lambda v: graph.gat(a[:1], a, v, dropout=0.5))
    first, second = attend(v), attend(v)
    assert not first.equal(second)
    assert_same(torch.autograd.grad(first.sum(), v)[0][:, 0, 0], first.flatten())


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_dropout_under_vmap(randomness, device):
    graph, a = full(1, 64, device), torch.zeros(64, 1, device=device)
    v = torch.eye(64, device=device)[:, None].expand(2, -1, -1, -1)
    out = torch.vmap(lambda v: graph.gat(a[:1], a, v, dropout=0.5), randomness=randomness)(v)
    assert out[0].equal(out[1]) == (randomness == "same")


@pytest.mark.gpu
def test_each_replay_drops_anew():
    graph, a = full(1, 64, "cuda"), torch.zeros(64, 1, device="cuda")
    v = torch.eye(64, device="cuda")[:, None].requires_grad_()
    assert graph.T.nnz == 64
    captured, seen = torch.cuda.CUDAGraph(), set()
    with torch.cuda.graph(captured):
        out = graph.gat(a[:1], a, v, dropout=0.5)
        (gradient,) = torch.autograd.grad(out.sum(), v)
    for _ in range(3):
        captured.replay()
        assert_same(gradient[:, 0, 0], out.flatten())
        seen.add(tuple(out.flatten().tolist()))
    assert len(seen) == 3


@every_method
def test_the_same_bits_on_every_run(method, device):
    cells = [(torch.rand(200_000) ** 4 * 5000).long() for _ in range(2)]
    large = Problem(method, cells, (5000, 5000), (2, 8), device, torch.float32)
    assert_same(large.with_gradients(large()), large.with_gradients(large()))


@every_method
@pytest.mark.parametrize("options", [{}, {"dropout": 0.5, "return_weights": True}], ids=str)
def test_no_tensor_for_the_entries_is_wider_than_the_heads(method, options, device):
    cells = random_coo(200_000, (50, 50))
    dense = Problem(method, cells, (50, 50), (2, 64), device, torch.float32, extras=False)

    def step():
        results = dense(**options)
        dense.with_gradients(*(results if options else [results]))

    assert largest_allocation(step) < 200_000 * 2 * 64 * 4 / 4


@every_method
def test_the_result_may_be_changed_in_place(method, device):
    one = problem(method, device)
    assert_same(one.with_gradients(one().relu_()), one.with_gradients(one().relu()))


@every_method
def test_a_backward_pass_is_one_fused_op(method, mode, device):
    one = problem(method, device)
    out = mode(lambda: one())()
    assert set(ops_called(lambda: out.sum().backward())) == {"_attention_backward"}


@every_method
def test_autocast_mixes_precisions(method, device):
    mixed = problem(method, device, dtype=torch.float32)
    mixed.floats[1] = mixed.floats[1].detach().bfloat16().requires_grad_()
    mixed.leaves[1] = mixed.floats[1]
    with torch.autocast(device, torch.bfloat16):
        assert [x.dtype for x in mixed(return_weights=True)] == [torch.float32] * 2
        mixed.check(0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda g, x: g.attention(x, x, x),
            r"CSR.attention: k must have a row for each of the 3 c",
        ),
        (lambda g, x: g.gatv2(x[:1], x[:3], x[0]), r"CSR.gatv2: x_row must have shape \[2, 2, 5\]"),
        (lambda g, x: g.gat(x[:2], x[:3], x[:3]), r"CSR.gat: a_row must have shape \[2, 2\], got"),
        (lambda g, x: g.attention(x[:2].double(), x[:3], x[:3]), "q must have the dtype of v"),
        (lambda g, x: g.attention(x[:2], x[:3], x[:3], dropout=-0.1), "dropout must be from 0 to"),
        (lambda g, x: g.attention(x[:2], x[:3], x[:3, :, :4], edge=x[..., :4]), "have one width"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(full(2, 3, "cpu"), torch.zeros(6, 2, 5))


def test_a_scale_that_would_not_be_learnt_is_refused():
    x = torch.zeros(2, 1, 4)
    with pytest.raises(TypeError, match="multiply q by it"):
        full(2, 2, "cpu").attention(x, x, x, scale=torch.tensor(0.5, requires_grad=True))
