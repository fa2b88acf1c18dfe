"""The methods of CSR that compute with features over its entries."""

from typing import TYPE_CHECKING, Literal, cast

from torch import Tensor

from torch_ext._library import ops
from torch_ext._ops.segment import Reduce, segment_softmax

if TYPE_CHECKING:
    from torch_ext._graph.csr import CSR


class AggregationMethods:
    def spmm(
        self,
        x: Tensor,
        values: Tensor | None = None,
        reduce: Reduce = "sum",
        *,
        combine: Literal["mul", "add"] = "mul",
        activation: Literal["relu"] | None = None,
    ) -> Tensor:
        """`out[r] = reduce(values[e] * x[c])` over the entries e = (r, c).

        Args:
            x: `[cols, F]` or `[cols, H, F]` floats.
            values: `[nnz]`, `[nnz, H]`, or a whole row of features for each entry. Without them, a
                term is `x[c]`.
            reduce: "sum", "mean", "max" or "min". Of tied extremes, the entry listed first takes
                the gradient.
            combine: "add" adds `values[e]` in place of multiplying by it.
            activation: "relu" is applied to each entry's term.

        Returns:
            `[rows, F]` or `[rows, H, F]`. An empty row gives 0.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> x = torch.tensor([[1.0], [10], [100]])
            >>> graph.spmm(x, torch.tensor([2.0, 3, 4])).tolist()
            [[30.0], [204.0]]
        """
        csr = cast("CSR", self)
        csr._require_rows("spmm", "x", x, csr.shape[1], "columns")
        own, transpose = csr._pattern[:3], csr._transpose_for(x)
        is_plain = combine == "mul" and activation is None and (values is None or values.dim() == 1)
        out: Tensor = (
            ops.csr_spmm.default(*own, x, values, reduce, *transpose)
            if is_plain
            else ops._spmm.default(*own, *transpose, x, values, reduce, combine, activation)
        )
        return out

    def sddmm(self, a: Tensor, b: Tensor, op: Literal["dot", "add"] = "dot") -> Tensor:
        """For each entry (r, c), the dot product or the sum of `a[r]` and `b[c]`.

        Args:
            a: `[rows, ..., F]` floats.
            b: `[cols, ..., F]`, with the dtype and trailing shape of `a`.
            op: "dot", over the last dimension, or "add".

        Returns:
            `[nnz, ...]` for "dot", and `[nnz, ..., F]` for "add".

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.sddmm(torch.tensor([[2.0], [3]]), torch.tensor([[1.0], [10], [100]]))
            tensor([300.,  20.,   3.])
        """
        csr = cast("CSR", self)
        csr._require_rows("sddmm", "b", b, csr.shape[1], "columns")
        out: Tensor = ops.csr_sddmm.default(*csr._pattern[:3], a, b, op, *csr._transpose_for(b))
        return out

    def softmax(self, scores: Tensor) -> Tensor:
        """The softmax over each row's entries, for each trailing position.

        Args:
            scores: `[nnz, ...]` floats.

        Returns:
            Weights in the shape of `scores`. A row of only -inf gives 0.

        Examples:
            >>> graph = CSR.from_coo(torch.tensor([1, 0, 1]), torch.tensor([2, 1, 0]), (2, 3))
            >>> graph.softmax(torch.zeros(3))
            tensor([0.5000, 1.0000, 0.5000])
        """
        csr = cast("CSR", self)
        csr._require_rows("softmax", "scores", scores, csr.nnz, "entries")
        return segment_softmax(scores, csr._pattern.indptr, edge_ids=csr._pattern.order)
