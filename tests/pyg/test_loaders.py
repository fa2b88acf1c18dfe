"""The loaders, against what a batch must hold and against a walk of the graph in Python."""

import threading
from collections import Counter

import pytest
import scipy.stats
import torch
from inputs import assert_close, assert_same, threads
from toolchain import need_pyg

need_pyg()

from torch_geometric import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import ZipLoader
from torch_geometric.sampler import NegativeSampling
from torch_geometric.utils import is_undirected

from torch_ext import pyg

BUYS, BOUGHT, FOLLOWS = ("user", "buys", "item"), ("item", "by", "user"), ("user", "sees", "user")


def graph(nodes=30, edges=120, **more):
    return Data(
        torch.randn(nodes, 4),
        torch.randint(nodes - 2, (2, edges)),
        torch.randn(edges, 2),
        y=torch.arange(nodes),
        name="kept",
        **more,
    )


def shop():
    data = HeteroData()
    for kind, count in [("user", 20), ("item", 15), ("unused", 3)]:
        data[kind].x = torch.randn(count, 4)
    for kind in [BUYS, BOUGHT, FOLLOWS]:
        data[kind].edge_index = torch.stack(
            [torch.randint(len(data[k].x), (45,)) for k in kind[::2]]
        )
        data[kind].edge_attr = torch.randn(45, 2)
    return data


@pytest.fixture(
    params=[
        "cpu",
        *(pytest.param(one, marks=pytest.mark.gpu) for one in ["cuda", "read", "pinned", "cached"]),
    ]
)
def load(request):
    """Each way to place the data and the sampling. It gives the batches, on the CPU."""

    def batches(loader, data, *args, **options):
        data = data.clone().cuda() if request.param == "cuda" else data
        data = data.clone().pin_memory() if request.param == "pinned" else data
        if request.param not in ("cpu", "cuda"):
            options |= {"device": "cuda", "cache_rows": 5 * (request.param == "cached")}
        made = list(loader(data, *args, **options))
        for store in (store for batch in made for store in batch.stores):
            for name in {"x", "edge_index", "edge_attr", "n_id"} & set(store.keys()):
                on_host = ["cpu", "cuda"] if name == "n_id" else ["cpu"]
                assert store[name].is_cpu == (request.param in on_host)
        return [batch.cpu() for batch in made]

    return batches


def views(data):
    """(nodes, edges): a Data's one store, or a HeteroData's, by type."""
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    return {None: data}, {(None, None, None): data}


def assert_is_a_sample(batch, data, fanouts, allowed=None):
    """Each node drew once, in the hop after it came, as many of its allowed edges as it may."""
    (nodes, edges), (all_nodes, all_edges) = views(batch), views(data)
    for kind, store in nodes.items():
        assert_same(store.x, all_nodes[kind].x[store.n_id])
        assert sum(store.num_sampled_nodes) == len(store.n_id)
        trees = store.batch if "batch" in store else torch.zeros_like(store.n_id)
        keys = list(zip(trees.tolist(), store.n_id.tolist(), strict=True))
        seeds = store.num_sampled_nodes[0]
        assert len(set(keys)) == len(set(keys[:seeds])) + len(keys[seeds:])
    for kind, store in edges.items():
        sources, targets, whole = nodes[kind[0]], nodes[kind[2]], all_edges[kind]
        source, target = store.edge_index
        ends = torch.stack([sources.n_id[source], targets.n_id[target]])
        assert_same(ends, whole.edge_index[:, store.e_id])
        assert_same(store.edge_attr, whole.edge_attr[store.e_id])
        if "batch" in targets:
            assert_same(sources.batch[source], targets.batch[target])
        ks = fanouts[kind] if isinstance(fanouts, dict) else fanouts
        hop_of = torch.repeat_interleave(torch.tensor(targets.num_sampled_nodes))
        assert hop_of[target].bincount(minlength=len(ks)).tolist() == store.num_sampled_edges
        assert (hop_of[target].diff() >= 0).all()
        for i, node in enumerate(targets.n_id):
            may = whole.edge_index[1] == node
            may &= True if allowed is None else allowed(kind, targets, i)
            k, ids = [*ks, 0][hop_of[i]], store.e_id[target == i]
            assert len(ids.unique()) == len(ids) == (may.sum() if k < 0 else min(may.sum(), k))
            assert may[ids].all()


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("fanouts", [[], [0], [2, 3], [-1, 1, -1], [2**30, 2]], ids=str)
def test_batches_of_a_data(fanouts, disjoint, load):
    data, seeds = graph(), torch.tensor([4, 29, 4, 0, 9, 11, 12])
    batches = load(pyg.NeighborLoader, data, fanouts, seeds, batch_size=3, disjoint=disjoint)
    assert [batch.batch_size for batch in batches] == [3, 3, 1]
    for batch in batches:
        assert_is_a_sample(batch, data, fanouts)
        assert_same(batch.y[: batch.batch_size], seeds[batch.input_id])
        assert batch.name == "kept"


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize(
    "fanouts", [[2, 2, 2], {BUYS: [1, -1], BOUGHT: [3, 0], FOLLOWS: [0, 2]}], ids=["list", "dict"]
)
def test_batches_of_a_hetero_data(fanouts, disjoint, load):
    data = shop()
    batches = load(pyg.NeighborLoader, data, fanouts, "user", batch_size=8, disjoint=disjoint)
    for batch in batches:
        assert_is_a_sample(batch, data, fanouts)
        assert_same(batch["user"].n_id[: batch["user"].batch_size], batch["user"].input_id)


