"""Rebuilt models against the same models written out by hand, on one graph and on sets of graphs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from checks.written_out import WrittenOut
from scipy import sparse
from torch_geometric.data import Data
from torch_geometric.transforms import AddRandomWalkPE

import attention_capture as ac
import netsci
from attention_capture.builtin.rebuilding import saved_set
from attngraph_store.hdf5.reader import read_record
from attngraph_store.records.reruns import Change
from attngraph_store.support.errors import AttngraphError, UsageError
from examples import graph_set

GRAPHS = graph_set(40)
SET_MODELS = {
    "sc": {"variant": "sc", "heads": 1},
    "sl": {"variant": "sl", "readout": "sum"},
    "dlb": {"variant": "dlb"},
    "dl": {"variant": "dl", "readout": "cls"},
    "sat": {"variant": "sat", "readout": "cls"},
    "sat-rwpe": {"variant": "sat", "positions": "rwpe"},
}


def trained(folder, metric="accuracy", split="test", **options):
    rng = np.random.default_rng(0)
    targets = {
        "accuracy": lambda graph: graph["y"],
        "balanced_accuracy": lambda graph: rng.integers(3, size=len(graph["x"])),
        "rocauc": lambda graph: rng.permutation(2),
        "mae": lambda graph: [len(graph["x"])],
    }[metric]
    graphs = [{**dict(graph), "y": targets(graph)} for graph in GRAPHS]
    config = ac.Config(**{"layers": 2, "heads": 2, "width": 8, "epochs": 3, "learning_rate": 0.03} | options)
    return ac.capture(ac.GraphSet.from_pyg("kinds", graphs, metric=metric), config, folder, split=split)


def assert_like_written_out(path):
    model, graph = ac.rebuild(path), read_record(path).graph
    stock = [WrittenOut(path, sample) for sample in range(graph.samples)]
    rng = np.random.default_rng(0)
    masked, pairs = rng.random(graph.size) < 0.4, rng.random((graph.size, graph.size)) < 0.3
    for options, stock_options in (
        ({}, lambda nodes: {}),
        ({"masked_keys": masked}, lambda nodes: {"allowed": ~masked[nodes]}),
        ({"kept_pairs": sparse.csr_array(pairs)}, lambda nodes: {"allowed": pairs[nodes][:, nodes]}),
        ({"prior": True}, lambda nodes: {"prior": True}),
        ({"silenced": [(1, 0)]}, lambda nodes: {"silenced": [(1, 0)]}),
    ):
        expected = torch.cat([each.outputs(each.embedded(), **stock_options(each.nodes)) for each in stock])
        np.testing.assert_allclose(model._logits(**options), expected, atol=1e-4, rtol=1e-4)
    for each in stock:
        expected = each.influence()
        found = model.influence(each.nodes[: len(expected)])
        np.testing.assert_allclose(found[:, : len(each.nodes)], expected, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("variant", ["sc", "sl", "dlb", "dl", "sat"])
def test_knockouts_and_influence_on_one_graph_equal_those_of_the_model_written_out(study, variant):
    [path] = study.glob(f"planted-n60-{variant}-2L?H-seed0.h5")
    assert_like_written_out(path)


@pytest.mark.parametrize("name", SET_MODELS)
def test_knockouts_and_influence_on_a_set_equal_those_of_the_model_written_out(tmp_path, name):
    assert_like_written_out(trained(tmp_path, **SET_MODELS[name]))


@pytest.mark.parametrize("metric", ["balanced_accuracy", "rocauc", "mae"])
def test_every_task_is_rebuilt_with_its_own_score(tmp_path, metric, monkeypatch):
    monkeypatch.setattr(saved_set, "_PAIRS_A_BATCH", 150)  # several batches
    path = trained(tmp_path, metric, variant="sat")
    assert_like_written_out(path)
    outcome = ac.rebuild(path).outcome(Change())
    assert outcome.score == pytest.approx(netsci.load(path).provenance["scores"][f"test_{metric}"], abs=1e-5)
    assert not outcome.moved.any()


@pytest.mark.parametrize(
    "options",
    [{"gnn": "pna"}, {"gnn": "gine", "extractor": "subgraph"}, {"k": 0, "direction": "in"}],
    ids=str,
)
def test_every_extractor_is_rebuilt_from_the_file_alone(tmp_path, options):
    path = trained(tmp_path, "mae", variant="sat", **options)
    saved = netsci.load(path).sample_data["prediction"]
    np.testing.assert_allclose(ac.rebuild(path).predict()[:, 0], saved, atol=1e-4)


def test_a_set_whose_weights_were_altered_is_refused(tmp_path):
    record = read_record(trained(tmp_path, "mae", variant="sat"))
    arrays = {**record.arrays, "weights/predict.2.bias": record.arrays["weights/predict.2.bias"][...] + 0.1}
    netsci.Run(replace(record, arrays=arrays)).save(tmp_path / "altered.h5")
    with pytest.raises(AttngraphError, match="does not give the saved predictions for 4 graphs"):
        ac.rebuild(tmp_path / "altered.h5")


def test_removed_nodes_leave_with_their_edges_and_positions_are_encoded_anew(tmp_path):
    path = trained(tmp_path, variant="sat", positions="rwpe", readout="cls")
    graph = read_record(path).graph
    removed = np.isin(np.arange(graph.size), graph.sample_starts)
    outcome = ac.rebuild(path).outcome(Change(removed=removed))
    for sample in range(graph.samples):
        whole, rest = WrittenOut(path, sample), WrittenOut(path, sample, ~removed[graph.sample_nodes(sample)])
        smaller = Data(edge_index=rest.adjacency.nonzero().T, num_nodes=len(rest.nodes))
        positions = AddRandomWalkPE(16)(smaller).random_walk_pe
        [before], [after] = whole.outputs(whole.embedded()), rest.outputs(rest.embedded(positions))
        fall = (before.softmax(0) - after.softmax(0))[before.argmax()]
        assert outcome.fall[sample] == pytest.approx(float(fall), abs=1e-5)
        assert outcome.flipped[sample] == (before.argmax() != after.argmax())


def test_heads_are_ranked_by_the_gradient_of_each_graphs_top_logit(tmp_path):
    path = trained(tmp_path, variant="dl", readout="cls")
    graph, found = read_record(path).graph, ac.rebuild(path).head_gradients(0)
    squares = np.zeros(2)
    for sample in range(graph.samples):
        stock, gates = WrittenOut(path, sample), torch.ones(2, dtype=torch.double, requires_grad=True)
        attend = stock.attend
        stock.attend = lambda name, *rest, attend=attend, gates=gates: attend(
            name, *rest[:-1], gates[:, None, None] if name.startswith("layers.0") else rest[-1]
        )
        squares += torch.autograd.grad(stock.outputs(stock.embedded()).max(), gates)[0].numpy() ** 2
    np.testing.assert_allclose(found.importance[0], np.sqrt(squares), rtol=1e-3)
    assert found.readouts.tolist() == (graph.offsets[1:] - 1).tolist()
    assert (ac.rebuild(trained(tmp_path, variant="dl")).head_gradients(0).readouts == -1).all()


def test_keys_are_taken_as_indices_a_mask_or_names(dl_file):
    model, mask = ac.rebuild(dl_file), np.isin(np.arange(60), [7, 30])
    expected = model._logits([7, 30])
    assert torch.equal(model._logits(mask), expected) and torch.equal(model._logits(["7", "30"]), expected)
    assert not torch.equal(model._logits([0, 1]), expected)


def test_in_a_set_indices_count_within_each_graph(tmp_path):
    path = trained(tmp_path, variant="dl", readout="cls")
    model, graph = ac.rebuild(path), read_record(path).graph
    firsts = np.isin(np.arange(graph.size), graph.sample_starts)
    assert torch.equal(model._logits([0]), model._logits(firsts))
    assert torch.equal(model._logits("[CLS]"), model._logits(graph.node_data["extra_token"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"masked_keys": [60]}, "node 60 is out of range"),
        ({"masked_keys": [1.5]}, "whole number"),
        ({"masked_keys": [True, False]}, "each of the 60 nodes"),
        ({"masked_keys": ["nobody"]}, "no node is named"),
        ({"silenced": [(1.7, 0)]}, "whole number, not 1.7"),
        ({"silenced": [(0, 2)]}, "head 2 is out of range"),
        ({"silenced": (1, 0)}, r"\(layer, head\) pairs"),
        ({"kept_pairs": sparse.eye_array(3)}, "60 by 60"),
    ],
)
def test_what_names_no_node_or_head_is_refused(dl_file, options, message):
    with pytest.raises(UsageError, match=message):
        ac.rebuild(dl_file).predict(**options)
