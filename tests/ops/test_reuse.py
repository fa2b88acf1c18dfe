"""reuse_graphs"""

import threading

import pytest
import torch
from inputs import assert_same, ops_called
from torch.multiprocessing.reductions import StorageWeakRef

from torch_ext import reuse_graphs
from torch_ext.scatter import gather, scatter_sum


def messages(count, device):
    """In float64, which is grouped however few they are."""
    return torch.randn(count, 8, dtype=torch.double, device=device)


@pytest.fixture
def problem(device):
    return messages(50, device), torch.randint(5, (2, 50), device=device)


def groupings(*indices, size=5):
    src = messages(len(indices[0]), indices[0].device)
    run = ops_called(lambda: [scatter_sum(src, index, 0, dim_size=size) for index in indices])
    return run.count("_group_index")


def test_each_index_is_grouped_once_and_only_inside(problem):
    src, edges = problem
    expected = [scatter_sum(src, index, 0) for index in edges]
    with reuse_graphs():
        assert groupings(edges[0], edges[1], edges[0], edges[1]) == 2
        with reuse_graphs():
            assert_same([scatter_sum(src, index, 0) for index in edges], expected)
        assert groupings(edges[0]) == 0
        assert groupings(edges[0], size=6) == groupings(edges[0, :9]) == 1
        assert groupings(edges.flatten()[::2]) == 1
        assert (
            ops_called(lambda: gather(src[:5].requires_grad_(), edges[0])).count("_group_index")
            == 0
        )
    assert groupings(edges[0], edges[0]) == 2


def test_an_ordinary_write_is_noticed_after_all(problem):
    src, edges = problem
    with reuse_graphs():
        scatter_sum(src, edges[0], 0, dim_size=5)
        edges.zero_()
        assert not scatter_sum(src, edges[0], 0, dim_size=5)[1:].any()


def test_it_holds_no_index_and_confuses_none_that_share_an_address(problem):
    src, edges = problem
    with reuse_graphs():
        for group in range(5):
            index = torch.full_like(edges[0], group)
            assert scatter_sum(src, index, 0, dim_size=5)[group].all()
            memory = StorageWeakRef(index.untyped_storage())
            del index
            assert memory.expired()


def test_it_ends_with_an_exception_and_is_one_threads_own(problem):
    index, counts = problem[1][0].cpu(), []
    with pytest.raises(KeyError), reuse_graphs():  # noqa: PT012
        other = threading.Thread(target=lambda: counts.append(groupings(index, index)))
        other.start()
        other.join()
        raise KeyError
    assert [*counts, groupings(index, index)] == [2, 2]


def test_what_inference_grouped_can_be_trained_on(problem):
    src, edges = problem
    with reuse_graphs():
        with torch.inference_mode():
            scatter_sum(src, edges[0], 0, dim_size=5)
        x = src[:5].clone().requires_grad_()
        gather(x, edges[0]).sum().backward()
    assert_same(x.grad[:, 0], edges[0].bincount(minlength=5).double())


@pytest.mark.gpu
def test_each_cuda_graph_captures_a_grouping_of_its_own():
    src, index = torch.ones(50, 8).double().cuda(), torch.randint(5, (50,)).cuda()
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    with reuse_graphs():
        for graph in graphs:
            with torch.cuda.graph(graph):
                sums = scatter_sum(src, index, 0, dim_size=5)
    index.zero_()
    graphs[1].replay()
    assert sums[:, 0].tolist() == [50, 0, 0, 0, 0]


def test_in_compiled_code(problem, mode):
    def twice(src, index):
        with reuse_graphs():
            return scatter_sum(src, index, 0, dim_size=5) + scatter_sum(src, index, 0, dim_size=5)

    src, edges = problem
    assert_same(mode(twice)(src, edges[0]), 2 * scatter_sum(src, edges[0], 0, dim_size=5))
