"""Learns node embeddings by predicting a graph's links, and reports the AUC on held-out ones.

A square matrix is read as an undirected graph, and a rectangular one as users by items. Under
torchrun, the processes share each batch, and train the model that one process would.
"""

import argparse
import math
import sys
import time
from dataclasses import dataclass

import torch
from graph_data import Edges, GraphError, generate_communities, read_graph
from metrics import area_under_curve
from options import add_run_options, chosen_device, parsed, positive_int, writable_file
from processes import PROCESSES, RANK, join_processes
from torch import Tensor, distributed, nn
from torch.nn import functional
from tqdm import trange

import torch_ext
from torch_ext import CSR

HELD_OUT_SHARE = 0.1
# A link is set against one uniform negative, and this many popular ones.
POPULAR_NEGATIVES = 7


@dataclass(frozen=True)
class Links:
    """Sources by targets."""

    # The cells that are no negatives: the links, and in an undirected graph the diagonal.
    taken: CSR
    # The links to work on, without those of a source that has no negative.
    source: Tensor
    target: Tensor

    @classmethod
    def among(
        cls, links: Tensor, known: Tensor, shape: tuple[int, int], undirected: bool
    ) -> "Links":
        if undirected:
            diagonal = torch.arange(shape[0], device=links.device).expand(2, -1)
            links = torch.cat([links, links.flip(0)], dim=1)
            known = torch.cat([known, known.flip(0), diagonal], dim=1)
        has_negative = torch.bincount(known[0], minlength=shape[0]) < shape[1]
        source, target = links[:, has_negative[links[0]]]
        if len(source) == 0:
            raise GraphError("the graph is so dense that its links have no absent one beside them")
        return cls(CSR.from_coo(known[0], known[1], shape).with_hash_index(), source, target)


@dataclass(frozen=True)
class Split:
    undirected: bool
    train: Links
    held_out: Links


def split_links(edges: Edges, device: torch.device) -> Split:
    undirected = edges.shape[0] == edges.shape[1]
    ends = torch.stack([edges.row, edges.col]).to(device)
    # Ids may be sparse, as raw user ids are, so the nodes are numbered afresh.
    if undirected:
        ids, ends = ends.unique(return_inverse=True)
        shape = (len(ids), len(ids))
        # Each link one way, so that a held-out one cannot stay in training as its mirror image.
        ends = ends[:, ends[0] != ends[1]].sort(dim=0).values
    else:
        (users, row), (items, col) = (side.unique(return_inverse=True) for side in ends)
        shape, ends = (len(users), len(items)), torch.stack([row, col])
    first_listed = CSR.from_coo(ends[0], ends[1], shape).find(ends[0], ends[1])
    ends = ends[:, first_listed.unique()]

    held_out = int(ends.shape[1] * HELD_OUT_SHARE)
    if held_out == 0:
        raise GraphError(f"the graph has {ends.shape[1]} links, too few to hold some out")
    ends = ends[:, torch.randperm(ends.shape[1])]
    return Split(
        undirected,
        train=Links.among(ends[:, held_out:], ends[:, held_out:], shape, undirected),
        held_out=Links.among(ends[:, :held_out], ends, shape, undirected),
    )


