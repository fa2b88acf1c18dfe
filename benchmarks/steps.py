"""The steps of a user's script, on a graph that is new to each. Only ours import torch_ext."""

import importlib
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, ReLU, Sequential
from torch_geometric import nn
from torch_geometric.data import Batch, Data

from benchmarks.graphs import edge_list
from benchmarks.peers import Setting

Step = Callable[[], Tensor]
WIDTH = 128


def make_layer(kind: str, depth_of_mlp: int = 2, heads: tuple[int, int] = (4, WIDTH // 4)) -> Any:
    if kind in ("GIN", "GINE"):
        mlp = [Linear(WIDTH, WIDTH), ReLU(), Linear(WIDTH, WIDTH)]
        return getattr(nn, f"{kind}Conv")(Sequential(*mlp[: 2 * depth_of_mlp - 1]))
    if kind in ("GAT", "GATv2", "Transformer"):
        return getattr(nn, f"{kind}Conv")(WIDTH, heads[1], heads=heads[0])
    return getattr(nn, f"{kind}Conv")(WIDTH, WIDTH)


def prepared(model: Any, variant: str, *, dynamic: bool) -> Any:
    if variant.startswith("ours"):
        importlib.import_module("torch_ext").stand_in()
        return importlib.import_module("torch_ext.pyg").accelerate(model)
    return torch.compile(model, dynamic=dynamic) if variant == "compiled" else model


def layer_step(kind: str, graph: str, setting: Setting, variant: str) -> Step:
    """Forward and backward, given edge_index. It returns some of the gradient of x."""
    edges, nodes = edge_list(graph, setting)
    layer = make_layer(kind, depth_of_mlp=1).to(setting.device)
    x, grad = (torch.randn(nodes, WIDTH, device=setting.device) for _ in range(2))
    of_edges = [torch.randn(edges.shape[1], WIDTH, device=x.device)] if kind == "GINE" else []
    wanted = [tensor.requires_grad_() for tensor in [x, *of_edges, *layer.parameters()]]
    layer = prepared(layer, variant, dynamic=False)
    return lambda: torch.autograd.grad(layer(x, edges, *of_edges), wanted, grad)[0][:1000]


def attention_step(kind: str, heads: tuple[int, int], setting: Setting, variant: str) -> Step:
    """The same on rmat, with this many heads of this width. Ours is given a CSR."""
    graph, nodes = edge_list("rmat", setting)
    layer = make_layer(kind, heads=heads).to(setting.device)
    x, grad = (torch.randn(nodes, n, device=setting.device) for n in (WIDTH, heads[0] * heads[1]))
    wanted = [x.requires_grad_(), *layer.parameters()]
    layer = prepared(layer, variant, dynamic=False)
    if variant == "ours":
        graph = importlib.import_module("torch_ext.pyg").to_csr(graph, nodes)
    return lambda: torch.autograd.grad(layer(x, graph), wanted, grad)[0][:1000]


def molecule(with_bond_features: bool) -> Any:
    """A tree of 15 to 35 atoms and some rings: about 2.2 edges a node."""
    atoms = int(torch.randint(15, 36, ()))
    later = torch.cat([torch.arange(1, atoms), torch.randint(1, atoms, (atoms // 7,))])
    bonds = torch.stack([later, (torch.rand(len(later)) * later).long()])
    edges = torch.cat([bonds, bonds.flip(0)], dim=1)
    features = torch.randn(edges.shape[1], WIDTH) if with_bond_features else None
    return Data(torch.randn(atoms, WIDTH), edges, features, y=torch.randn(1))


class Regressor(torch.nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(make_layer(kind) for _ in range(5))
        self.head = Linear(WIDTH, 1)

    def forward(self, x: Tensor, graph: list[Tensor], batch: Tensor, graphs: int) -> Tensor:
        for layer in self.layers:
            x = layer(x, *graph).relu()
        out: Tensor = self.head(nn.global_add_pool(x, batch, graphs))
        return out.squeeze(1)


def molecule_step(kind: str, setting: Setting, variant: str) -> Step:
    """A training step with Adam, on the next of some batches. It returns the loss."""
    size = max(128 >> max(setting.shrink - 4, 0), 2)
    batches = [
        Batch.from_data_list([molecule(kind == "GINE") for _ in range(size)]).to(setting.device)
        for _ in range(8)
    ]
    model = Regressor(kind).to(setting.device)
    is_captured = variant.endswith("captured")
    # A rate near 0 costs the same, and lets every variant's loss be compared.
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-12, capturable=is_captured)
    model = prepared(model, variant, dynamic=True)

    def train(batch: Any) -> Tensor:
        optimizer.zero_grad()
        graph = [batch.edge_index, batch.edge_attr] if kind == "GINE" else [batch.edge_index]
        predicted = model(batch.x, graph, batch.batch, batch.num_graphs)
        if is_captured:
            predicted = predicted[:size]
        loss = torch.nn.functional.mse_loss(predicted, batch.y[:size] if is_captured else batch.y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step, stream = _captured(train, batches) if is_captured else train, itertools.cycle(batches)
    # A CUDA graph uses the memory of the model and the optimiser, but does not keep them.
    return lambda _kept=train: step(next(stream))  # type: ignore[misc]


def _captured(train: Callable[[Any], Tensor], batches: list[Any]) -> Callable[[Any], Tensor]:
    """Each step pads its batch, copies it in and replays."""
    pad = partial(
        importlib.import_module("torch_ext.pyg").pad,
        num_nodes=max(batch.num_nodes for batch in batches) + 64,
        num_edges=max(batch.num_edges for batch in batches),
    )
    static, graph = pad(batches[0]), torch.cuda.CUDAGraph()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            train(static)
    with torch.cuda.graph(graph):
        loss = train(static)

    def replay(batch: Any) -> Tensor:
        padded = pad(batch)
        for key in {"x", "edge_index", "edge_attr", "batch", "y"} & set(padded.keys()):
            static[key].copy_(padded[key])
        graph.replay()
        return loss

    return replay
