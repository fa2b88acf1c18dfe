"""Every op under torch.compile and torch.export."""

import io

import pytest
import torch
from inputs import Call, assert_close
from op_table import every_differentiable_op, every_schema, requiring_grad
from torch._dynamo.testing import CompileCounterWithBackend

import torch_ext

pytestmark = pytest.mark.slow


def caller(op):
    """A plain function, as in a user's code."""
    function = op.function
    return lambda *args, **kwargs: function(*args, **kwargs)


def graphs_for(call):
    """The compiler first tries to treat a float as a tensor, and then starts again."""
    return 1 + any(type(argument) is float for argument in call.args)


@every_schema
def test_one_graph_serves_many_sizes(op, device, compile_afresh):
    counter = CompileCounterWithBackend("inductor")
    compiled = compile_afresh(caller(op), backend=counter, dynamic=True)
    for n in [11, 23, 150, 300]:
        call = op.sized(n)
        op.assert_equal(call.to(device)(compiled), call(op.reference))
    assert counter.frame_count <= graphs_for(call)


@every_differentiable_op
def test_gradients_of_one_graph_for_many_sizes(op, device, compile_afresh):
    counter = CompileCounterWithBackend("inductor")
    compiled = compile_afresh(caller(op), backend=counter, dynamic=True)
    for n in [11, 23, 40]:
        call = requiring_grad(op, op.sized(n).to(device))
        floats = op.floats(call)
        actual, expected = (
            torch.autograd.grad(call(function).square().sum(), floats)
            for function in [compiled, op.function]
        )
        op.assert_equal(actual, expected)
    assert counter.frame_count <= graphs_for(call)


@every_differentiable_op
def test_compiled_autograd(op, device):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    for n in [11, 23, 23]:
        call = requiring_grad(op, op.sized(n).to(device))
        expected = torch.autograd.grad(call(op.function).square().sum(), op.floats(call))
        loss = call(op.function).square().sum()
        with torch._dynamo.compiled_autograd._enable(
            torch.compile(backend=counter, fullgraph=True)
        ):
            loss.backward()
        op.assert_equal(tuple(x.grad for x in op.floats(call)), expected)
    assert 1 <= counter.frame_count <= 2


@every_differentiable_op
def test_transforms_inside_a_compiled_function(op, device, compile_afresh):
    function, floats = op.of_floats(op.sized(5).to(device), caller(op))

    def per_sample(batch):
        return torch.vmap(torch.func.grad(lambda x: function(x, *floats[1:]).sin().sum()))(batch)

    batch = torch.randn(3, *floats[0].shape, device=device)
    assert_close(compile_afresh(per_sample, backend="aot_eager")(batch), per_sample(batch))


@every_differentiable_op
def test_a_compiled_forward_mode_jacobian_for_many_sizes(op, device, compile_afresh):
    function, floats = op.of_floats(op.sized(5).to(device), caller(op))
    jacobian = torch.func.jacfwd(function)
    compiled = compile_afresh(jacobian, backend="aot_eager", dynamic=True)
    assert_close(compiled(*floats), jacobian(*floats))


@every_schema
@pytest.mark.parametrize("compile_mode", ["reduce-overhead", "max-autotune"])
def test_compile_modes(op, compile_mode, device, compile_afresh):
    compiled = compile_afresh(caller(op), mode=compile_mode)
    # The third call replays a CUDA graph.
    for _ in range(4):
        call = op.sized(12)
        op.assert_equal(call.to(device)(compiled), call(op.reference))


@every_schema
def test_export_save_and_load(op, device):
    example, call = op.sized(11).to(device), op.sized(30)
    sizes = [i for i, arg in enumerate(example.args) if type(arg) is int and arg != call.args[i]]

    def as_tensors(call):
        """An integer that varies goes in as the length of a tensor."""
        return call.tensors() + [torch.empty(call.args[i]) for i in sizes]

    class Module(torch.nn.Module):
        def forward(self, tensors):
            remaining = iter(tensors)
            traced = example.map(lambda _: next(remaining))
            args = [
                next(remaining).shape[0] if i in sizes else a for i, a in enumerate(traced.args)
            ]
            return op.function(*args, **traced.kwargs)

    dynamic = [[torch.export.Dim.AUTO] * tensor.dim() for tensor in as_tensors(example)]
    stored = io.BytesIO()
    program = torch.export.export(Module(), (as_tensors(example),), dynamic_shapes=(dynamic,))
    torch.export.save(program, stored)
    stored.seek(0)
    loaded = torch.export.load(stored)

    # A bound would refuse a plain torch.export.Dim, which has none.
    assert all(size.upper > 2**62 for size in program.range_constraints.values())
    assert op.overload in [node.target for node in loaded.graph.nodes]
    op.assert_equal(loaded.module()(as_tensors(call.to(device))), call(op.reference))


def test_int32_results_put_no_bound_on_an_exported_size():
    class Module(torch.nn.Module):
        def forward(self, keys):
            return torch_ext.lower_bound(keys, keys, out_int32=True)

    any_size = ({0: torch.export.Dim("keys")},)
    program = torch.export.export(Module(), (torch.arange(5),), dynamic_shapes=any_size)
    assert program.module()(torch.arange(3)).tolist() == [0, 1, 2]


def test_sizes_that_depend_on_data(device, compile_afresh):
    def find_masked(indptr, indices, rows, cols):
        keep = cols > 0
        found = torch_ext.csr_find(indptr, indices, rows[keep], cols[keep])
        return torch_ext.lower_bound(indices[indices > 1], found, out_int32=True)

    call = Call(*map(torch.tensor, [[0, 2, 4], [1, 2, 2, 3], [0, 1, 1], [0, 3, 2]])).to(device)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert call(compile_afresh(find_masked)).tolist() == [2, 0]


@pytest.mark.parametrize("values", [[2, 3, 4], [0.5, float("inf"), -1.5]])
def test_a_changing_scalar(values, device, compile_afresh):
    def fill_column(matrix, value):
        torch_ext.fill_(matrix[:, 1], value)
        return torch_ext.searchsorted(torch.arange(4.0, device=device), value)

    compiled = compile_afresh(fill_column)
    for value in values:
        matrix = torch.zeros(2, 2, device=device)
        assert compiled(matrix, value) == sum(key < value for key in range(4))
        assert matrix.tolist() == [[0, value], [0, value]]
