"""A CSR among PyTorch's other objects: compiled, exported, copied, saved and sent to workers."""

import copy
import io
import multiprocessing
import pickle
import threading

import pytest
import torch
from inputs import assert_same, ops_called, random_coo
from test_csr import COL, ROW, SHAPE, assert_is, example
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.data import DataLoader

from torch_ext import CSR
from torch_ext._graph.pattern import Pattern


def random_graph(n, device):
    shape = (n, n + 7)
    return CSR.from_coo(*random_coo(9 * n, shape, device), shape)


def use_everything(csr, values):
    row, col = csr.coo()
    stored, order = csr.sorted()
    negatives = csr.sample_negatives(csr.nnz, exclude_diagonal=True)
    return (
        csr.find(row, col),
        csr.T.lookup(values, col, row + 1, -1),
        stored.lookup(values[order], row, col),
        csr.contains(*negatives) | (negatives[0] == negatives[1]),
        csr.T.contains(col[:, None], csr.T.sample_negative_cols(col, 2)),
        values.new_zeros(csr.shape),
    )


class Holder(torch.nn.Module):
    def __init__(self, csr):
        super().__init__()
        self.csr = csr

    def forward(self, values):
        return use_everything(self.csr, values)


@pytest.fixture
def sorts(monkeypatch):
    """The shapes of the patterns that have been transposed."""
    shapes, transposed = [], Pattern.transposed
    monkeypatch.setattr(
        Pattern, "transposed", lambda own: shapes.append(own.shape) or transposed(own)
    )
    return shapes


@pytest.mark.slow
@pytest.mark.parametrize("as_attribute", [False, True])
@pytest.mark.parametrize(("dynamic", "graphs"), [(None, 2), (True, 1)])
def test_new_graphs_do_not_recompile(as_attribute, dynamic, graphs, device, compile_afresh, sorts):
    counter = CompileCounterWithBackend("aot_eager")
    holder = Holder(None)
    compiled = compile_afresh(
        holder if as_attribute else use_everything, backend=counter, dynamic=dynamic
    )
    for n in [20, 31, 45, 100, 64]:
        csr = holder.csr = random_graph(n, device)
        values = torch.randn(csr.nnz, device=device)
        for _ in range(2):
            result = compiled(values) if as_attribute else compiled(csr, values)
            assert_same(result, use_everything(csr, values))
    assert (counter.frame_count, len(sorts)) == (graphs, 5)
    called = ops_called(lambda: compiled(values) if as_attribute else compiled(csr, values))
    assert ("csr_find" in called, "_csr_transpose" in called) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize("compile_mode", ["default", "reduce-overhead"])
def test_compile_modes(compile_mode, device, compile_afresh):
    compiled = compile_afresh(use_everything, mode=compile_mode)
    for csr in [random_graph(20, device).with_hash_index() for _ in range(2)] * 3:
        values = torch.randn(csr.nnz, device=device)
        assert_same(compiled(csr, values), use_everything(csr, values))


@pytest.mark.slow
def test_built_inside_a_graph(device, compile_afresh):
    def build(row, col, values):
        csr = CSR.from_coo(row, col, (20, 27)).with_hash_index()
        return csr, use_everything(csr, values)

    arguments = (*random_coo(99, (20, 27), device), torch.randn(99, device=device))
    csr, result = compile_afresh(build, backend="aot_eager")(*arguments)
    assert_same(result, build(*arguments)[1])
    assert_is(csr, *arguments[:2], (20, 27))
    assert csr.T is csr.T


@pytest.mark.slow
@pytest.mark.parametrize("as_attribute", [False, True])
def test_export(as_attribute, device):
    class Module(torch.nn.Module):
        def forward(self, csr, values):
            return use_everything(csr, values)

    csr, values = random_graph(20, device), torch.randn(180, device=device)
    module, arguments = (Holder(csr), (values,)) if as_attribute else (Module(), (csr, values))
    stored = io.BytesIO()
    torch.export.save(torch.export.export(module, arguments), stored)
    stored.seek(0)
    assert_same(torch.export.load(stored).module()(*arguments), use_everything(csr, values))


