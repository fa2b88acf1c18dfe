import pytest
import torch
from toolchain import need_pyg

need_pyg()

from torch_geometric import nn
from torch_geometric.data import Batch, Data

from torch_ext import pyg


def batch_of(sizes, **more):
    return Batch.from_data_list(
        [
            Data(
                torch.randn(nodes, 4),
                torch.randint(nodes, (2, edges)),
                torch.randn(edges, 4),
                y=torch.randn(1, 2),
                name="water",
                **more,
            )
            for nodes, edges in sizes
        ]
    )


# In the last two, some of the counts are equal.
@pytest.mark.parametrize("sizes", [[(3, 5), (4, 0)], [(3, 4), (4, 3)], [(1, 1), (1, 1)]], ids=str)
def test_the_real_graphs_give_what_they_did(sizes, device):
    batch = batch_of(sizes).to(device)
    padded = pyg.pad(batch, 10, 16)
    assert (padded.num_nodes, padded.num_edges, padded.num_graphs) == (10, 16, 3)
    assert padded.ptr.tolist() == [*batch.ptr.tolist(), 10]
    assert padded.x[padded.node_mask].equal(batch.x)
    assert padded.edge_attr[padded.edge_mask].equal(batch.edge_attr)
    assert padded.y[padded.graph_mask].equal(batch.y)
    assert not padded.node_mask[padded.edge_index[:, ~padded.edge_mask]].any()
    layer = nn.GINEConv(torch.nn.Linear(4, 4)).to(device)
    pooled = [
        nn.global_mean_pool(layer(one.x, one.edge_index, one.edge_attr), one.batch)
        for one in (padded, batch)
    ]
    torch.testing.assert_close(pooled[0][:2], pooled[1])
    assert "node_mask" not in batch


def test_several_rows_for_each_graph_are_not_taken_for_its_nodes():
    padded = pyg.pad(batch_of([(2, 5), (4, 1)], cell=torch.eye(3)), 12, 20)
    assert (padded.cell.shape, padded.name) == ((9, 3), ["water", "water", None])


def test_what_cannot_be_padded_is_refused():
    batch = batch_of([(3, 5), (4, 1)])
    for arguments, message in [
        ((batch, 7, 9), "needs room for 8 nodes, one of them spare, and 6 edges"),
        ((batch, 9, 5), "was given 9 and 5"),
        ((pyg.pad(batch, 9, 9), 12, 12), "would overwrite the batch's node_mask"),
        ((Batch(**batch.to_dict(), table=torch.ones(50)), 9, 9), "how to pad 'table'"),
        ((batch_of([(3, 5), (4, 1)], root_index=torch.tensor([0])), 9, 9), "'root_index'"),
        ((batch[0], 9, 9), "takes a Batch"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            pyg.pad(*arguments)
