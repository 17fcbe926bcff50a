"""`EffectExplainer` in PyG's own `Explainer`, against messages worked out by hand."""

import pytest
import torch
from own.layers import EDGES, close, small_graphs
from torch import nn
from torch_geometric import nn as gnn
from torch_geometric.explain import Explainer, fidelity

from attention_capture import EffectExplainer, UsageError

X = torch.randn(5, 8, generator=torch.Generator().manual_seed(0))


class OneLayer(nn.Module):
    """Its logits are linear in the messages, so an edge's effect is its message's part of the score."""

    def __init__(self, classes, ending=lambda logits: logits, flow="source_to_target"):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.ending = gnn.GATConv(8, classes, add_self_loops=False, flow=flow), ending

    def forward(self, x, edge_index):
        return self.ending(self.conv(x, edge_index))

    def messages(self):
        weights = self.conv(X, EDGES, return_attention_weights=True)[1][1]
        return (weights * self.conv.lin(X)[EDGES[0]]).detach()


def explainer(model, mode, kind="raw", level="node", about="model", nodes="object", **options):
    config = {"mode": mode, "task_level": level, "return_type": kind}
    return Explainer(model, EffectExplainer(), about, config, nodes, "object", **options)


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("raw", lambda x: x), ("probs", lambda x: x.softmax(1)), ("log_probs", lambda x: x.log_softmax(1))],
)
def test_an_edges_effect_is_its_part_of_the_lead_of_the_target_class(kind, ending):
    model, index = OneLayer(2, ending), torch.tensor([0, 2])
    target = torch.tensor([1, 0, 0, 0, 0])
    found = explainer(model, "multiclass_classification", kind, about="phenomenon")(
        X, EDGES, target=target, index=index
    )
    expected = model.messages().diff()[:, 0] * (2 * target[EDGES[1]] - 1) * torch.isin(EDGES[1], index)
    close(found.edge_effect, expected)
    close(found.node_effect, torch.zeros(5).index_add(0, EDGES[0], expected))
    close(found.edge_mask, expected.clamp(0) / expected.max())
    assert found.node_mask.shape == (5, 1) and found.node_mask[index].eq(1).all() and found.validate()


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("binary_classification", "raw"), ("binary_classification", "probs"), ("regression", "raw")],
)
def test_one_output_is_explained_by_its_sign_or_as_it_is(mode, kind):
    model = OneLayer(1, torch.sigmoid if kind == "probs" else lambda x: x)
    signs = 1 if mode == "regression" else model.conv(X, EDGES)[EDGES[1], 0].sign()
    close(explainer(model, mode, kind)(X, EDGES).edge_effect, model.messages()[:, 0] * signs)


def test_pygs_fidelity_and_plots_find_the_one_edge_that_carries_the_class(tmp_path):
    model, x = OneLayer(2), torch.zeros(5, 8)
    x[3, 0] = x[2, 1] = 1  # 3 speaks for class 1 and 2 against it; node 0 hears both, and 4
    model.conv.att_src.data.zero_()
    model.conv.lin.weight.data = torch.eye(8)[[1, 0]] * torch.tensor([[1.0], [3.0]])
    explain = explainer(model, "multiclass_classification")
    found = explain(x, EDGES, index=0)
    close(found.edge_effect, [0, 0, 0, -1 / 3, 1, 0, 0])
    assert fidelity(explain, found) == (1, 0)
    assert found.get_explanation_subgraph().edge_index.shape == (2, 1)
    found.visualize_graph(tmp_path / "graph.png", backend="networkx")
    assert (tmp_path / "graph.png").stat().st_size


class Gps(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.predict = gnn.GPSConv(8, gnn.GCNConv(8, 8), heads=2), nn.Linear(8, 2)

    def forward(self, x, edge_index, batch=None):
        return self.predict(gnn.global_mean_pool(self.layer(x, edge_index, batch), batch))


def test_one_graph_of_a_batch_is_explained_as_it_is_alone():
    graphs, explain = small_graphs(3, 5), explainer(Gps().eval(), "multiclass_classification", level="graph")
    found, alone = (
        explain(graphs.x, graphs.edge_index, batch=graphs.batch, index=1),
        explain(graphs[1].x, graphs[1].edge_index),
    )
    assert not found.node_effect[:3].any() and alone.edge_effect.all()
    close(found.node_effect[3:], alone.node_effect)
    close(found.edge_effect[2:], alone.edge_effect)


def test_what_it_cannot_explain_is_refused():
    with pytest.raises(ValueError, match="does not support"):
        explainer(OneLayer(2), "multiclass_classification", nodes="attributes")
    with pytest.raises(UsageError, match="one type of nodes"):
        EffectExplainer()(OneLayer(2), {"atom": X}, {}, target=None)
