"""The checks can tell a model that needs its attention from one that does not."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from checks.written_out import WrittenOut

import attention_capture as ac
import netsci
from attngraph_store.hdf5.reader import read_record
from examples import normalised

KEYS, NODES = 4, 200


def verified(path, **options):
    return netsci.verify(netsci.load(path), ac.rebuild(path), **options)


def copied(path, folder):
    return shutil.copy(path, folder / path.name)


def keyed_task():
    """Each node points to one of four key nodes, and only the key's features hold the class of its nodes.

    A model could learn by heart which key means which class. It cannot learn who points where: that is in
    the edges alone, so the class has to come through attention.
    """
    rng = np.random.default_rng(0)
    labels = np.arange(NODES) % KEYS
    features = np.zeros((NODES, KEYS + 2))
    features[:KEYS, :KEYS], features[:KEYS, KEYS], features[KEYS:, -1] = np.eye(KEYS), 1, 1
    decoys = rng.integers(KEYS, NODES, (5, NODES))
    edges = np.array([np.tile(np.arange(NODES), 6), np.concatenate([labels, *decoys])])
    return ac.Dataset("keyed", features, labels, edges)


def test_key_nodes_are_found_and_masking_them_destroys_accuracy(tmp_path):
    config = ac.Config(variant="sl", width=32, epochs=150, learning_rate=0.01, dropout=0.1)
    path = ac.capture(keyed_task(), config, tmp_path)
    assert sorted(netsci.reference_nodes(netsci.load(path).graph(), odds_ratio=3)) == [*range(KEYS)]
    results = verified(path)
    accuracy = results.knockouts.set_index("knockout").accuracy
    assert results.accuracy > 0.95 and accuracy["random"] > 0.95 and accuracy["references"] < 0.4
    influence = netsci.load(path).graph(aggregate="influence")
    assert sorted(np.argsort(-netsci.in_strength(influence))[:KEYS]) == [*range(KEYS)]


def test_a_task_of_own_features_shows_no_effect(tmp_path):
    labels, rng = np.arange(NODES) % 4, np.random.default_rng(0)
    data = ac.Dataset("own", 3 * np.eye(4)[labels], labels, rng.integers(NODES, size=(2, 600)))
    path = ac.capture(data, ac.Config(variant="dl", width=32, learning_rate=0.01), tmp_path)
    results = verified(path)
    assert results.accuracy == 1
    assert not results.knockouts.accuracy_change.any()
    influence = netsci.load(path).graph(aggregate="influence").to_numpy()
    assert influence.argmax(axis=1).tolist() == [*range(NODES)]


def test_the_scores_against_influence_are_total_variation_and_spearmans(dl_file, tmp_path):
    from scipy.stats import spearmanr

    path = copied(dl_file, tmp_path)
    results, run = verified(path, rows=7), netsci.load(path)
    true, rollout = (run.graph(aggregate=how).to_numpy()[results.rows] for how in ("influence", "rollout"))
    scores = results.influence.set_index("aggregate").loc["rollout"]
    assert scores.distance == pytest.approx(np.abs(true - normalised(rollout)).sum() / 2 / 7, abs=1e-6)
    assert scores.correlation == pytest.approx(
        np.mean([spearmanr(*p)[0] for p in zip(true, rollout, strict=True)]), abs=1e-3
    )


def test_results_stay_beside_their_run_and_only_that_run(attngraph, study, tmp_path):
    for path in study.glob("*seed0.h5"):
        copied(path, tmp_path)
    first = attngraph("verify", ".")
    assert (first.status, first.out.count("gives the saved predictions")) == (0, 5)
    again = attngraph("verify", ".")
    assert again.out == first.out and "already" in again.err
    run = "planted-n60-dl-2L2H-seed0.h5"
    assert "Verified: test accuracy moves" in attngraph("report", run).out
    assert attngraph("export", run, "--aggregate", "influence", "-o", "influence.graphml").status == 0
    shutil.copy(study / run.replace("seed0", "seed1"), run)
    [row] = json.loads(attngraph("report", run, "--only", "knockouts", "--format", "json").out)
    assert row["knockout_prior_change"] is None and "another run" in row["notes"]


def test_runs_that_cannot_be_rebuilt_say_why(attngraph, dl_file):
    from dataclasses import replace

    netsci.from_arrays([np.eye(3)]).save("imported.h5")
    assert "holds no model" in attngraph("verify", "imported.h5").err
    record = read_record(dl_file)
    arrays = {**record.arrays, "weights/classify.weight": -record.arrays["weights/classify.weight"][...]}
    netsci.Run(replace(record, arrays=arrays)).save("altered.h5")
    assert "does not give the saved predictions" in attngraph("verify", "altered.h5").err


def test_sampled_influence_is_compared_on_measured_rows_and_has_no_whole_graph_measures(study, tmp_path):
    one, other = (copied(study / f"planted-n60-dl-2L2H-seed{seed}.h5", tmp_path) for seed in range(2))
    verified(one)
    rows = verified(other, rows=7).rows
    whole, sampled = (netsci.load(path).graph(aggregate="influence") for path in (one, other))
    expected = np.abs(whole.to_numpy() - sampled.to_numpy())[rows].sum() / 2 / 7
    assert netsci.compare(one, other, aggregate="influence").between == pytest.approx(expected, abs=1e-5)
    assert netsci.node_table(sampled)[["pagerank", "hub", "community"]].isna().all(axis=None)


def test_a_near_aggregate_is_trusted_given_rows_enough_and_a_far_one_is_not(study, tmp_path):
    """The distances are taken from the models written out. With one row there is no fit to take the lead."""

    def distance_of_rollout(path, results):
        true = normalised(WrittenOut(path).influence()[results.rows])
        rollout = normalised(netsci.load(path).graph(aggregate="rollout").to_numpy()[results.rows])
        return np.abs(true - rollout).sum(axis=1).mean() / 2

    constant = copied(study / "planted-n60-sc-2L1H-seed0.h5", tmp_path)
    results = verified(constant, rows=1)
    assert distance_of_rollout(constant, results) < 0.25 and results.nearest == "rollout"
    assert results.trusted is None and "Too few rows" in repr(results)
    results = verified(constant, overwrite=True)
    assert distance_of_rollout(constant, results) < 0.25 and results.trusted in ("rollout", "fitted")
    assert results.attention_adds is False  # its attention is its prior

    far = ac.capture(keyed_task(), ac.Config(variant="dl", layers=3, width=16, epochs=0), tmp_path)
    results = verified(far, rows=1)
    assert distance_of_rollout(far, results) > 0.25 and results.trusted is None
    assert "Trust none" in repr(results) and "No aggregate was fitted" in repr(results)


def test_results_of_the_first_release_stay_readable_and_say_what_they_lack(attngraph):
    old = Path(__file__).parents[1] / "release" / "version1" / "dense.h5"
    assert "Trust" in repr(netsci.load(old).verification)
    assert "verify it again" in attngraph("report", old, "--aggregate", "fitted").err


def test_earlier_results_are_refused_before_the_work_unless_they_are_of_another_run(study, tmp_path):
    path = copied(study / "planted-n60-dl-2L2H-seed0.h5", tmp_path)
    verified(path, rows=1)
    model = ac.rebuild(path)
    model.outcome = lambda change: pytest.fail("the model was run")
    with pytest.raises(netsci.AttngraphError, match="overwrite"):
        netsci.verify(netsci.load(path), model)
    shutil.copy(study / "planted-n60-dl-2L2H-seed1.h5", path)
    assert len(verified(path, rows=2).rows) == 2


def test_the_file_of_results_is_no_run_and_its_damage_has_its_own_advice(attngraph, dl_file, tmp_path):
    verified(path := copied(dl_file, tmp_path), rows=1)
    results = path.with_suffix(".verify")
    assert len(json.loads(attngraph("report", path, results, "--format", "json").out)) == 1
    assert "holds the results of verify" in attngraph("report", results).err
    assert "not of this one" in attngraph("report", path, "--min-excess", 0.9).out
    truncated = results.read_bytes()[:3000]
    results.unlink()  # HDF5 would answer for the same file from a handle that is not collected yet
    results.write_bytes(truncated)
    report = attngraph("report", path, "--format", "json")
    [row] = json.loads(report.out)
    assert (report.status, row["knockout_prior_change"]) == (0, None)
    assert row["self_loop_mass"] == pytest.approx(netsci.metrics(dl_file).self_loop_mass[0])
    assert "truncated: delete it, or verify with --overwrite" in row["notes"]
    assert attngraph("report", path, "-o", "page.html").status == 0
    assert "truncated: delete it" in attngraph("verify", path).err
    assert results.read_bytes() == truncated
