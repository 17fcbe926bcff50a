"""Training on sets of graphs, their loaders, and the files that come of them."""

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import special
from sklearn import metrics as sklearn
from torch_geometric.data import Data
from torch_geometric.datasets import TUDataset

import netsci
from attention_capture import Config, GraphSet, capture, generated_graphs, grid, load_dataset, planted_graph
from attention_capture.builtin.batches import Batcher
from attention_capture.builtin.models.many_graphs import ManyGraphModel
from attention_capture.builtin.training import epochs
from attention_capture.builtin.training.many_graphs import learning_rate_at
from attention_capture.builtin.training.objectives import score_of
from attngraph_store.hdf5.reader import read_record
from attngraph_store.support.errors import UsageError
from examples import graph_set
from netsci.measuring.metrics import measure_runs
from netsci.measuring.request import Request
from netsci.present.text.report import render_report
from netsci.runs.study import find_runs

GRAPHS = graph_set(100)
DATA = GraphSet.from_pyg("kinds", GRAPHS)


def quick(**options):
    return Config(**{"variant": "sat", "width": 16, "epochs": 2, "dropout": 0.1, "batch_size": 32} | options)


def test_the_file_holds_the_best_validation_model_with_its_attention_and_predictions(tmp_path):
    config = quick(layers=2, heads=2, readout="cls", epochs=12, learning_rate=0.01)
    path = capture(DATA, config, tmp_path, split="all")
    run, arrays = netsci.load(path), read_record(path).arrays
    curve, scores, table = arrays["curve/val_accuracy"][...], run.provenance["scores"], run.sample_data
    assert (scores["val_accuracy"], scores["best_val_epoch"]) == (curve.max(), curve.argmax() + 1)
    assert (
        scores["test_accuracy"] == (table["prediction"] == table["target"])[table["split"] == "test"].mean()
    )
    assert (table["prediction"] == table["target"]).mean() > 0.8
    model = ManyGraphModel(config, DATA, torch.device("cpu")).eval()
    model.load_state_dict(
        {k: torch.tensor(arrays[f"weights/{k}"][...]).view(v.shape) for k, v in model.state_dict().items()}
    )
    for sample in (0, 41, 99):
        trace, graph = [], run.graph(sample=sample, layer=1, head=1)
        outputs = model(Batcher(DATA, config, model.device).take(np.array([sample])), trace)
        assert outputs.argmax() == table["prediction"][sample]
        np.testing.assert_allclose(graph.to_numpy(), trace[1][0][1].rows(slice(None)), atol=1e-6)
        assert graph.node_names.tolist() == [*map(str, range(len(GRAPHS[sample]["x"]))), "[CLS]"]


def test_the_test_graphs_are_saved_by_default_with_their_edges_and_hop_prior(tmp_path):
    run = netsci.load(capture(DATA, quick(variant="dlb", epochs=0), tmp_path))
    assert run.sample_data["index"].tolist() == np.flatnonzero(DATA.split(0) == "test").tolist()
    for sample, index in enumerate(run.sample_data["index"]):
        network = nx.empty_graph(len(GRAPHS[index]["x"]), nx.DiGraph)
        network.add_edges_from(GRAPHS[index]["edge_index"].T.tolist())
        hops = nx.floyd_warshall_numpy(network)
        bias = np.where(np.isinf(hops), -10, 10 / np.maximum(hops, 1)) * (hops > 0)
        np.testing.assert_allclose(
            run.graph(sample=sample).prior.to_numpy(), special.softmax(bias, 1), rtol=1e-5
        )