class LinkModel(nn.Module):
    def __init__(self, split: Split, width: int) -> None:
        super().__init__()
        self.taken = split.train.taken
        sources, targets = self.taken.shape
        # Items follow users.
        self.first_target = 0 if split.undirected else sources
        self.embedding = nn.Parameter(0.1 * torch.randn(self.first_target + targets, width))
        # As in word2vec, a popular negative is drawn in proportion to degree ** 0.75.
        weight = torch.bincount(split.train.target, minlength=targets).double() ** 0.75
        self.cumulative_weight = nn.Buffer(weight.cumsum(0) / weight.sum())
        chance = 1 + POPULAR_NEGATIVES * weight / weight.mean()
        self.log_chance_as_negative = nn.Buffer(chance.log().float())

    def score(self, source: Tensor, targets: Tensor) -> Tensor:
        """[links] against [links, k]: the log odds of a link against a drawn negative."""
        vectors = functional.embedding(source, self.embedding)
        others = functional.embedding(self.first_target + targets, self.embedding)
        return torch.einsum("bd,bkd->bk", vectors, others)

    def forward(self, source: Tensor, target: Tensor, share: Tensor) -> Tensor:
        """The summed loss of a share of these links, against negatives drawn for them."""
        # Drawn for all links, so that the draws do not depend on the number of processes.
        uniform = self.taken.sample_negative_cols(source)
        draws = torch.rand(len(source), POPULAR_NEGATIVES, dtype=torch.double, device=source.device)
        popular = torch_ext.upper_bound(self.cumulative_weight[:-1], draws)
        source, targets = source[share], torch.cat([target[:, None], uniform, popular], 1)[share]
        is_negative = ~self.taken.contains(source[:, None], targets[:, 1:])

        half = torch.float16 if source.is_cuda else torch.bfloat16
        with torch.autocast(source.device.type, half):
            scores = self.score(source, targets)
        positive, negative = scores[:, 0].float(), scores[:, 1:].float()
        negative_loss = (functional.softplus(negative) * is_negative).mean(1)
        return (functional.softplus(-positive) + negative_loss).sum()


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


def train(model: nn.Module, links: Links, epochs: int, batch_size: int) -> int:
    """Returns the number of steps that were skipped."""
    device, count = links.source.device, len(links.source)
    optimizer = GuardedAdam(model, device)
    # Batches of one size, so that one compiled graph serves them all.
    batches = math.ceil(count / batch_size)
    batch_size = count // batches
    share = torch.arange(batch_size, device=device)[RANK::PROCESSES].contiguous()
    progress = trange(epochs, desc="training", unit="epoch", disable=RANK > 0)
    for _ in progress:
        order = torch.randperm(count, device=device)
        for batch in order[: batches * batch_size].view(batches, -1):
            # DistributedDataParallel averages over the processes.
            loss = model(links.source[batch], links.target[batch], share) * (PROCESSES / batch_size)
            optimizer.step(loss)
        progress.set_postfix(loss=f"{loss.item():.3f}")
    return int(optimizer.skipped)


@torch.no_grad()
def held_out_auc(model: LinkModel, links: Links) -> float:
    """Held-out links against links from the same sources to uniformly drawn non-neighbours."""
    targets = torch.cat([links.target[:, None], links.taken.sample_negative_cols(links.source)], 1)
    scores = model.score(links.source, targets) + model.log_chance_as_negative[targets]
    return area_under_curve(scores[:, 0], scores[:, 1])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_run_options(parser, ".npz with row, col and optionally shape, or Matrix Market")
    parser.add_argument("--epochs", type=positive_int, default=10)
    parser.add_argument("--batch-size", type=positive_int, default=8192, help="over all processes")
    parser.add_argument("--width", type=positive_int, default=64, help="of an embedding")
    parser.add_argument(
        "--save", type=writable_file, metavar="FILE", help="write the embeddings there"
    )
    return parsed(parser)


def report(message: str) -> None:
    if RANK == 0:
        print(message, flush=True)


def main() -> None:
    arguments = parse_arguments()
    device = chosen_device(arguments)
    if distributed.is_torchelastic_launched():
        join_processes(device)
    torch.manual_seed(arguments.seed)
    edges = read_graph(arguments.graph) if arguments.graph else generate_communities()
    split = split_links(edges, device)
    model = LinkModel(split, arguments.width).to(device)
    where = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
    report(
        f"{len(model.embedding):,} nodes and {len(split.train.source):,} training links, on {where}"
        + (f", in {PROCESSES} processes" if PROCESSES > 1 else "")
    )

    if arguments.compile:
        model.compile(fullgraph=True)
    trained: nn.Module = model
    if distributed.is_initialized():
        trained = nn.parallel.DistributedDataParallel(model)
    start = time.perf_counter()
    skipped = train(trained, split.train, arguments.epochs, arguments.batch_size)
    report(f"trained in {time.perf_counter() - start:.1f} s; {skipped} steps overflowed")
    if arguments.save and RANK == 0:
        torch.save(model.embedding.detach().cpu(), arguments.save)
    report(f"held-out AUC: {held_out_auc(model, split.held_out):.4f}")


if __name__ == "__main__":
    try:
        main()
    except GraphError as error:
        sys.exit(f"error: {error}")
