"""Learns node embeddings by predicting a graph's links, and reports the AUC on held-out ones.

A square matrix is read as an undirected graph, and a rectangular one as users by items.
"""

import argparse
import math
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from graph_data import Edges, GraphError, generate_communities, read_graph
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

import torch_ext

HELD_OUT_SHARE = 0.1
NEGATIVES_PER_LINK = 8


class Links:
    """Distinct links, sorted, and so also a CSR matrix."""

    def __init__(self, source: Tensor, target: Tensor, nodes: int) -> None:
        keys = torch.unique(source * nodes + target)
        self.source, self.target = keys // nodes, keys % nodes
        self.indptr = torch_ext.lower_bound(
            self.source, torch.arange(nodes + 1, device=keys.device)
        )

    def __len__(self) -> int:
        return len(self.source)

    def lacks(self, source: Tensor, target: Tensor) -> Tensor:
        """Whether each pair is a true negative: two different nodes with no link."""
        found = torch_ext.csr_find(self.indptr, self.target, source, target, sorted_indices=True)
        return (found < 0) & (source != target)


@dataclass(frozen=True)
class Split:
    nodes: int
    first_target: int  # the nodes from here on can be a link's target
    train: Links
    held_out: Links
    everything: Links


def split_links(edges: Edges, device: torch.device) -> Split:
    undirected = edges.shape[0] == edges.shape[1]
    # Ids may be sparse, as raw user ids are, so the nodes are numbered afresh. Items follow users.
    ends = torch.stack([edges.row, edges.col if undirected else edges.shape[0] + edges.col])
    ids, ends = ends.to(device).unique(return_inverse=True)
    nodes, first_target = len(ids), 0 if undirected else int(ends[1].min())
    # Each link once, so that a held-out one cannot stay in training as its mirror image.
    ends = ends[:, ends[0] != ends[1]].sort(dim=0).values
    distinct = Links(ends[0], ends[1], nodes)
    held_out = int(len(distinct) * HELD_OUT_SHARE)
    if held_out == 0:
        raise GraphError(f"the graph has {len(distinct)} links, too few to hold some out")
    ends = torch.stack([distinct.source, distinct.target])[:, torch.randperm(len(distinct))]

    def links(part: Tensor) -> Links:
        source, target = torch.cat([part, part.flip(0)], dim=1) if undirected else part
        return Links(source, target, nodes)

    return Split(
        nodes, first_target, links(ends[:, held_out:]), links(ends[:, :held_out]), links(ends)
    )


class LinkModel(nn.Module):
    def __init__(self, train: Links, nodes: int, width: int) -> None:
        super().__init__()
        self.train_links = train
        self.embedding = nn.Parameter(0.1 * torch.randn(nodes, width))
        # As in word2vec, a node is drawn as a negative in proportion to degree ** 0.75.
        weight = torch.bincount(train.target, minlength=nodes).double() ** 0.75
        self.popularity = nn.Buffer((weight / weight.mean()).clamp(min=0.1).log().float())
        self.cumulative_weight = nn.Buffer(weight.cumsum(0) / weight.sum())

    def score(self, source: Tensor, targets: Tensor) -> Tensor:
        """[links] against [links, k]: how much likelier a link is than degree alone would say."""
        vectors = functional.embedding(source, self.embedding)
        return torch.einsum("bd,bkd->bk", vectors, functional.embedding(targets, self.embedding))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The loss of these links against negatives drawn for them."""
        draws = torch.rand(
            len(source), NEGATIVES_PER_LINK, dtype=torch.double, device=source.device
        )
        negatives = torch_ext.upper_bound(self.cumulative_weight[:-1], draws)
        is_negative = self.train_links.lacks(source[:, None], negatives)

        half = torch.float16 if source.is_cuda else torch.bfloat16
        with torch.autocast(source.device.type, half):
            scores = self.score(source, torch.cat([target[:, None], negatives], dim=1))
        positive, negative = scores[:, 0].float(), scores[:, 1:].float()
        negative_loss = (functional.softplus(negative) * is_negative).mean()
        return functional.softplus(-positive).mean() + negative_loss


class GuardedAdam:
    """Scales the loss so that half-precision gradients do not vanish, and skips a step in which
    they overflow. The decision stays on the device, so the host never waits for it."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.parameters = list(model.parameters())
        self.adam = torch.optim.AdamW(self.parameters, lr=0.02, weight_decay=0.1, fused=True)
        self.scale = torch.tensor(2.0**16, device=device)
        self.skipped = torch.tensor(0, device=device)

    def step(self, loss: Tensor) -> None:
        self.adam.zero_grad()
        (loss * self.scale).backward()
        finite = torch_ext.all_finite(p.grad for p in self.parameters if p.grad is not None)
        # A fused optimiser reads these two, as it does for torch.amp.GradScaler.
        vars(self.adam).update(grad_scale=self.scale, found_inf=(~finite).float())
        self.adam.step()
        self.scale *= torch.where(finite, 2 ** (1 / 200), 0.5)
        self.skipped += ~finite


