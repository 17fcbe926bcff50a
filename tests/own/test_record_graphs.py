"""Graph transformers as research code writes them."""

import pytest
import torch
from own.layers import EDGES, Calls, OnEdges, Sat, as_matrix, close, heads_of, small_graphs
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric import nn as gnn
from torch_geometric.data import Batch, HeteroData
from torch_geometric.utils import to_dense_batch, to_torch_csr_tensor

import netsci

STYLES = [
    "pyg",
    "by hand",
    "in logarithms",
    "divided last",
    "gated and renormalised",
    "gated messages",
    "applied twice",
]


@pytest.mark.parametrize("style", STYLES)
def test_a_softmax_over_edges_however_it_is_written(recorded, style):
    model = Calls(
        lambda self, x, e: self.second(self.first(x, e), e), first=OnEdges(style), second=OnEdges(style)
    )
    run = recorded(model, lambda: model(torch.randn(5, 8), EDGES))
    assert run.stacks == {"main": [0, 1]}
    close(heads_of(run, 1), as_matrix(EDGES[1], EDGES[0], model.second.own, 5))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("has_cls", [False, True])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_sat_in_its_four_modes(recorded, is_sparse, has_cls, mode):
    model, graphs = Sat(is_sparse, has_cls), small_graphs(3, 5, 2)
    with mode():
        run = recorded(model, lambda: model(graphs), node_data={"motif": torch.arange(10) == 4})
    assert (run.samples, run.stacks) == (3, {"main": [0, 1]})
    for layer, sample in ((0, 0), (1, 1), (1, 2)):
        close(heads_of(run, layer, sample=sample), model.layers[layer].own[sample])
    graph = run.graph(layer=1, sample=1)
    assert graph.node_data["motif"].nonzero()[0].tolist() == [1]
    assert run._record.graph.sample(1).edges.tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]
    if has_cls:
        row = model.layers[1].own[1].mean(0)[5, :5]
        close(netsci.readout_attention(graph)[:5], row / row.sum())


@pytest.mark.parametrize("place", ["first", "last", "after its nodes"])
def test_a_cls_node_in_each_line_of_a_padded_batch(recorded, place):
    def forward(self, data):
        x, real = to_dense_batch(data.x, data.batch)
        cls, one = self.cls.expand(2, 1, 8), torch.ones(2, 1, dtype=torch.bool)
        if place == "after its nodes":
            x, real = nn.functional.pad(x, (0, 0, 0, 1)), torch.cat([one, real], 1)
            x[torch.arange(2), data.ptr.diff()] = self.cls
        else:
            step = 1 if place == "first" else -1
            x, real = torch.cat([cls, x][::step], 1), torch.cat([one, real][::step], 1)
        output, weights = self.layer(x, x, x, ~real, average_attn_weights=False)
        self.own = weights[0][:, real[0]][:, :, real[0]]
        return output

    model = Calls(
        forward, cls=nn.Parameter(torch.randn(8)), layer=nn.MultiheadAttention(8, 2, batch_first=True)
    )
    run = recorded(model, lambda: model(small_graphs(3, 5)), labels=[[0, 1, 2], [3, 4, 5, 6, 7]])
    close(heads_of(run, sample=0), model.own)
    nodes, shift = run.graph(sample=0).node_data, int(place == "first")
    assert nodes["extra_token"].nonzero()[0].tolist() == [0 if shift else 3]
    assert nodes["label"][~nodes["extra_token"]].tolist() == [0, 1, 2]
    assert (run._record.graph.sample(1).edges - shift).tolist() == [[0, 1, 2, 3], [1, 2, 3, 4]]


@pytest.mark.parametrize("ratio", [0.6, 0.99])
@pytest.mark.parametrize("pooling", [gnn.TopKPooling, gnn.SAGPooling])
def test_a_layer_after_pooling_is_in_the_inputs_numbering(recorded, pooling, ratio):
    def forward(self, x, edges):
        x, edges, _, _, self.kept, _ = self.pool(self.first(x, edges), edges)
        x, self.own = self.second(x, edges, return_attention_weights=True)
        return x

    model = Calls(forward, first=gnn.GATConv(8, 8), pool=pooling(8, ratio), second=gnn.GATConv(8, 8))
    run = recorded(model, lambda: model(torch.randn(5, 8), EDGES))
    sources, targets = model.kept[model.own[0]]
    close(heads_of(run, 1), as_matrix(targets, sources, model.own[1], 5))


