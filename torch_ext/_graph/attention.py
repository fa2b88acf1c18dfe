"""The attention methods of CSR. docs/attention.md is the reference."""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch
from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.seeds import draw_seed

if TYPE_CHECKING:
    from torch_ext._graph.csr import CSR

# The result, or with `return_weights` that and the weights.
Attended = Any


class Scoring(NamedTuple):
    """The options of the op `_attend`."""

    score: str
    factor: float | None
    dropout: float
    weights: str | None
    through_weights: bool = False

    def check(self, caller: str) -> None:
        if isinstance(self.factor, Tensor) and self.factor.requires_grad:
            raise TypeError(
                f"torch_ext.{caller}: a scale or slope is a number, and gets no gradient. To learn "
                "a scale, multiply q by it"
            )

    def on(
        self, csr: "CSR", operands: tuple[Any, ...], seed: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        options = self.score, self.factor, seed, self.dropout, self.weights, self.through_weights
        results: tuple[Tensor, Tensor] = ops._attend.default(
            *csr._pattern[:3], *csr._transpose_for(*operands), *operands, *options
        )
        return results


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
            q: `[rows, H, D]` floats, whose dtype `k`, `v` and `edge` share.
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
            `[rows, H, Dv]`, or that and the weights. An empty or wholly masked row gives 0.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> v = torch.tensor([2.0, 4, 8]).view(3, 1, 1)
            >>> graph.attention(torch.ones(2, 1, 4), torch.ones(3, 1, 4), v).flatten()
            tensor([4., 5.])
        """
        scoring = Scoring("dot", scale, dropout, "after" if return_weights else None)
        operands = {"q": q, "k": k, "v": v, "bias": bias, "edge": edge}
        return self._attend("attention", scoring, operands, generator)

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
            a_row: `[rows, H]` floats.
            a_col: `[cols, H]` floats.
            v: `[cols, H, D]` floats.
            bias: `[nnz, H]`. -inf masks an entry.
            negative_slope: of the leaky ReLU.
            dropout: the chance that a weight is dropped. Pass 0 when not training.
            generator: for dropout, as in `attention`.
            return_weights: whether to return the `[nnz, H]` weights after dropout too.

        Returns:
            `[rows, H, D]`, or that and the weights.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> v = torch.tensor([2.0, 4, 8]).view(3, 1, 1)
            >>> out, weights = graph.gat(torch.ones(2, 1), torch.ones(3, 1), v, return_weights=True)
            >>> out.flatten(), weights.flatten()
            (tensor([4., 5.]), tensor([0.5000, 1.0000, 0.5000]))
        """
        scoring = Scoring("gat", negative_slope, dropout, "after" if return_weights else None)
        operands = {"a_row": a_row, "a_col": a_col, "v": v, "bias": bias, "edge": None}
        return self._attend("gat", scoring, operands, generator)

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
            x_row: `[rows, H, D]` floats, whose dtype `x_col` and `edge` share.
            x_col: `[cols, H, D]`.
            att: `[H, D]` floats.
            edge: `[nnz, H, D]`.
            negative_slope: of the leaky ReLU.
            dropout: the chance that a weight is dropped. Pass 0 when not training.
            generator: for dropout, as in `attention`.
            return_weights: whether to return the `[nnz, H]` weights after dropout too.

        Returns:
            `[rows, H, D]`, or that and the weights.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> x_col = torch.tensor([2.0, 4, 8]).view(3, 1, 1)
            >>> graph.gatv2(torch.zeros(2, 1, 1), x_col, torch.ones(1, 1)).flatten()
            tensor([4.0000, 7.9852])
        """
        scoring = Scoring("gatv2", negative_slope, dropout, "after" if return_weights else None)
        operands = {"x_row": x_row, "x_col": x_col, "att": att, "bias": None, "edge": edge}
        return self._attend("gatv2", scoring, operands, generator)

    def _attend(
        self, method: str, scoring: Scoring, operands: dict[str, Any], generator: Any
    ) -> Attended:
        scoring.check(f"CSR.{method}")
        csr, second = cast("CSR", self), list(operands)[1]
        csr._require_rows(method, second, operands[second], csr.shape[1], "columns")
        seed = draw_seed(1, csr.device, generator) if scoring.dropout else None
        out, weights = scoring.on(csr, tuple(operands.values()), seed)
        return out if scoring.weights is None else (out, weights)