def train(model: LinkModel, links: Links, epochs: int, batch_size: int) -> int:
    """Returns the number of steps that were skipped."""
    device = links.source.device
    optimizer = GuardedAdam(model, device)
    # Batches of one size, so that one compiled graph serves them all.
    batches = math.ceil(len(links) / batch_size)
    progress = trange(epochs, desc="training", unit="epoch")
    for _ in progress:
        order = torch.randperm(len(links), device=device)
        for batch in order[: len(links) // batches * batches].view(batches, -1):
            loss = model(links.source[batch], links.target[batch])
            optimizer.step(loss)
        progress.set_postfix(loss=f"{loss.item():.3f}")
    return int(optimizer.skipped)


def area_under_curve(positive: Tensor, negative: Tensor) -> float:
    """The chance that a positive outscores a negative, with a tie counting half."""
    negative = negative.sort().values
    ranks = torch_ext.lower_bound(negative, positive) + torch_ext.upper_bound(negative, positive)
    return float(ranks.double().mean()) / (2 * len(negative))


@torch.no_grad()
def held_out_auc(model: LinkModel, split: Split) -> float:
    """Held-out links against links from the same sources to uniformly drawn non-neighbours."""
    source, target = split.held_out.source, split.held_out.target
    drawn = torch.randint_like(target, split.first_target, split.nodes)
    is_negative = split.everything.lacks(source, drawn)
    if not is_negative.any():
        raise GraphError("the graph is so dense that no absent link was found to test against")
    targets = torch.stack([target, drawn], dim=1)
    scores = model.score(source, targets) + model.popularity[targets]
    return area_under_curve(scores[:, 0], scores[is_negative, 1])


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--graph",
        type=Path,
        metavar="FILE",
        help=".npz with row, col and optionally shape, or Matrix Market (default: generate one)",
    )
    parser.add_argument("--compile", action="store_true", help="use torch.compile")

    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: the GPU, if any")
    parser.add_argument("--epochs", type=positive_int, default=10)
    parser.add_argument("--batch-size", type=positive_int, default=8192)
    parser.add_argument("--width", type=positive_int, default=64, help="of an embedding")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    has_gpu = torch.cuda.is_available() and torch_ext.built_with_cuda()
    if torch.cuda.is_available() and not has_gpu:
        print("There is a GPU, but torch_ext was built without CUDA; `make build` says why.")
    if arguments.device == "cuda" and not has_gpu:
        parser.error("--device cuda: there is no GPU to use")
    arguments.device = arguments.device or ("cuda" if has_gpu else "cpu")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(arguments.seed)
    device = torch.device(arguments.device)
    edges = read_graph(arguments.graph) if arguments.graph else generate_communities()
    split = split_links(edges, device)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    print(f"{split.nodes:,} nodes and {len(split.train):,} training links, on {where}", flush=True)

    model = LinkModel(split.train, split.nodes, arguments.width).to(device)
    if arguments.compile:
        model.compile(fullgraph=True)
    start = time.perf_counter()
    skipped = train(model, split.train, arguments.epochs, arguments.batch_size)
    print(f"trained in {time.perf_counter() - start:.1f} s; {skipped} steps overflowed")
    print(f"held-out AUC: {held_out_auc(model, split):.4f}")


if __name__ == "__main__":
    try:
        main()
    except GraphError as error:
        sys.exit(f"error: {error}")