DEGREES = torch.tensor([1, 2, 2])
BETWEEN = {
    "GCN": lambda: gnn.GCNConv(8, 8),
    "SAGE": lambda: gnn.SAGEConv(8, 8, aggr="max"),
    "GIN": lambda: gnn.GINConv(nn.Linear(8, 8)),
    "Cheb": lambda: gnn.ChebConv(8, 8, 3),
    "APPNP": lambda: gnn.APPNP(2, 0.0),
    "EdgeConv": lambda: gnn.EdgeConv(nn.Sequential(nn.Linear(16, 8), nn.SiLU())),
    "GatedGraph": lambda: gnn.GatedGraphConv(8, 2),
    "PNA": lambda: gnn.PNAConv(
        8, 8, ["mean", "std", "max"], ["identity", "amplification"], DEGREES, towers=2
    ),
    "GraphNorm": lambda: Calls(lambda self, x, _: self.norm(x), norm=gnn.GraphNorm(8)),
    "dense": lambda: Calls(lambda _, x, edges: as_matrix(*edges, torch.rand(7), 5)[0] @ x),
    "sparse": lambda: Calls(lambda _, x, edges: torch.sparse.mm(to_torch_csr_tensor(edges, size=5), x)),
}


@pytest.mark.parametrize("kind", BETWEEN)
def test_fixed_message_passing_between_layers_keeps_the_chain_without_a_warning(recorded, kind):
    def forward(self, x, edges):
        return self.second(self.between(self.first(self.before(x, edges), edges), edges), edges)

    model = Calls(forward, before=BETWEEN[kind](), first=OnEdges(), between=BETWEEN[kind](), second=OnEdges())
    run = recorded(model, lambda: model(torch.randn(5, 8), EDGES))
    assert (run.size, run.stacks) == (5, {"main": [0, 1]})
    close(heads_of(run, 1), as_matrix(EDGES[1], EDGES[0], model.second.own, 5))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", [gnn.GATConv, gnn.GATv2Conv, gnn.TransformerConv])
def test_other_forms_of_edges_and_of_features_give_the_same(recorded, kind):
    layer, edges = kind(8, 4, heads=2), EDGES.unique(dim=1).contiguous()
    table = nn.Embedding(5, 8)
    expected = heads_of(recorded(layer, lambda: layer(table.weight.detach(), edges)))
    for form in (
        EdgeIndex(edges, sparse_size=(5, 5)).sort_by("col")[0],
        to_torch_csr_tensor(edges.flip(0), size=5),
    ):
        close(heads_of(recorded(layer, lambda form=form: layer(table.weight.detach(), form))), expected)
    model = Calls(lambda self, edges: self.layer(self.table.weight, edges), table=table, layer=layer)
    run = recorded(model, lambda: [model(edges), model(edges)])
    close(heads_of(run, sample=1), expected)


def test_graphs_without_edges_and_single_nodes_are_samples_too(recorded):
    model = Calls(lambda self, data: self.layer(data.x, data.edge_index), layer=gnn.TransformerConv(8, 4))
    run = recorded(model, lambda: [model(small_graphs(*sizes)) for sizes in ((3, 1), (1, 1), (1,))])
    assert [run.graph(sample=sample).to_numpy().sum() for sample in range(run.samples)] == [2, 0, 0, 0, 0]


def test_sampled_targets_are_the_first_of_their_sources(recorded):
    def forward(self, x, edges):
        x, self.own = self.layer((x, x[:4]), edges, return_attention_weights=True)
        return x

    model = Calls(forward, layer=gnn.GATConv(8, 4, add_self_loops=False))
    run = recorded(model, lambda: model(torch.randn(5, 8), EDGES))
    close(heads_of(run), as_matrix(EDGES[1], EDGES[0], model.own[1], 5))


def shop(users, items):
    data = HeteroData(user={"x": torch.ones(users, 8)}, item={"x": torch.ones(items, 8)})
    data["user", "buys", "item"].edge_index = torch.tensor([[0, 1, 1], [1, 1, 0]])
    data["item", "sold", "user"].edge_index = torch.tensor([[1, 0], [0, 1]])
    return data


def test_a_batch_of_graphs_with_node_types_and_no_features(recorded):
    data = Batch.from_data_list([shop(2, 3), shop(3, 2)])
    layer = gnn.HeteroConv({kind: gnn.GATConv((8, 8), 4, add_self_loops=False) for kind in data.edge_types})
    model = Calls(lambda self, data: self.layer(data.x_dict, data.edge_index_dict), layer=layer)
    run = recorded(model, lambda: model(data), labels={"item": [5, 6, 7, 8, 9]})
    graph = run.graph(layer=0, sample=1)
    assert graph.node_data["node_type"].tolist() == ["user"] * 3 + ["item"] * 2
    assert graph.node_data["label"].tolist() == [-1, -1, -1, 8, 9]
    close(graph.to_numpy()[3:, :3], [[0, 1, 0], [0.5, 0.5, 0]])
    assert run._record.graph.sample(1).edges.tolist() == [[0, 1, 1, 4, 3], [4, 4, 3, 0, 1]]


def test_node_types_that_share_one_tensor_stay_apart(recorded):
    data, x = shop(2, 2), torch.ones(2, 8)
    layer = gnn.HeteroConv({kind: gnn.GATConv((8, 8), 4, add_self_loops=False) for kind in data.edge_types})
    run = recorded(layer, lambda: layer({"user": x, "item": x}, data.edge_index_dict))
    close(run.graph(layer=0).to_numpy()[2:, :2], [[0, 1], [0.5, 0.5]])