def test_the_edge_cases_of_a_graph(load):
    none = torch.empty(2, 0, dtype=torch.long)
    data = Data(torch.ones(3, 1), none, torch.ones(0, 2))
    assert_is_a_sample(load(pyg.NeighborLoader, data, [2, 2], batch_size=3)[0], data, [2, 2])
    assert load(pyg.NeighborLoader, data, [2], none[0]) == []
    empty = pyg.NeighborLoader(graph(), [2, 2])([])
    assert (empty.batch_size, empty.x.shape, empty.num_sampled_nodes) == (0, (0, 4), [0, 0, 0])


@pytest.mark.filterwarnings("ignore:Unable to accurately infer")
def test_nodes_that_only_the_edges_count(load):
    data = Data(edge_index=torch.tensor([[49, 3], [0, 49]]), y=torch.arange(50) * 2)
    [batch] = load(pyg.NeighborLoader, data, [-1, -1], [0])
    assert (batch.y.tolist(), "num_nodes" in batch) == ([0, 98, 6], False)


def test_links_of_a_graph_without_edges(load):
    links = torch.tensor([[7], [2]])
    [batch] = load(pyg.LinkNeighborLoader, Data(num_nodes=9), [], links)
    assert_same(batch.n_id[batch.edge_label_index], links)


@pytest.mark.parametrize("filter_per_worker", [False, True])
def test_what_builds_on_pygs_loaders(filter_per_worker):
    class Marking(pyg.NeighborLoader):
        def filter_fn(self, out):
            return super().filter_fn(out).update({"marked": True})

    data = graph()
    loader = Marking(data, [2], batch_size=7, num_workers=1, filter_per_worker=filter_per_worker)
    with loader.enable_cpu_affinity([0]):
        assert [batch.marked for batch in loader] == [True] * len(iter(loader)) == [True] * 5
    for pair in ZipLoader([loader, loader], filter_per_worker, batch_size=9):
        for batch in pair:
            assert_is_a_sample(batch, data, [2])


def test_trained_attributes_are_read_when_their_batch_is_used():
    data = graph()
    data.x = torch.nn.Parameter(data.x)
    with torch.no_grad():
        for batch in pyg.NeighborLoader(data, [2], batch_size=5, num_workers=2):
            assert not batch.x.requires_grad
            assert_same(batch.x, data.x[batch.n_id])
            data.x += 1


def test_workers_take_one_core_each_and_change_no_other_thread():
    def counting(sample):
        counts.append(torch.get_num_threads())
        return sample

    counts = []
    with threads(3):
        list(
            pyg.NeighborLoader(graph(), [2], [0], num_workers=2, transform_sampler_output=counting)
        )
        later = threading.Thread(target=counting, args=[None])
        later.start()
        later.join()
        assert [*counts, torch.get_num_threads()] == [1, 3, 3]


def test_weights(load):
    data = graph(weight=torch.randint(3, (120,)))
    for batch in load(pyg.NeighborLoader, data, [2, 2], weight_attr="weight", batch_size=9):
        assert_is_a_sample(batch, data, [2, 2], lambda *_: data.weight > 0)
    star = Data(edge_index=torch.tensor([[3, 1, 2], [0, 0, 0]]), num_nodes=4)
    star.w, seeds = torch.tensor([1.0, 2, 5]), torch.zeros(4000, dtype=torch.long)
    [batch] = load(pyg.NeighborLoader, star, [1], seeds, weight_attr="w", batch_size=4000)
    assert scipy.stats.chisquare(batch.e_id.bincount(), [500, 1000, 2500]).pvalue > 1e-4


