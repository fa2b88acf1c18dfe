"""Seeded random changes to every op's samples. tools/sanitize.sh runs these too."""

import os
import random

import pytest
import torch
from inputs import AWKWARD_FORMS, FLOATS, INTEGERS, Call, assert_same, outputs, poisoned_memory
from op_table import OPS, each_of, every_op

ROUNDS = 40


def random_calls(op):
    chooser = random.Random(str(op))
    samples = [call for call in op.samples() if sum(x.numel() for x in call.tensors()) < 20_000]
    for _ in range(ROUNDS):
        sized = op.sized(chooser.choice([5, 6, 33, 257, 700]))
        yield chooser, chooser.choice([sized, chooser.choice(samples)])


def changing_one(call, target, change):
    return call.map(lambda tensor: change(tensor) if tensor is target else tensor)


def result_or_refusal(op, call):
    """None if the op refused the call in its own words."""
    try:
        result = outputs(call(op.function))
    except (RuntimeError, IndexError, ValueError) as error:
        message = str(error)
    else:
        return result
    assert message.startswith("torch_ext"), message
    return None


def description(result):
    return [(output.shape, output.dtype) for output in result]


@every_op
def test_any_mix_of_layouts(op, device):
    for chooser, call in random_calls(op):
        forms = [torch.clone, *AWKWARD_FORMS]
        mixed = call.to(device).map(
            lambda tensor, pick=chooser.choice, forms=forms: pick(forms)(tensor)
        )
        op.assert_equal(mixed(op.function), call.to(device)(op.function))


def misshapen(chooser, tensor):
    dtype = chooser.choice([*FLOATS, *INTEGERS[:5], torch.bool])
    changes = [
        lambda: tensor[None],
        lambda: tensor[..., None],
        tensor.flatten,
        lambda: tensor.to(dtype),
    ]
    if tensor.numel() and tensor.dim():
        changes += [
            lambda: tensor[1:],
            lambda: tensor[:0],
            lambda: tensor[..., :-1],
            lambda: tensor[0],
        ]
        changes += [lambda: torch.cat([tensor, tensor])]
    return chooser.choice(changes)()


def broken(chooser, tensor):
    limits, flat = torch.iinfo(tensor.dtype), tensor.flatten().clone()
    values = [-1, 0, 1, len(flat), int(flat.max()) + 1, 5000, 2**31 - 1, limits.min, limits.max]
    for _ in range(chooser.choice([1, 1, 3, len(flat)])):
        flat[chooser.choice([0, -1, chooser.randrange(len(flat))])] = chooser.choice(values)
    return chooser.choice([flat, flat, flat.flip(0)]).view(tensor.shape)


def index_tensors(call):
    return [x for x in call.tensors() if x.dtype in (torch.int32, torch.int64) and x.numel()]


def assert_survives(op, call, device):
    """Whatever it accepts, it answers in the shape that a trace would predict, and in full."""
    on_cpu = result_or_refusal(op, call.to("cpu"))
    if on_cpu is not None:
        assert description(on_cpu) == description(outputs(call.to("meta")(op.function)))
        with poisoned_memory():
            assert_same(outputs(call.to("cpu")(op.function)), on_cpu)
    if device == "cuda" and (on_cpu is not None or os.environ.get("TORCH_EXT_SURVIVES_FAILURES")):
        on_gpu = result_or_refusal(op, call.to("cuda"))
        torch.cuda.synchronize()
        assert on_cpu is None or description(on_gpu) == description(on_cpu)


@every_op
def test_any_shape_dtype_and_size(op, device):
    for chooser, call in random_calls(op):
        target = chooser.choice(call.tensors())
        assert_survives(
            op, changing_one(call, target, lambda x, c=chooser: misshapen(c, x)), device
        )
        sizes = [
            chooser.choice([-1, 0, 1, a - 1, a + 1]) if type(a) is int else a for a in call.args
        ]
        assert_survives(op, Call(*sizes, **call.kwargs), device)


@each_of(op for op in OPS if index_tensors(op.sized(5)))
def test_broken_offsets_and_indices(op, device):
    for chooser, call in random_calls(op):
        for target in index_tensors(call):
            assert_survives(
                op, changing_one(call, target, lambda x, c=chooser: broken(c, x)), device
            )


@pytest.mark.parametrize("rows", [1000, 100_000])
@each_of(op for op in OPS if op.name.endswith("index_to_ptr"))
def test_many_broken_ids(op, rows, device):
    ids = torch.randint(rows, (2**20 + 77,))
    for changed in [ids, ids.sort().values - 3, ids.sort().values + 3, (ids - 9) * 2**40]:
        assert_survives(op, Call(changed, rows), device)
