"""The attention methods of CSR. docs/attention.md is the reference."""

from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.seeds import draw_seed

if TYPE_CHECKING:
    from torch_ext._graph.csr import CSR

# The result, or with `return_weights` that and the weights.
Attended = Any


class AttentionMethods:
    def attention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        scale: float | None = None,
        bias: Tensor | None = None,
        edge: Tensor | None = None,
        dropout: float = 0.0,
        generator: torch.Generator | None = None,
        return_weights: bool = False,
    ) -> Attended:
        """Dot-product attention over each row's entries.

        Entry e = (r, c) has the score `scale * q[r] . (k[c] + edge[e]) + bias[e]`. `out[r]` sums
        `v[c] + edge[e]`, weighted by the softmax of the row's scores.

        Args:
            q: `[rows, H, D]`.
            k: `[cols, H, D]`.
            v: `[cols, H, Dv]`.
            scale: `D ** -0.5` unless given.
            bias: `[nnz, H]`. -inf masks an entry.
            edge: `[nnz, H, D]`, where `Dv` is `D`.
            dropout: the chance that a weight is dropped. Pass 0 when not training.
            generator: for dropout, on the device of the pattern. Not for compiled code, nor inside
                a checkpoint, which would not rewind it.
            return_weights: whether to return the `[nnz, H]` weights after dropout too.

        Returns:
            `[rows, H, Dv]`, or that and the weights.
        """
        call = "attention", "k", "dot", scale, dropout, generator, return_weights
        return _attend(self, (q, k, v, bias, edge), *call)

    def gat(
        self,
        a_row: Tensor,
        a_col: Tensor,
        v: Tensor,
        *,
        bias: Tensor | None = None,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        generator: torch.Generator | None = None,
        return_weights: bool = False,
    ) -> Attended:
        """Attention with the score `leaky_relu(a_row[r] + a_col[c] + bias[e])`.

        It weighs `v[c]`.

        Args:
            a_row: `[rows, H]`.
            a_col: `[cols, H]`.
            v: `[cols, H, D]`.
            bias: `[nnz, H]`. -inf masks an entry.
            negative_slope: of the leaky ReLU.
            dropout: as in `attention`, like `generator` and `return_weights`.

        Returns:
            `[rows, H, D]`, or that and the weights.
        """
        call = "gat", "a_col", "gat", negative_slope, dropout, generator, return_weights
        return _attend(self, (a_row, a_col, v, bias, None), *call)

    def gatv2(
        self,
        x_row: Tensor,
        x_col: Tensor,
        att: Tensor,
        *,
        edge: Tensor | None = None,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        generator: torch.Generator | None = None,
        return_weights: bool = False,
    ) -> Attended:
        """Attention with the score `att . leaky_relu(x_row[r] + x_col[c] + edge[e])`.

        It weighs `x_col[c]`.

        Args:
            x_row: `[rows, H, D]`.
            x_col: `[cols, H, D]`.
            att: `[H, D]`.
            edge: `[nnz, H, D]`.
            negative_slope: of the leaky ReLU.
            dropout: as in `attention`, like `generator` and `return_weights`.

        Returns:
            `[rows, H, D]`, or that and the weights.
        """
        call = "gatv2", "x_col", "gatv2", negative_slope, dropout, generator, return_weights
        return _attend(self, (x_row, x_col, att, None, edge), *call)


def _attend(
    methods: AttentionMethods,
    operands: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    method: str,
    name_of_second: str,
    score: str,
    factor: float | None,
    dropout: float,
    generator: torch.Generator | None,
    return_weights: bool,
) -> Attended:
    if isinstance(factor, Tensor) and factor.requires_grad:
        raise TypeError(
            f"torch_ext.CSR.{method}: a scale or slope is a number, and gets no gradient. To learn "
            "a scale, multiply q by it"
        )
    csr = cast("CSR", methods)
    csr._require_rows(method, name_of_second, operands[1], csr.shape[1], "columns")
    out, weights = ops._attend.default(
        *csr._pattern[:3],
        *csr._transpose_for(*operands),
        *operands,
        score,
        factor,
        draw_seed(1, csr.device, generator) if dropout else None,
        dropout,
        "after" if return_weights else None,
        False,
    )
    return (out, weights) if return_weights else out
