"""One row for each registered op. The contract tests run over every row."""

import pytest

from op_table import lookup, patterns, search, streaming

OPS = [row for family in [streaming, search, lookup, patterns] for row in family.ROWS]

every_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
every_differentiable_op = pytest.mark.parametrize(
    "op", [op for op in OPS if op.differentiable is not None], ids=lambda op: op.name
)


def requiring_grad(op, call):
    if op.differentiable is not None:
        call.args[op.differentiable].requires_grad_()
    return call