def test_replacement(load):
    data = graph()
    [batch] = load(pyg.NeighborLoader, data, [50], replace=True, batch_size=30)
    has_edges = data.edge_index[1].bincount(minlength=30) > 0
    assert_same(batch.edge_index[1].bincount(minlength=30), 50 * has_edges)


@pytest.mark.parametrize("where", ["nodes", "nodes and seeds", "edges"])
def test_time_limits(where, load):
    data = graph(time=torch.randint(9, (120 if where == "edges" else 30,)))
    times = data.time if where == "edges" else data.time[data.edge_index[0]]
    limits = data.time if where == "nodes" else torch.randint(9, (30,))
    options = {"time_attr": "time", "input_time": None if where == "nodes" else limits}
    [batch] = load(pyg.NeighborLoader, data, [2, 2], batch_size=30, **options)
    assert_is_a_sample(batch, data, [2, 2], lambda _, at, i: times <= limits[at.batch[i]])

    [batch] = load(
        pyg.NeighborLoader, data, [2], batch_size=30, temporal_strategy="last", **options
    )
    for node in range(30):
        visible = times[(data.edge_index[1] == node) & (times <= limits[node])]
        drawn = times[batch.e_id[batch.edge_index[1] == node]]
        assert_same(drawn.sort().values, visible.sort().values[-2:])


def test_time_limits_on_one_type_of_node(load):
    data, limits = shop(), torch.randint(9, (20,))
    data["item"].time = torch.randint(9, (15,))
    of_edges = data["item"].time[data[BOUGHT].edge_index[0]]
    options = {"time_attr": "time", "input_time": limits, "batch_size": 20}
    [batch] = load(pyg.NeighborLoader, data, [2, 2], "user", **options)
    assert_is_a_sample(
        batch, data, [2, 2], lambda kind, at, i: kind != BOUGHT or of_edges <= limits[at.batch[i]]
    )


def test_bidirectional(load):
    [batch] = load(pyg.NeighborLoader, graph(), [2], subgraph_type="bidirectional", batch_size=30)
    assert is_undirected(batch.edge_index)


def test_trim_to_layer_gives_the_whole_graphs_result(load):
    data, model = graph(), pyg.accelerate(nn.GraphSAGE(4, 5, 3))
    for batch in load(pyg.NeighborLoader, data, [-1] * 3, batch_size=4, shuffle=True):
        out = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        assert_close(out[: batch.batch_size], model(data.x, data.edge_index)[batch.input_id])


@pytest.mark.parametrize("disjoint", [False, True])
def test_links_with_binary_negatives(disjoint, load):
    data = graph()
    data.edge_label = torch.ones(120)
    options = {"neg_sampling_ratio": 2.0, "batch_size": 50, "disjoint": disjoint}
    for batch in load(pyg.LinkNeighborLoader, data, [2], **options):
        count = len(batch.input_id)
        assert batch.edge_label.tolist() == [1] * count + [0] * 2 * count
        ends = batch.n_id[batch.edge_label_index[:, :count]]
        assert_same(ends, data.edge_index[:, batch.input_id])
        assert_same(batch.x, data.x[batch.n_id])
        if not disjoint:
            assert_is_a_sample(batch, data, [2])


def test_links_of_a_hetero_data_with_weighted_triplets_in_time(load):
    data = shop()
    for kind in [BUYS, BOUGHT, FOLLOWS]:
        data[kind].time = torch.randint(9, (45,))
    negatives = NegativeSampling("triplet", 3, dst_weight=(torch.arange(15) < 2).float())
    options = {"time_attr": "time", "edge_label_time": data[BUYS].time - 1, "batch_size": 45}
    [batch] = load(pyg.LinkNeighborLoader, data, [2, 2], BUYS, neg_sampling=negatives, **options)
    users, items = batch["user"], batch["item"]
    ends = torch.stack([users.n_id[users.src_index], items.n_id[items.dst_pos_index]])
    assert_same(ends, data[BUYS].edge_index)
    assert items.n_id[items.dst_neg_index].unique().tolist() == [0, 1]
    for kind in [BUYS, BOUGHT, FOLLOWS]:
        trees = batch[kind[2]].batch[batch[kind].edge_index[1]]
        assert (batch[kind].time < data[BUYS].time[trees]).all()


