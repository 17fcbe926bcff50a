"""SAT and the other variants on batches of graphs, against loops, relabelling and message passing."""

from dataclasses import replace
from functools import partial

import networkx as nx
import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GATConv
from torch_geometric.transforms import AddRandomWalkPE
from torch_geometric.utils import k_hop_subgraph

from attention_capture import Config, GraphSet, grid
from attention_capture.builtin.batches import Batcher
from attention_capture.builtin.datasets import positional
from attention_capture.builtin.models import padded
from attention_capture.builtin.models.extractors import Extractor
from attention_capture.builtin.models.many_graphs import ManyGraphModel
from attention_capture.builtin.models.structure import Messages, Structure
from attngraph_store.records.input_graph import InputGraph
from benchmarks.edge_list_attention import EdgeListModel
from examples import graph_set

EDGE_WIDTH = Config.edge_width
CPU, GRAPHS = torch.device("cpu"), graph_set()
DATA = GraphSet.from_pyg("random", GRAPHS)
MODELS = [
    {"variant": "sc", "heads": 1},
    {"variant": "sl", "readout": "sum"},
    {"variant": "dlb"},
    {"variant": "dl", "readout": "cls"},
    {"variant": "gnn", "heads": 1, "gnn": "gine"},
    {"variant": "sat", "k": 0, "positions": "rwpe", "readout": "cls"},
    {"variant": "sat", "gnn": "pna", "k": 3, "readout": "sum"},
    {"variant": "sat", "gnn": "sage", "k": 1, "direction": "in"},
    {"variant": "sat", "gnn": "gine", "extractor": "subgraph", "direction": "both"},
    {"variant": "sat", "gnn": "gin", "extractor": "subgraph", "readout": "cls"},
    {"variant": "sat", "gnn": "gcne", "edge_width": 5},
    {"variant": "sat", "gnn": partial(GATConv, edge_dim=EDGE_WIDTH)},
]


def build(options, data=DATA, kind=ManyGraphModel):
    torch.manual_seed(0)
    config = Config(**{"layers": 2, "heads": 2, "width": 8} | options)
    return kind(config, data, CPU), Batcher(data, config, CPU)


def outputs_and_attention(model, batch):
    trace = []
    with torch.no_grad():
        outputs = model.eval()(batch, trace)
    return outputs, np.array([[head.rows(slice(None)) for head in heads] for heads, _ in trace])


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_a_graph_gives_the_same_alone_and_in_a_batch(options, monkeypatch):
    monkeypatch.setattr(padded, "_PADDING_A_GROUP", 60)  # several groups, each with padding
    model, batcher = build(options)
    samples = np.array([5, 0, 3, 11, 1, 7, 2])
    batch = batcher.take(samples)
    together, attention = outputs_and_attention(model, batch)
    for place, sample in enumerate(samples):
        alone, expected = outputs_and_attention(model, batcher.take(np.array([sample])))
        torch.testing.assert_close(together[place], alone[0])
        if options["variant"] != "gnn":
            nodes = batch.graph.sample_nodes(place)
            np.testing.assert_allclose(attention[..., nodes, nodes], expected, atol=1e-6)
            np.testing.assert_allclose(attention[..., nodes, :].sum(), expected.sum(), rtol=1e-5)


@pytest.mark.parametrize("options", [o for o in MODELS if o["variant"] not in ("dl", "gnn")], ids=str)
def test_relabelling_nodes_permutes_the_attention(options):
    graph, order = GRAPHS[5], np.random.default_rng(0).permutation(len(GRAPHS[5]["x"]))
    relabelled = graph | {"x": graph["x"][order], "edge_index": np.argsort(order)[graph["edge_index"]]}
    data = GraphSet.from_pyg("twins", [*GRAPHS, relabelled])
    model, batcher = build(options, data)
    (output, attention), (other, permuted) = (
        outputs_and_attention(model, batcher.take(np.array([sample]))) for sample in (5, len(GRAPHS))
    )
    order = np.append(order, len(order)) if options.get("readout") == "cls" else order
    torch.testing.assert_close(output, other)
    np.testing.assert_allclose(attention[..., order, :][..., order], permuted, atol=1e-6)