@pytest.mark.slow
def test_a_program_exported_for_sorted_entries_refuses_others():
    class Module(torch.nn.Module):
        def forward(self, csr):
            return csr.find(*csr.coo())

    program = torch.export.export(Module(), (example().sorted()[0],)).module()
    with pytest.raises(ValueError, match="tree spec"):
        program(example())


def test_a_first_use_inside_torch_func_keeps_plain_tensors():
    csr, cell = example(), torch.tensor(1)
    assert torch.func.grad(lambda x: x * csr.T.contains(cell, cell))(torch.tensor(5.0)) == 1
    assert_is(copy.deepcopy(csr.T), COL, ROW, SHAPE[::-1])


def saved_and_loaded(csr, **options):
    stored = io.BytesIO()
    torch.save({"graph": csr}, stored)
    stored.seek(0)
    return torch.load(stored, **options)["graph"]


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda csr: pickle.loads(pickle.dumps(csr)), saved_and_loaded],
    ids=["copy", "deepcopy", "pickle", "torch.save"],
)
def test_copies(duplicate, device):
    csr = example(device)
    empty = CSR.from_coo(*random_coo(0, (1, 1), device), (0, 3))
    for original in [csr, csr.T, csr.with_hash_index(), csr.sorted()[0], empty]:
        twin = duplicate(original)
        assert repr(twin) == repr(original)
        assert_is(twin, *original.coo(), original.shape)
        assert_is(twin.T, *original.T.coo(), original.T.shape)


def test_moving(device):
    csr = example().with_hash_index()
    assert csr.to("cpu") is csr
    moved = csr.to(device)
    assert moved.to(device) is moved
    assert moved.T.device.type == device
    assert_is(moved, ROW, COL, SHAPE)
    assert saved_and_loaded(moved, map_location="cpu").device.type == "cpu"
    assert copy.deepcopy(csr.to("meta")).T.shape == (5, 4)


def test_repr():
    assert repr(example().with_hash_index()) == (
        "CSR(shape=(4, 5), nnz=6, device='cpu', duplicates=2, sorted=False, hash_index=True)"
    )


VERSION_1 = {
    "version": 1,
    "shape": (4, 5),
    "indptr": torch.tensor([0, 2, 3, 6, 6], dtype=torch.int32),
    "indices": torch.tensor([3, 3, 1, 0, 1, 1], dtype=torch.int32),
    "order": torch.tensor([1, 3, 4, 2, 0, 5], dtype=torch.int32),
    "hashed": False,
}


class Saved:
    """Pickles as a CSR in a given state."""

    def __init__(self, state):
        self.state = state

    __class__ = CSR

    def __reduce_ex__(self, protocol):
        return *example().__reduce_ex__(protocol)[:2], self.state


def test_format_version_1_loads():
    assert_is(saved_and_loaded(Saved(VERSION_1)), ROW, COL, SHAPE)
    assert b"ctorch_ext\nCSR\n" in pickle.dumps(example(), protocol=2)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("version", 2, "has version 2. If that is later, upgrade"),
        ("shape", (4, 3), r"indices\[0\] is 3, out of range for 3 columns"),
        ("indptr", None, "no valid indptr"),
        ("indptr", [0, 2, 9, 6, 6], r"indptr\[2\] is 9"),
        ("indices", [3, 3, 1, 1, 0, 1], "indices must ascend within each row"),
        ("order", [1, 3, 4, 2, 0], "order must have the shape of indices"),
        ("order", [1, 3, 4, 2, 0, 6], r"order\[5\] is 6, out of range for 6 entries"),
        ("order", [1, 3, 4, 4, 0, 5], "order lacks entry 2"),
        ("order", [3, 1, 4, 2, 0, 5], r"ascend among duplicates, but order\[1\] is 1"),
    ],
)
def test_a_damaged_file_is_refused(name, value, message):
    state = {**VERSION_1, name: torch.tensor(value) if isinstance(value, list) else value}
    with pytest.raises((RuntimeError, IndexError), match=message):
        saved_and_loaded(Saved(state))


