"""`verify` on sets of graphs: a planted motif that decides the class, and every kind of task."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from checks.test_rebuild import trained
from checks.written_out import WrittenOut

import attention_capture as ac
import netsci
from attngraph_store.records.reruns import Change
from attngraph_store.support.errors import UndefinedError
from examples import normalised
from netsci.causal.chance import p_value

SIZE = 10


@pytest.fixture(scope="module")
def motif_run(tmp_path_factory):
    """Paths of ten nodes. One node of each, the motif, is of kind 3 or 4, which is the graph's class."""
    rng, graphs = np.random.default_rng(0), []
    path = np.array([np.arange(SIZE - 1), np.arange(1, SIZE)])
    for label in np.arange(200) % 2:
        kinds = rng.permutation([*rng.integers(3, size=SIZE - 1), 3 + label])
        graphs.append({"x": kinds, "edge_index": np.hstack([path, path[::-1]]), "y": label})
    data = ac.GraphSet.from_pyg("planted", graphs)
    data = replace(data, graph=replace(data.graph, node_data={"motif": data.features[:, 0] >= 3}))
    options = {"k": 0, "readout": "cls", "width": 16, "heads": 2, "dropout": 0, "batch_size": 32}
    config = ac.Config(variant="sat", epochs=12, learning_rate=0.01, **options)
    file = ac.capture(data, config, tmp_path_factory.mktemp("motif"))
    netsci.verify(netsci.load(file), ac.rebuild(file))
    return file


def test_removing_the_node_that_decides_costs_the_prediction_and_removing_others_does_not(motif_run):
    results = netsci.load(motif_run).verification
    fall = results.deletion[results.deletion.share == 0.1].groupby("ranking").fall.first()
    motif = results.deletion.set_index("ranking").fall
    assert results.accuracy == 1 and motif["motif"] > 0.3 > 0.02 > abs(motif["not_motif"])
    assert fall["random"] < fall["product"] / 2


def test_the_deletion_test_removes_the_nodes_that_each_ranking_puts_first(motif_run):
    run, falls = netsci.load(motif_run), {"last_layer": [], "influence": []}
    for sample in range(run.samples):
        rows = {
            "last_layer": run.graph(sample=sample, layer=0).to_numpy()[-1],
            "influence": run.graph(sample=sample, aggregate="influence").to_numpy()[-1],
        }
        for ranking, row in rows.items():
            kept = ~np.isin(np.arange(SIZE + 1), np.argsort(-row[:SIZE])[:5])
            whole, rest = WrittenOut(motif_run, sample), WrittenOut(motif_run, sample, kept)
            before, after = (each.outputs(each.embedded())[0].softmax(0) for each in (whole, rest))
            falls[ranking].append(float((before - after)[before.argmax()]))
    table = run.verification.deletion.query("share == 0.5").set_index("ranking")
    for ranking, expected in falls.items():  # nodes of one kind tie, and are alike to this model
        assert table.fall[ranking] == pytest.approx(np.mean(expected), abs=1e-4)
        assert table.fall_error[ranking] == pytest.approx(np.std(expected, ddof=1) / 20**0.5, abs=1e-4)


def test_motif_scores_come_from_influence_beside_those_from_attention(attngraph, motif_run, tmp_path):
    shares = []
    for sample in range(20):
        marks = netsci.load(motif_run).graph(sample=sample).node_data["motif"]
        influence = WrittenOut(motif_run, sample).influence()[0]
        shares.append(influence[marks].sum() / influence[:SIZE].sum())
    [row] = json.loads(attngraph("report", motif_run, "--only", "motifs", "--format", "json").out)
    assert row["motif_share_influence"] == pytest.approx(np.mean(shares), abs=1e-4)
    [row] = json.loads(attngraph("report", motif_run, "--aggregate", "influence", "--format", "json").out)
    assert row["motif_share"] == pytest.approx(np.mean(shares), abs=1e-4) and row["self_loop_mass"] is None
    unverified = shutil.copy(motif_run, tmp_path)
    assert "influence" not in attngraph("report", unverified, "--only", "motifs", "--format", "csv").out


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "rocauc", "mae"])
def test_the_command_verifies_every_task_and_every_command_finds_the_results(attngraph, tmp_path, metric):
    path = trained(tmp_path, metric, split="all", variant="sat")
    done = attngraph("verify", path, "--rows", 12)
    assert done.status == 0 and f"test {metric}" in done.out and "removed by" in done.out
    run = netsci.load(path)
    assert len(run.verification.rows) == 12 and repr(run.verification) in done.out
    assert "Verified" in attngraph("report", path).out
    for aggregate in ("influence", "fitted"):
        assert attngraph("report", path, "--aggregate", aggregate, "--only", "centrality").status == 0
    assert attngraph("nodes", path, "--aggregate", "influence").status == 0
    assert "Do the predictions depend on it?" in netsci.html_report(path, only="self_loops")


def test_a_pooled_readout_is_one_row_that_every_node_shares(tmp_path):
    path = trained(tmp_path, variant="dl", readout="mean", split="all")
    results, run = netsci.verify(netsci.load(path), ac.rebuild(path), rows=3), netsci.load(path)
    samples, distances = np.searchsorted(run._record.graph.offsets, results.rows), []
    for sample in samples:
        true = normalised(WrittenOut(path, sample).influence())
        influence = run.graph(sample=sample, aggregate="influence")
        np.testing.assert_allclose(influence.to_numpy(), true.repeat(influence.size, 0), atol=1e-5)
        distances.append(np.abs(run.graph(sample=sample).to_numpy().mean(axis=0) - true).sum() / 2)
    assert results.readout.distance[0] == pytest.approx(np.mean(distances), abs=1e-5)
    with pytest.raises(UndefinedError, match="no influence in sample"):
        run.graph(sample=min(set(range(4)) - set(samples)), aggregate="influence")


def test_of_many_heads_the_leading_ones_are_silenced_and_it_says_so(tmp_path):
    path = trained(tmp_path, variant="dl", layers=4, heads=8, epochs=0)
    model = ac.rebuild(path)
    results = netsci.verify(netsci.load(path), model)
    moved = results.knockouts.query("knockout == 'head'").moved
    of_all = [model.outcome(Change(silenced=[divmod(head, 8)])).moved.mean() for head in range(32)]
    assert len(moved) == 8 and moved.mean() > 1.5 * np.mean(of_all)
    assert "The 32 heads were ranked by gradient" in repr(results)


def test_the_p_of_many_samples_is_that_of_a_sign_test():
    wins = np.array([[1, 1, 1, 1, 0], [0, 0, 0, 0, 1]])  # 4 or more of 5 coins: 6 in 32
    assert p_value(wins, np.random.default_rng(0)) == pytest.approx(6 / 32, abs=0.03)
    assert p_value(np.array([[3], [1], [3], [5]]), np.random.default_rng(0)) == 3 / 4


def test_a_set_that_the_first_release_wrote_is_verified(attngraph, tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "release" / "version1" / "many.h5", tmp_path)
    assert "gives the saved predictions" in attngraph("verify", path).out