def test_workers_change_no_batch_and_leave_no_thread():
    data, threads, epochs = graph(), set(threading.enumerate()), []

    def noisy(batch):
        return batch.update({"x": batch.x + torch.rand(1)})

    for options in [{}, {"num_workers": 3, "persistent_workers": True, "prefetch_factor": 2}]:
        torch.manual_seed(1)
        loader = pyg.LinkNeighborLoader(
            data, [2], batch_size=9, shuffle=True, neg_sampling_ratio=1, transform=noisy, **options
        )
        epochs += [[(one.x, one.edge_label_index, one.e_id) for one in loader] for _ in range(2)]
    assert_same(epochs[:2], epochs[2:])
    assert not epochs[0][0][2].equal(epochs[1][0][2])
    next(iter(loader))
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()


def test_each_batch_draws_anew():
    star = Data(edge_index=torch.tensor([[1, 2, 3], [0, 0, 0]]), num_nodes=4)
    counts = Counter(int(one.e_id) for one in pyg.NeighborLoader(star, [1], [0] * 300))
    assert scipy.stats.chisquare([counts[i] for i in range(3)]).pvalue > 1e-4


@pytest.mark.gpu
def test_a_batch_on_the_gpu_waits_once():
    loader = pyg.NeighborLoader(graph(), [2, 2], batch_size=10, device="cuda")
    next(iter(loader))
    with torch.profiler.profile() as profile:
        list(loader)
    assert sum(event.name == "cudaStreamSynchronize" for event in profile.events()) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("moved", [["x", "y"], ["x", "edge_index"]], ids=str)
def test_attributes_that_move_to_the_gpu_after_the_loader_is_made(moved):
    data = graph()
    loader = pyg.NeighborLoader(data, [2], batch_size=5, num_workers=2)
    data.to("cuda", *moved)
    for batch in loader:
        assert {name for name, value in batch if getattr(value, "is_cuda", False)} == set(moved)
        assert_is_a_sample(batch.cpu(), data.clone().cpu(), [2])
        data.x += 1


@pytest.mark.gpu
def test_batches_follow_changes_to_the_data():
    data = graph()
    for loader in [pyg.NeighborLoader(data, [2], **options) for options in [{"device": 0}, {}]]:
        for _ in range(2):
            data.x += 1
            batch = next(iter(loader))
            assert batch.x.is_cuda or batch.x.is_pinned()
            assert_same(batch.x, data.x[batch.n_id.cpu()])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"input_nodes": [3, 30]}, IndexError, "the seed 30 is out of range for 30 nodes"),
        ({"input_nodes": [-1]}, IndexError, "the seed -1 is out of range"),
        ({"input_nodes": torch.ones(2)}, TypeError, "int32 or int64"),
        ({"num_neighbors": [-2]}, ValueError, "must be -1 or more"),
        ({"weight_attr": "nan"}, ValueError, "weight 0 is nan"),
        ({"weight_attr": "negative"}, ValueError, "weight 0 is -1.0"),
        ({"weight_attr": "none"}, ValueError, "no edges have the weight_attr 'none'"),
        ({"time_attr": "negative"}, TypeError, "must be integers"),
        ({"time_attr": "none"}, ValueError, "is on neither"),
        ({"time_attr": "y", "input_time": torch.arange(2)}, ValueError, r"have shape \[30\]"),
        ({"temporal_strategy": "first"}, ValueError, "'uniform' or 'last'"),
        ({"subgraph_type": "induced"}, NotImplementedError, "lacks subgraph_type='induced'"),
        ({"directed": False}, NotImplementedError, "lacks subgraph_type='induced'"),
        ({"data": (None, None)}, NotImplementedError, "no feature or graph store"),
        (
            {"data": Data(torch.ones(2, 1), adj_t=torch.eye(2))},
            NotImplementedError,
            "dense `edge_index`",
        ),
        ({"data": Data(torch.ones(2, 1), torch.tensor([[2], [0]]))}, IndexError, "the source 2"),
        ({"cache_rows": 5}, ValueError, "needs a GPU"),
        ({"no_such_option": 1}, TypeError, "no_such_option"),
    ],
)
def test_what_is_refused(options, error, message):
    data = graph(nan=torch.full((120,), torch.nan), negative=-torch.ones(120))
    with pytest.raises(error, match=message):
        pyg.NeighborLoader(**{"data": data, "num_neighbors": [2], **options})
