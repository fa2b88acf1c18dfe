"""ShardedFeatures, SeedBatches, and the samplers and loaders on them."""

import pytest
import torch
from inputs import assert_close, assert_same
from ranks import place_in, summed
from toolchain import need_pyg

need_pyg()

from torch_geometric.data import Data, HeteroData

from torch_ext import NeighborSampler, pyg
from torch_ext.distributed import SeedBatches, ShardedFeatures

pytestmark = pytest.mark.slow


def sharded(table, group):
    rank, ranks = place_in(group)
    return ShardedFeatures(table.tensor_split(ranks)[rank], group=group)


def read_any_rows(group, device):
    rank, ranks = place_in(group)
    owner = torch.randint(max(ranks - 1, 1), (50,))
    ids = torch.randint(50, (ranks, 4, 9), device=device)
    for dtype in [torch.bool, torch.int16, torch.long, torch.bfloat16, torch.float32]:
        for shape in [(), (3,), (2, 0), (2, 5)]:
            table = torch.randint(3, (50, *shape), device=device).to(dtype)
            by_owner = ShardedFeatures(table[owner == rank], owner=owner, group=group)
            for features in [by_owner, sharded(table, group)]:
                assert (features.shape, features.dtype) == (table.shape, dtype)
                for asked in [ids[rank], ids[rank, 0, :rank].int(), ids[rank, 0, 0]]:
                    assert_same(features[asked], table[asked])

    table = torch.randn(50, 3, device=device, requires_grad=True)
    rows = table.detach()[owner == rank].requires_grad_()
    ShardedFeatures(rows, owner=owner, group=group)[ids[rank]].sin().sum().backward()
    table[ids].sin().sum().backward()
    assert_close(rows.grad, table.grad[owner == rank])


def test_any_rows_of_any_table_and_their_gradients(on_ranks):
    on_ranks(read_any_rows)


def deal_seeds(group, device):
    rank, ranks = place_in(group)
    torch.manual_seed(rank)
    for count, drop_last in [(0, False), (2, False), (41, False), (41, True), (48, True)]:
        seeds = torch.arange(count, device=device) * 2
        batches = SeedBatches(seeds, 4, shuffle=True, drop_last=drop_last, group=group)
        first, second = list(batches), list(batches)
        assert summed(seeds.new_tensor(len(first)), group) == ranks * len(batches)
        sizes = set(map(len, first))
        assert sizes <= ({4} if drop_last else {0, 1, 2} if count == 2 else {3, 4})
        uses = summed(torch.cat([seeds[:0], *first]).bincount(minlength=99), group)
        assert uses.max() <= 1
        assert uses[seeds].sum() == (count - count % (4 * ranks) if drop_last else count)
        assert count < 9 or not torch.cat(first).equal(torch.cat(second))


def test_ranks_get_disjoint_seeds_and_as_many_batches(on_ranks):
    on_ranks(deal_seeds)


def feed_a_sampler(group, device):
    x, edges = torch.randn(60, 4, device=device), torch.randint(60, (2, 200), device=device)
    graph, features, layer = pyg.to_csr(edges, 60), sharded(x, group), pyg.SAGEConv(4, 2).to(device)
    sampler = NeighborSampler(graph, [30], relabel_inputs=True)
    for seeds in SeedBatches(torch.arange(60, device=device), 7, group=group):
        (block,) = sampler(seeds)
        assert_close(layer(features[block.sources], block), layer(x, graph)[seeds])


def test_features_feed_a_sampler(on_ranks):
    on_ranks(feed_a_sampler)


def feed_the_loaders(group, device, workers):
    x, edges, attr = torch.randn(60, 4), torch.randint(60, (2, 200)), torch.randn(200, 2)
    tables = {"x": sharded(x.to(device), group), "edge_attr": sharded(attr.to(device), group)}
    data = Data(edge_index=edges, y=torch.arange(60), num_nodes=60, **tables)
    options = {"batch_size": 7, "shuffle": True, "num_workers": workers}
    for loader, count in [
        (pyg.NeighborLoader(data, [3, 2], torch.arange(50), **options), 50),
        (pyg.LinkNeighborLoader(data, [2], neg_sampling_ratio=1, **options), 200),
    ]:
        batches = list(loader)
        assert len(batches) == len(loader) == -(-count // (7 * place_in(group)[1]))
        uses = torch.cat([batch.input_id for batch in batches]).bincount(minlength=count)
        assert summed(uses.to(device), group).tolist() == [1] * count
        for batch in batches:
            assert_same(
                (batch.x, batch.edge_attr, batch.y), (x[batch.n_id], attr[batch.e_id], batch.n_id)
            )

    typed = HeteroData({"user": {"x": tables["x"], "num_nodes": 60}, "item": {"x": x}})
    typed["user", "item"].update({"edge_index": edges, "features": tables["edge_attr"]})
    for batch in pyg.NeighborLoader(typed, [3], "item", **options):
        assert_same(batch["user"].x, x[batch["user"].n_id])
        assert_same(batch["user", "item"].features, attr[batch["user", "item"].e_id])


@pytest.mark.parametrize("workers", [0, 2])
def test_features_feed_the_loaders(workers, on_ranks):
    on_ranks(feed_the_loaders, workers)


def fail_together(group):
    rank, _ = place_in(group)
    odd = int(rank == 1)
    features, ids = sharded(torch.ones(9, 2), group), torch.arange(9)
    data = Data(x=features, edge_index=torch.stack([ids, ids]), num_nodes=9)
    for call, error, message in [
        (lambda: features[ids + odd], IndexError, r"on rank 1: ids\[8\] is 9, out of range for 9"),
        (lambda: features[3 if odd else ids], TypeError, "on rank 1: ids must be a tensor"),
        (lambda: sharded(torch.ones(9, 2 + odd), group), ValueError, r"disagree.*\[\*, 3\]"),
        (
            lambda: ShardedFeatures(ids[: 3 + odd], owner=ids % 3, group=group),
            ValueError,
            "on rank 1: owner gives it 3 rows, and it has 4",
        ),
        (
            lambda: pyg.LinkNeighborLoader(
                data, [1], data.edge_index[:, :4], neg_sampling="triplet"
            ),
            ValueError,
            "triplets need a seed in each batch",
        ),
        (lambda: SeedBatches(ids[rank::3], 2, group=group), ValueError, "the ranks disagree"),
        (lambda: pyg.NeighborLoader(data, [1], ids[rank::3]), ValueError, "all ranks' seeds"),
        (lambda: pyg.NeighborLoader(data, [1], ids + odd), IndexError, "on rank 1: .*seed"),
        (lambda: pyg.NeighborLoader(data, [1], sampler=range(3 + odd)), ValueError, "4 batches"),
        (lambda: pyg.NeighborLoader(data.update({"num_nodes": 10}), [1]), ValueError, "num_nodes"),
    ]:
        with pytest.raises(error, match=message):
            call()
        assert features[ids].sum() == 18


def test_bad_input_on_one_rank_raises_on_all(on_three_ranks):
    on_three_ranks(fail_together)