def test_outputs_and_gradients_equal_attention_over_the_complete_edge_list():
    results = []
    for kind in (ManyGraphModel, EdgeListModel):
        model, batcher = build({"variant": "sat", "dropout": 0, "readout": "cls"}, kind=kind)
        outputs = model(batcher.take(np.arange(DATA.samples)))
        outputs.square().sum().backward()
        results.append([outputs, *(parameter.grad for parameter in model.parameters())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("gnn", ["gcn", "gine", "pna", "gcne"])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_k_subgraph_equals_a_loop_over_explicit_subgraphs(gnn, k):
    torch.manual_seed(0)
    edges, size = torch.tensor(DATA.graph.edges), DATA.graph.size
    states, edge_states = torch.randn(size, 8), torch.randn(edges.shape[1], EDGE_WIDTH)
    extractor = Extractor(Config(variant="sat", extractor="subgraph", gnn=gnn, k=k, width=8), True).eval()
    sums = []
    for centre in range(size):
        members, inside, _, kept = k_hop_subgraph(centre, k, edges, True, size, flow="target_to_source")
        copies = states[members]
        for layer in extractor.gnns:
            copies = layer(copies, Messages(inside.flip(0), kept.nonzero()[:, 0]), edge_states).relu()
        sums.append(copies.sum(0))
    expected = extractor.project(extractor.norm(torch.cat([states, torch.stack(sums)], dim=1)))
    found = extractor(states, Structure(DATA.graph, k, CPU), edge_states)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_k_subgraph_tells_a_triangle_from_a_hexagon_where_k_subtree_cannot():
    rings = nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(6))
    graph, distances = InputGraph(9, np.array(rings.edges).T, "both"), {}
    for name in ("subtree", "subgraph"):
        torch.manual_seed(0)
        extractor = Extractor(Config(variant="sat", extractor=name, gnn="gin", k=1, width=8), False).eval()
        structures = extractor(torch.ones(9, 8), Structure(graph, 1, CPU), None)
        distances[name] = (structures[0] - structures[3]).norm()
    assert distances["subtree"] < 1e-6
    assert distances["subgraph"] > 0.01


def test_edge_features_reach_the_base_gnn_that_takes_them():
    other = replace(DATA, edge_features=2 - DATA.edge_features)
    for gnn, matters in (
        ("gine", True),
        ("pna", True),
        (MODELS[-1]["gnn"], True),
        ("gcn", False),
        (GATConv, False),
    ):
        pairs = [build({"variant": "sat", "gnn": gnn}, data) for data in (DATA, other)]
        one, two = (outputs_and_attention(model, batcher.take(np.arange(5)))[1] for model, batcher in pairs)
        assert np.allclose(one, two) != matters


@pytest.mark.parametrize("entries", [100, 2**22])
def test_return_probabilities_equal_pyg(monkeypatch, entries):
    monkeypatch.setattr(positional, "_WALK_ENTRIES", entries)
    expected = AddRandomWalkPE(6)(Data(edge_index=torch.tensor(DATA.graph.edges), num_nodes=DATA.graph.size))
    np.testing.assert_allclose(
        positional.encode_positions(DATA.graph, "rwpe", 6), expected.random_walk_pe, atol=1e-6
    )


def test_the_zinc_model_has_the_published_size(data_root):
    from attention_capture import load_dataset

    zinc = load_dataset("zinc", data_root)
    [config], [subgraph] = (grid(["sat"], recipe=zinc.recipe, extractor=e) for e in ("subtree", "subgraph"))
    size = sum(parameter.numel() for parameter in ManyGraphModel(config, zinc, CPU).parameters())
    assert size == pytest.approx(525_000, rel=0.01)
    assert (config.dropout, subgraph.dropout) == (0.3, 0.2)
    assert [(zinc.split(0) == part).sum() for part in ("train", "val", "test")] == [10_000, 1000, 1000]
