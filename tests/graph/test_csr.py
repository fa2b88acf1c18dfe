"""Building a CSR, the rule for order, and lookups."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from inputs import AWKWARD_FORMS, SUBCLASSES, assert_same, largest_allocation, random_coo
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

from torch_ext import CSR

ROW, COL, SHAPE = [2, 0, 2, 0, 1, 2], [1, 3, 0, 3, 1, 1], (4, 5)


def example(device="cpu"):
    return CSR.from_coo(torch.tensor(ROW, device=device), torch.tensor(COL, device=device), SHAPE)


def first_ids(row, col, shape):
    ids = torch.full(shape, -1)
    for i in reversed(range(len(row))):
        ids[row[i], col[i]] = i
    return ids


def assert_is(csr, row, col, shape):
    """Everything that a caller can ask, of every cell."""
    row, col = (torch.as_tensor(ids, dtype=torch.long).cpu() for ids in [row, col])
    assert (csr.shape, csr.nnz) == (shape, len(row))
    assert_same(csr.coo(), (row, col))
    rows, cols = (torch.arange(size, device=csr.device) for size in shape)
    ids = first_ids(row, col, shape)
    values = torch.arange(len(row), device=csr.device) * 10
    for form in [csr, csr.with_hash_index()]:
        assert_same(form.find(rows[:, None], cols.int()), ids)
        assert_same(form.contains(rows[:, None].int(), cols), ids >= 0)
        assert_same(form.lookup(values, rows[:, None], cols, -10), ids * 10)


@given(data=st.data(), rows=st.integers(0, 9), cols=st.integers(0, 9), is_sorted=st.booleans())
def test_any_list_of_cells(data, rows, cols, is_sorted, device):
    every = [(row, col) for row in range(rows) for col in range(cols)]
    cells = data.draw(st.lists(st.sampled_from(every), max_size=60)) if every else []
    row, col = torch.tensor(sorted(cells) if is_sorted else cells, dtype=torch.long).view(-1, 2).T
    csr = CSR.from_coo(row.to(device), col.to(device), (rows, cols))
    assert_is(csr, row, col, (rows, cols))
    assert_is(csr.T, col, row, (cols, rows))
    assert_is(csr.with_hash_index().T.T, row, col, (rows, cols))
    for form, (first, second) in [(csr, (row, col)), (csr.T.with_hash_index(), (col, row))]:
        stored, order = form.sorted()
        order = order.cpu()
        assert order.tolist() == np.lexsort((second, first)).tolist()
        assert_is(stored, first[order], second[order], form.shape)
        assert_is(stored.T, second[order], first[order], form.shape[::-1])


@pytest.mark.parametrize("form", AWKWARD_FORMS)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_layout_does_not_matter(form, dtype, device):
    def t(values):
        return form(torch.tensor(values, dtype=dtype, device=device))

    assert_is(CSR.from_coo(t(ROW), t(COL), np.array(SHAPE)), ROW, COL, SHAPE)
    for col in [COL, [1, 3, 0, 1, 1, 3]]:
        csr = CSR.from_csr(t([0, 2, 2, 6, 6]), t(col), torch.Size(SHAPE))
        assert_is(csr, [0, 0, 2, 2, 2, 2], col, SHAPE)


CONSTRUCTORS = {
    "from_coo": ([ROW, COL], ROW),
    "from_csr": ([[0, 2, 2, 6, 6], COL], [0, 0, 2, 2, 2, 2]),
}


@pytest.mark.parametrize("method", CONSTRUCTORS)
@pytest.mark.parametrize("subclass", SUBCLASSES.values(), ids=SUBCLASSES)
def test_tensor_subclasses(method, subclass, device):
    arrays, row = CONSTRUCTORS[method]
    arrays = [subclass(torch.tensor(array, device=device)) for array in arrays]
    csr = getattr(CSR, method)(*arrays, SHAPE)
    assert [ids.tolist() for ids in csr.T.coo()] == [COL, row]
    assert getattr(torch.ops.torch_ext, f"_csr_{method}")(*arrays, *SHAPE)[1].numel() == 6


@pytest.mark.parametrize("method", CONSTRUCTORS)
def test_built_where_values_are_out_of_reach(method, device):
    arrays, row = CONSTRUCTORS[method]
    arrays, build = [torch.tensor(array, device=device) for array in arrays], getattr(CSR, method)

    def transposed(first, second):
        return torch.stack(build(first, second, SHAPE).with_hash_index().T.coo())

    with FakeTensorMode() as fakes:
        assert transposed(*map(fakes.from_tensor, arrays)).shape == (2, 6)
    assert transposed(*(array.to("meta") for array in arrays)).shape == (2, 6)
    for tracing_mode in ["real", "fake", "symbolic"]:
        traced = make_fx(transposed, tracing_mode=tracing_mode)(arrays[0], arrays[1] * 0)
        assert traced(*arrays).tolist() == [COL, row]
    batch = torch.stack([arrays[1] * 0, arrays[1]])
    assert torch.vmap(transposed, (None, 0))(arrays[0], batch)[1].tolist() == [COL, row]


def test_a_traced_from_csr_still_refuses_entries_in_no_row():
    traced = make_fx(lambda indptr: CSR.from_csr(indptr, torch.arange(3), (1, 3)).coo())
    with pytest.raises(IndexError, match=r"entry 2 is \(-1, 2\), out of range"):
        traced(torch.tensor([0, 3]))(torch.tensor([0, 2]))
    with pytest.raises(IndexError, match=r"entry 0 is \(-1, 0\), out of range"):
        traced(torch.tensor([0, 3]))(torch.tensor([1, 3]))


@pytest.mark.parametrize("name", ["coo", "csr", "csc", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.coo_matrix])
def test_from_scipy(name, kind):
    matrix = kind((np.arange(6.0), (ROW, COL)), shape=SHAPE).asformat(name)
    listed = matrix.tocoo()
    assert_is(CSR.from_scipy(matrix), listed.row, listed.col, SHAPE)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_from_torch_keeps_the_order_of_the_values(device):
    raw = torch.sparse_coo_tensor([ROW, COL], torch.arange(1.0, 7), SHAPE, device=device)
    assert_is(CSR.from_torch(raw), ROW, COL, SHAPE)
    rows, cols = (torch.arange(size, device=device) for size in SHAPE)
    wide = torch.sparse_coo_tensor([ROW, COL], torch.randn(6, 3), (*SHAPE, 3), device=device)
    for matrix in [raw.coalesce(), raw.to_sparse_csr(), raw.to_sparse_csc(), wide.coalesce()]:
        found = CSR.from_torch(matrix).lookup(matrix.values(), rows[:, None], cols)
        assert_same(found, matrix.to_dense())


@pytest.mark.parametrize("hashed", [False, True])
def test_real_graphs_agree_with_scipy(real_graph, hashed, device):
    row, col, shape = real_graph["row"], real_graph["col"], tuple(real_graph["shape"].tolist())
    first = np.unique(row.astype(np.int64) * shape[1] + col, return_index=True)[1]
    ids = scipy.sparse.csr_array((first + 1, (row[first], col[first])), shape=shape)
    csr = CSR.from_scipy(scipy.sparse.coo_array((np.ones(len(row)), (row, col)), shape)).to(device)
    assert_same(csr.coo(), tuple(torch.from_numpy(x).long() for x in [row, col]))

    for form, matrix in [(csr, ids), (csr.T, ids.T)]:
        form = form.with_hash_index() if hashed else form
        rows, cols = form.coo()
        rows, cols = rows.repeat(2), torch.cat([cols, cols[torch.randperm(len(cols))]])
        expected = matrix[rows.cpu().numpy().copy(), cols.cpu().numpy().copy()] - 1
        assert_same(form.find(rows, cols), torch.from_numpy(expected).long())

    rows, cols = csr.sample_negatives(100_000)
    assert not ids[rows.cpu().numpy().copy(), cols.cpu().numpy().copy()].any()
    cols = csr.sample_negative_cols(rows)[:, 0]
    assert not ids[rows.cpu().numpy().copy(), cols.cpu().numpy().copy()].any()


@pytest.mark.parametrize("hashed", [False, True])
def test_columns_past_32_bits_and_out_of_range(hashed, device):
    col = torch.tensor([2**61 - 1, 7, 2**32 + 7, 0], device=device)
    csr = CSR.from_coo(torch.tensor([1, 0, 1, 1], device=device), col, (2, 2**61))
    csr = csr.with_hash_index() if hashed else csr
    cols = torch.cat([col, col.new_tensor([-1, 2**61, 2**61 + 7, 2**63 - 1, -(2**63)])])
    assert csr.find(col.new_tensor([[0], [1]]), cols).tolist() == [
        [-1, 1, -1, -1, -1, -1, -1, -1, -1],
        [0, -1, 2, 3, -1, -1, -1, -1, -1],
    ]


@pytest.mark.parametrize("hashed", [False, True])
def test_lookup_sends_the_gradient_to_the_first_duplicate(hashed, device):
    csr = example(device).with_hash_index() if hashed else example(device)
    values = torch.zeros(6, device=device, requires_grad=True)
    csr.lookup(values, *csr.coo()).sum().backward()
    assert values.grad.tolist() == [2, 2, 1, 0, 1, 0]
    with pytest.raises(RuntimeError, match=r"each of the 6 entries, got shape \[7\]"):
        csr.lookup(torch.zeros(7, device=device), *csr.coo())


def test_a_row_out_of_range_is_an_error_with_a_hash_index_too():
    with pytest.raises(IndexError, match="row 4 is out of range for 4 rows"):
        example().with_hash_index().find(torch.tensor(4), torch.tensor(0))


@pytest.mark.parametrize(
    ("method", "first", "second", "message"),
    [
        ("from_coo", [0, 3, 7], [0, 0, 0], r"row\[1\] is 3, out of range for 3 rows"),
        ("from_coo", [0, 1, -1], [0, -2, 0], r"col\[1\] is -2, out of range for 4 columns"),
        ("from_coo", [0], [2**32], r"col\[0\] is 4294967296"),
        ("from_coo", [0] * 99_999 + [5] * 99_999, [0] * 199_998, r"row\[99999\] is 5"),
        ("from_csr", [1, 1, 1, 1], [0], r"indptr\[0\] is 1, and must be 0"),
        ("from_csr", [0, 2, 1, 0], [0, 0], r"indptr\[2\] is 1, and must be from 2"),
        ("from_csr", [0, 9, 9, 2], [0, 0], r"indptr\[1\] is 9, .* number of indices, 2"),
        ("from_csr", [0, 1, 1, 1], [0, 0], r"indptr\[3\] is 1, and must be the number of indices"),
        ("from_csr", [0, 1, 1, 2], [0, 4], r"indices\[1\] is 4, out of range for 4 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_structure_is_named(method, first, second, message, device):
    arrays = (torch.tensor(values, device=device) for values in [first, second])
    with pytest.raises(IndexError, match=f"torch_ext.CSR.{method}: {message}"):
        getattr(CSR, method)(*arrays, (3, 4))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("layout", "shape", "things"), [("csr", (2, 3), "columns"), ("csc", (3, 2), "rows")]
)
def test_a_bad_matrix_is_described_in_its_own_terms(layout, shape, things, device):
    indptr, indices, values = [0, 1, 2], [0, 7], [1.0, 1.0]
    message = rf"indices\[1\] is 7, out of range for 3 {things}"
    in_torch = getattr(torch, f"sparse_{layout}_tensor")
    with pytest.raises(IndexError, match=f"torch_ext.CSR.from_torch: {message}"):
        CSR.from_torch(in_torch(indptr, indices, values, shape, device=device))
    in_scipy = getattr(scipy.sparse, f"{layout}_array")
    with pytest.raises(IndexError, match=f"torch_ext.CSR.from_scipy: {message}"):
        CSR.from_scipy(in_scipy((values, indices, indptr), shape))


IDS = torch.arange(3)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: CSR.from_coo(IDS, IDS[:2], (3, 3)), RuntimeError, "col must have the shape of"),
        (lambda: CSR.from_coo(IDS * 1.0, IDS, (3, 3)), RuntimeError, "dtype of row"),
        (lambda: CSR.from_coo(IDS, IDS, (3, -3)), RuntimeError, "must not be negative, got -3"),
        (lambda: CSR.from_coo(IDS, IDS, (2**40, 2**40)), RuntimeError, r"at most 2\*\*62 cells"),
        (lambda: CSR.from_coo(IDS, IDS, 3), TypeError, r"shape must be \(rows, cols\), got 3"),
        (lambda: CSR.from_csr(IDS, IDS[:2], (3, 3)), RuntimeError, "4 offsets for 3 rows, got 3"),
        (lambda: CSR.from_torch(torch.eye(2)), TypeError, "got torch.strided"),
        (lambda: CSR.from_torch(torch.ones(2, 2, 2).to_sparse()), RuntimeError, "2 sparse dim"),
        (lambda: CSR.from_scipy(np.eye(2)), TypeError, "got ndarray"),
        (lambda: CSR(IDS, IDS, (3, 3)), TypeError, "from_coo"),
    ],
)
def test_bad_arguments_are_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_it_shares_no_memory_with_the_caller(device):
    indptr, indices = (torch.tensor(x, dtype=torch.int32, device=device) for x in [[0, 2], [1, 2]])
    csr = CSR.from_csr(indptr, indices, (1, 3))
    for tensor in [indptr, indices, *csr.coo(), csr.T.sorted()[1]]:
        tensor.fill_(99)
    assert_is(csr, [0, 0], [1, 2], (1, 3))


def test_what_is_stored(device):
    def stored(csr):
        return {name: x.dtype for name, x in csr.__getstate__().items() if torch.is_tensor(x)}

    row, col = random_coo(1000, (50, 60), device)
    csr = CSR.from_coo(row, col, (50, 60))
    assert stored(csr) == dict.fromkeys(["indptr", "indices", "order"], torch.int32)
    assert csr.with_hash_index()._hash_index.nbytes <= 25 * csr.nnz
    in_order = csr.sorted()[0].coo()
    assert set(stored(CSR.from_coo(*in_order, (50, 60)))) == {"indptr", "indices"}


def test_sorted_cells_are_not_sorted_again(device):
    shuffled = random_coo(50_000, (50, 60), device)
    in_order = CSR.from_coo(*shuffled, (50, 60)).sorted()[0].coo()
    # Only a sort has a key of 8 bytes for each.
    assert largest_allocation(lambda: CSR.from_coo(*shuffled, (50, 60))) >= 8 * 50_000
    assert largest_allocation(lambda: CSR.from_coo(*in_order, (50, 60))) < 8 * 50_000


def test_the_transpose_is_built_once_and_makes_no_cycle(device):
    gc.disable()
    try:
        csr = example(device)
        transpose, indices = csr.T, csr._pattern.indices
        assert csr.T is transpose is csr.with_hash_index().T
        assert transpose.T is csr
        dropped = weakref.ref(csr)
        del csr
        assert dropped() is None
        assert transpose.T._pattern.indices is indices
        assert transpose.T.T is transpose
        indices = weakref.ref(indices)
        del transpose
        assert indices() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("add_diagonal", "indptr", "indices"),
    [(False, [0, 1, 3], [2, 0, 1]), (True, [0, 2, 4], [0, 2, 0, 1])],
)
def test_distinct_leaves_out_entries_in_no_row(add_diagonal, indptr, indices, device):
    given = [torch.tensor(x, device=device) for x in ([2, 4, 7], [-1, 2, 2, 2, 0, 1, 1, 1, 9])]
    for _ in range(2):  # The result's padding is such entries too.
        given = torch.ops.torch_ext.csr_distinct(*given, 3, add_diagonal)
        assert given[0].tolist() == indptr
        assert given[1].tolist() == indices + [0] * (len(given[1]) - len(indices))