@pytest.mark.parametrize("data", [DATA, planted_graph(40)], ids=["many graphs", "one graph"])
def test_a_stopped_training_resumes_to_the_same_result(tmp_path, monkeypatch, data):
    config, ran = quick(epochs=5, batch_size=32 if data is DATA else 128), []
    whole = read_record(capture(data, config, tmp_path / "whole"))

    def stop_once(steps, _):
        for epoch in steps:
            ran.append(epoch)
            if len(ran) == 4:
                raise KeyboardInterrupt
            yield epoch

    monkeypatch.setattr(epochs, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(epochs, "track", stop_once)
    with pytest.raises(KeyboardInterrupt):
        capture(data, config, tmp_path / "stopped")
    path = capture(data, config, tmp_path / "stopped")
    assert ran == [1, 2, 3, 4, 4, 5]
    assert list(path.parent.iterdir()) == [path]
    for name, array in read_record(path).arrays.items():
        np.testing.assert_array_equal(array[...], whole.arrays[name][...])


def test_regression_keeps_the_lowest_error_and_learns_a_sum(tmp_path):
    data = GraphSet.from_pyg("sums", [graph | {"y": graph["x"].sum()} for graph in GRAPHS], metric="mae")
    path = capture(data, quick(variant="gnn", readout="sum", epochs=30, learning_rate=0.01), tmp_path)
    row, errors = netsci.metrics(path).iloc[0], read_record(path).arrays["curve/val_mae"][...]
    assert netsci.load(path).provenance["scores"]["val_mae"] == pytest.approx(errors.min())
    assert (row.metric, row.notes) == ("mae", "this model has no attention")
    assert row.test_score < np.abs(data.targets - np.median(data.targets)).mean() / 2


def test_scores_equal_scikit_learn():
    rng = np.random.default_rng(0)
    classes, guesses = rng.choice(3, (2, 50), p=[0.7, 0.2, 0.1])
    assert score_of("balanced_accuracy", guesses, classes) == pytest.approx(
        sklearn.balanced_accuracy_score(classes, guesses)
    )
    predictions, targets = rng.random((50, 2)).round(1), rng.integers(2, size=(50, 2)).astype(float)
    for metric, expected in (
        ("rocauc", sklearn.roc_auc_score),
        ("mae", sklearn.mean_absolute_error),
        ("rmse", sklearn.root_mean_squared_error),
    ):
        partly_known = np.vstack([targets, [np.nan, np.nan]])
        found = score_of(metric, np.vstack([predictions, [9, 9]]), partly_known)
        assert found == pytest.approx(expected(targets, predictions))


def test_the_learning_rate_warms_up_and_then_falls_as_the_inverse_square_root():
    rates = [learning_rate_at(step, quick(warmup=100, learning_rate=1)) for step in (1, 50, 100, 400)]
    assert rates == pytest.approx([0.01, 0.5, 1, 0.5])


@pytest.mark.parametrize(("kind", "within", "between"), [("cluster", 0.55, 0.25), ("pattern", 0.5, 0.5)])
def test_generated_sets_have_their_edge_probabilities(kind, within, between):
    data, edges = generated_graphs(kind, 60), {True: [], False: []}
    for sample in range(60):
        labels, adjacency = data.targets[data.graph.sample_nodes(sample)], data.graph.sample(sample).adjacency
        counted = ~np.eye(len(labels), dtype=bool) & ((labels > 0) | (kind == "cluster"))
        for same in edges:
            edges[same].extend(adjacency.toarray()[counted & ((labels[:, None] == labels) == same)])
    assert (np.mean(edges[True]), np.mean(edges[False])) == pytest.approx((within, between), abs=0.02)
    if kind == "cluster":
        shown = data.features[:, 0] > 0
        assert (shown.sum(), (data.features[shown, 0] == data.targets[shown] + 1).all()) == (6 * 60, True)


def test_cluster_loads_through_pyg_and_trains_node_by_node(tmp_path):
    graph = Data(
        x=torch.eye(7)[[0, 3, 1]], edge_index=torch.tensor([[0, 1], [1, 0]]), y=torch.tensor([2, 2, 0])
    )
    raw = tmp_path / "GNNBenchmarkDataset/CLUSTER/raw"
    raw.mkdir(parents=True)
    torch.save([[graph.to_dict()] * count for count in (4, 2, 3)], raw / "CLUSTER_v2.pt")
    data = load_dataset("cluster", tmp_path)
    nodes = netsci.node_table(netsci.load(capture(data, quick(), tmp_path)).graph(sample=2))
    assert (data.features[:3, 0].tolist(), nodes.label.tolist()) == ([0, 3, 1], [2, 2, 0])


def test_the_motif_atoms_of_mutagenicity_are_those_that_luo_et_al_labelled(data_root):
    data = load_dataset("mutagenicity", data_root)
    marked_bonds = np.load(data_root / "TUDataset/Mutagenicity/edge_gt_pyg_order.npz")["edge_gt"] > 0
    motif = data.graph.node_data["motif"]
    assert np.flatnonzero(motif).tolist() == np.unique(data.graph.edges[:, marked_bonds]).tolist()
    has_motif = np.add.reduceat(motif, data.offsets[:-1]) > 0
    assert (data.samples, has_motif.sum(), (has_motif & (data.targets == 0)).sum()) == (4337, 1356, 1015)
    expected = TUDataset(data_root / "TUDataset", "Mutagenicity")[77]
    assert data.graph.sample(77).edges.tolist() == expected.edge_index.tolist()


@pytest.mark.parametrize(
    ("name", "graphs", "metric", "first_atoms"),
    [("ogbg-molbace", 1513, "rocauc", "O C C"), ("ogbg-molesol", 1128, "rmse", "O C C")],
)
def test_ogb_sets_load_twice_and_score_as_ogb_does(data_root, tmp_path, name, graphs, metric, first_atoms):
    data = load_dataset(name, data_root)
    assert (data.samples, data.metric, load_dataset(name, data_root).digest) == (graphs, metric, data.digest)
    assert data.graph.names[:3].tolist() == first_atoms.split()
    run = netsci.load(capture(data, quick(gnn="gine", k=1, epochs=1, batch_size=256), tmp_path))

    from ogb.graphproppred import Evaluator

    outcome = {"y_true": run.sample_data["target"][:, None], "y_pred": run.sample_data["prediction"][:, None]}
    assert run.provenance["scores"][f"test_{metric}"] == pytest.approx(Evaluator(name).eval(outcome)[metric])


def test_only_models_that_reach_a_token_without_edges_read_out_through_it():
    readouts = {config.variant: config.readout for config in grid(recipe={"readout": "cls"})}
    assert readouts == {"sc": "mean", "sl": "mean", "dlb": "mean", "dl": "cls", "sat": "cls"}


def test_a_study_says_in_which_training_option_its_rows_differ(tmp_path):
    paths = [capture(DATA, quick(epochs=0, batch_size=size), tmp_path / str(size)) for size in (8, 16)]
    text = render_report(measure_runs(find_runs(paths), Request.of(by="config", only="self_loops")), "text")
    assert " batch_size=8 " in text
    assert " batch_size=16 " in text


def test_seeds_that_saved_different_graphs_are_not_averaged(tmp_path):
    paths = [capture(DATA, quick(epochs=0, seed=seed), tmp_path) for seed in (0, 1)]
    with pytest.raises(UsageError, match='`split="all"`'):
        netsci.average_runs(paths)