class Negatives(torch.utils.data.Dataset):
    def __init__(self, csr):
        self.csr = csr

    def __len__(self):
        return 2

    def __getitem__(self, _):
        return self.csr.T.sample_negatives(50)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_workers(start):
    csr = example().with_hash_index()
    loader = DataLoader(Negatives(csr), None, num_workers=2, multiprocessing_context=start)
    (col, row), (other_col, _) = loader
    assert not csr.contains(row, col).any()
    assert not col.equal(other_col)


def test_built_in_inference_mode_and_then_trained_on(device):
    with torch.inference_mode():
        transpose = copy.deepcopy(example(device)).to("cpu").to(device).T.with_hash_index()
    values = torch.zeros(6, device=device, requires_grad=True)
    for csr in [transpose, transpose.T]:
        csr.lookup(values, *csr.coo()).sum().backward()
    assert values.grad.sum() == 12


def test_sorted_forms_share_one_transpose(sorts):
    csr = example()
    transpose = csr.sorted()[0].T
    assert csr.with_hash_index().sorted()[0].T is transpose
    assert len(sorts) == 1


def test_the_sorted_form_of_a_hashed_pattern_is_built_once():
    csr = example().with_hash_index()
    assert csr.sorted()[0] is csr.sorted()[0]
    assert "sorted=True, hash_index=True" in repr(csr.sorted()[0])
    assert "hash_index" not in repr(example().sorted()[0])


@pytest.mark.slow
@pytest.mark.parametrize("trains_compiled", [False, True])
def test_built_by_compiled_code_in_inference_mode(trains_compiled, device, compile_afresh):
    def build(row, col):
        csr = CSR.from_coo(row, col, SHAPE)
        return csr.with_hash_index(), csr.T

    def loss(csr, transpose, values):
        found = csr.lookup(values, *csr.coo())
        return found.sum() + transpose.spmm(values.new_ones(4, 1), values).sum()

    with torch.inference_mode():
        graphs = compile_afresh(build)(*torch.tensor([ROW, COL], device=device))
    values = torch.zeros(6, device=device, requires_grad=True)
    (compile_afresh(loss, backend="aot_eager") if trains_compiled else loss)(
        *graphs, values
    ).backward()
    assert values.grad.tolist() == [3, 3, 2, 1, 2, 1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_while_another_thread_builds_the_transpose(monkeypatch):
    has_begun, may_end, transposed = threading.Event(), threading.Event(), Pattern.transposed

    def slowly(pattern):
        if not has_begun.is_set():
            has_begun.set()
            may_end.wait()
        return transposed(pattern)

    def in_child():
        torch.set_num_threads(1)
        assert_is(csr.T, COL, ROW, SHAPE[::-1])

    monkeypatch.setattr(Pattern, "transposed", slowly)
    csr = example()
    builder = threading.Thread(target=lambda: csr.T)
    builder.start()
    has_begun.wait()
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    may_end.set()
    child.join(30)
    exit_code = child.exitcode
    child.kill()
    builder.join()
    assert exit_code == 0


def test_threads_share_one_transpose(device, sorts):
    csr, found = random_graph(5000, device), []
    threads = [threading.Thread(target=lambda: found.append(csr.T)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (found, len(sorts)) == ([csr.T] * 4, 1)


@pytest.mark.gpu
def test_a_transpose_that_another_stream_is_still_building():
    csr = example("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        transpose = csr.T
    with torch.cuda.stream(torch.cuda.Stream()):
        assert csr.T is transpose
        assert_is(transpose, COL, ROW, SHAPE[::-1])


@pytest.mark.gpu
def test_a_first_use_neither_syncs_nor_keeps_what_a_capture_built(syncs_raise):
    captured, eager = example("cuda"), example("cuda")
    values = torch.randn(6, device="cuda")
    with syncs_raise():
        expected = eager.T.lookup(values, *eager.T.coo())
        eager.sample_negatives(3, replace=False, exclude_diagonal=True)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = captured.T.lookup(values, *captured.T.coo())
    assert_is(captured.T, COL, ROW, SHAPE[::-1])
    graph.replay()
    assert_same(result, expected)
