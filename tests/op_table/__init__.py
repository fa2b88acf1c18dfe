"""One row for each registered op. The contract tests run over every row."""

import pytest

from op_table import (
    attention,
    graph,
    layers,
    lookup,
    patterns,
    sampling,
    scatter,
    search,
    spatial,
    streaming,
)

FAMILIES = [streaming, search, lookup, patterns, graph, scatter, layers, attention, sampling]
FAMILIES += [spatial]
OPS = [row for family in FAMILIES for row in family.ROWS]


def each_of(ops):
    return pytest.mark.parametrize("op", list(ops), ids=str)


every_op = each_of(OPS)
every_differentiable_op = each_of(op for op in OPS if op.differentiable)
# For slow tests of what an op's variants have in common.
every_schema = each_of({op.name: op for op in OPS}.values())


def requiring_grad(op, call):
    for tensor in op.floats(call):
        tensor.requires_grad_()
    return call
