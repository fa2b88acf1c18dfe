from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

from torch_ext.pyg.fallback import FusedLayer, fused_reduction, own_methods
from torch_ext.pyg.graphs import for_pyg, is_sized_as_pyg_would, messages, shape_for, size_for_pyg

_METHODS = own_methods(nn.GATConv)


class GATConv(FusedLayer, nn.GATConv):  # type: ignore[misc]
    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        source, target = (x, x) if isinstance(x, Tensor) else x
        # PyG 2.6 returns the weights for False too.
        needs_edges = return_attention_weights is not None or (
            edge_attr is not None and self.edge_dim is not None
        )
        if (
            needs_edges
            or fused_reduction(self, _METHODS, edge_index, x) != "sum"
            or not is_sized_as_pyg_would(edge_index, target, size)
        ):
            # edge_updater_type: (alpha: OptPairTensor, edge_attr: OptTensor)
            # propagate_type: (x: OptPairTensor, alpha: Tensor)
            size = size_for_pyg(edge_index, size)
            return super().forward(
                x, for_pyg(edge_index), edge_attr, size, return_attention_weights
            )

        shape = shape_for(edge_index, source, target, size, self.add_self_loops)
        csr, _ = messages(self.flow, edge_index, shape, self.add_self_loops)
        values = (self.lin_src if self.lin is None else self.lin)(source)
        of_source = self._score(values, self.att_src)
        if target is None:
            of_target = of_source.new_zeros(csr.shape[0], self.heads)
        elif self.lin is None:
            of_target = self._score(self.lin_dst(target), self.att_dst)
        else:
            of_target = self._score(values if target is source else self.lin(target), self.att_dst)

        scores = functional.leaky_relu(csr.sddmm(of_target, of_source, "add"), self.negative_slope)
        attention = functional.dropout(csr.softmax(scores), self.dropout, self.training)
        out = csr.spmm(values.unflatten(1, (self.heads, self.out_channels)), attention)
        out = out.flatten(1) if self.concat else out.mean(1)
        if self.res is not None and target is not None:
            out = out + self.res(target)
        return out if self.bias is None else out + self.bias

    def _score(self, features: Tensor, attention: Tensor) -> Tensor:
        """Each head's dot product, as one thin matrix product that reads the features once."""
        heads = torch.eye(self.heads, dtype=attention.dtype, device=attention.device)
        return functional.linear(features, (heads[:, :, None] * attention).flatten(1))
