"""`verify` claims only what it measured, in text, page and tables, and in results that were saved earlier."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from checks.test_rebuild import trained
from checks.test_replay import row_norms
from checks.written_out import WrittenOut
from own.layers import EDGES, Calls, Written, small_graphs
from scipy.linalg import block_diag
from torch import nn
from torch_geometric import nn as gnn

import attention_capture as ac
import netsci
from attngraph_store.support.errors import UndefinedError
from benchmarks import calibration_verify as calibration

RELEASE = Path(__file__).parents[1] / "release"


def words(text):
    return " ".join(str(text).split())


def gps(pooled):
    def states(self, data):
        return self.second(self.first(data.x, data.edge_index, data.batch), data.edge_index, data.batch)

    def forward(self, data):
        return (
            self.head(gnn.global_mean_pool(states(self, data), data.batch)) if pooled else states(self, data)
        )

    first, second = (gnn.GPSConv(8, gnn.GCNConv(8, 8), heads=2) for _ in range(2))
    return Calls(forward, first=first, second=second, head=nn.Linear(8, 2)), states


def test_on_a_graph_task_the_stated_error_is_that_of_node_on_node(replayed, attngraph):
    (model, states), batch = gps(pooled=True), small_graphs(6, 7, 8, 9)
    run, replay = replayed(model, (batch,), logits=lambda output: output)
    results = netsci.verify(run, replay)
    true = row_norms(lambda x: states(model, batch.clone().update({"x": x})), batch.x)
    errors = {}
    for how in ("rollout", "fitted"):
        graphs = (run.graph(sample=s, aggregate=how).to_numpy() for s in range(4))
        errors[how] = np.abs(block_diag(*graphs) - true).sum(axis=1).mean() / 2
    stated = results.influence.set_index("aggregate").distance
    assert stated.rollout == pytest.approx(errors["rollout"], abs=1e-4)
    assert stated.fitted == pytest.approx(errors["fitted"], abs=0.03)
    row = netsci.metrics(run, aggregate="fitted").iloc[0]
    assert row.self_loop_mass == pytest.approx(np.diag(true).mean(), abs=0.05)
    assert row.readout_distance_rollout == results.readout.distance[1] != stated.rollout
    report = words(attngraph("report", run.path, "--aggregate", "rollout").out)
    assert f"This graph misplaces {errors['rollout']:.0%} of a node's" in report


def test_a_built_in_graph_classifier_is_scored_on_its_last_layers_output(tmp_path):
    path = trained(tmp_path, variant="dl", readout="mean", split="all")
    model, stock = ac.rebuild(path), WrittenOut(path, 1)
    start, stop = netsci.load(path)._record.graph.offsets[1:3]
    found = model.last_states().influence_rows(np.arange(start, stop), seed=0)[:, : stop - start]
    np.testing.assert_allclose(
        found / found.sum(1)[:, None], row_norms(stock.states, stock.embedded()), atol=1e-5
    )


def test_without_last_states_there_is_no_verdict_and_no_fit(replayed, attngraph):
    def forward(self, x):
        x = self.layer(x)
        return self.pool(x[:, :1], x, x)[0][:, 0]

    model = Calls(forward, layer=Written(), pool=nn.MultiheadAttention(8, 2, batch_first=True))
    run, replay = replayed(model, (torch.randn(3, 5, 8),), logits=lambda output: output)
    results = netsci.verify(run, replay)
    assert (results.nearest, results.trusted, results.attention_adds) == (None, None, None)
    assert results.influence.distance.isna().all() and results.readout.distance.notna().any()
    [row] = json.loads(attngraph("report", run.path, "--format", "json").out)
    assert row["influence_distance_product"] is None and "found no last node states" in row["notes"]
    with pytest.raises(UndefinedError, match="found no last node states"):
        run.graph(sample=0, aggregate="fitted")
    assert "Trust " not in netsci.html_report(run, only="self_loops")


def test_results_that_scored_only_the_readout_make_no_claim_about_nodes(attngraph):
    """earlier/many.verify was written by version 0.1.0, which said to trust the mean."""
    shutil.copy(Path(__file__).parent / "earlier" / "many.verify", ".")
    path = shutil.copy(RELEASE / "version1/many.h5", ".")
    results = netsci.load(path).verification
    assert results.trusted is None and results.readout.set_index("aggregate").distance.fitted < 0.25
    row = netsci.metrics(path, aggregate="fitted").iloc[0]
    assert (
        row[["self_loop_mass", "modularity", "influence_distance_fitted", "trusted_aggregate"]].isna().all()
    )
    report = attngraph("report", path, "--aggregate", "fitted").out
    for shown in (results, report, netsci.html_report(path), netsci.html_report(path, aggregate="fitted")):
        assert not any(
            claim in words(shown) for claim in ("Trust mean", "graph misplaces", "Without learned")
        )
    with pytest.raises(UndefinedError, match="only the readout"):
        netsci.routes(netsci.load(path), 0, 1, sample=0, aggregate="fitted")


def test_a_part_of_the_model_is_not_given_the_error_of_the_whole(attngraph, dl_file, tmp_path):
    path = shutil.copy(dl_file, tmp_path)
    netsci.verify(netsci.load(path), ac.rebuild(path), rows=2)
    assert "This graph misplaces" in words(attngraph("report", path).out)
    for options in (
        ("--layer", 0),
        ("--aggregate", "rollout", "--residual", 0.1),
        ("--combine-heads", "max"),
    ):
        done = attngraph("report", path, *options)
        assert done.status == 0 and "This graph misplaces" not in words(done.out)


def test_attention_whose_output_is_zero_gets_no_credit(replayed, attngraph):
    model, _ = gps(pooled=False)
    for layer in (model.first, model.second):
        layer.attn.out_proj.weight.data.zero_()
    run, replay = replayed(model, (small_graphs(24),), saving={"direction": "in"})
    results = netsci.verify(run, replay)
    distance = results.influence.set_index("aggregate").distance
    assert distance.fitted == pytest.approx(distance.prior_fitted, abs=0.01) and distance.uniform > 0.5
    assert results.attention_adds is False and "leading heads" not in repr(results)
    for shown in (results, attngraph("report", run.path).out, netsci.html_report(run, only="self_loops")):
        assert "attention adds nothing" in words(shown)


def test_accuracy_is_called_a_test_accuracy_only_on_a_test_split(replayed, attngraph):
    model, labels = gnn.GAT(8, 8, 2, 3, heads=2), [0, 1, 2, 0, 1]
    options = {"logits": lambda output: output, "score": lambda output: output.mean()}
    split = {"node_data": {"split": np.array(["train", "train", "test", "test", "val"])}}
    for saving, part in (({}, "all"), (split, "test")):
        run, replay = replayed(
            model, (torch.randn(5, 8), EDGES), saving={"labels": labels} | saving, **options
        )
        results = netsci.verify(run, replay, overwrite=True)
        assert netsci.metrics(run).knockout_split[0] == part
        reports = [attngraph("report", run.path, *only).out for only in ((), ("--only", "knockouts"))]
        for shown in map(words, (results, reports[0], netsci.html_report(run))):
            assert ("test accuracy" in shown, "accuracy on all labels" in shown) == (
                part == "test",
                part == "all",
            )
        assert "test accuracy" not in reports[1] and "test score" not in words(results)


def test_runs_whose_names_differ_after_the_last_dot_keep_their_own_results(attngraph, study, tmp_path):
    names = {"lr0.01": 2, "lr0.001": 3, "lr0.h5": 4, "lr0": 5}
    for (name, rows), source in zip(names.items(), sorted(study.glob("*seed0.h5")), strict=False):
        assert attngraph("verify", shutil.copy(source, name), "--rows", rows).status == 0
    assert {name: len(netsci.load(name).verification.rows) for name in names} == names
    assert len(netsci.metrics(sorted(Path().glob("lr0*")), only="knockouts")) == 4


def test_results_under_the_earlier_name_are_found_and_never_replaced_by_another_runs(attngraph, dl_file):
    shutil.copy(RELEASE / "version1/dense.h5", "run.hdf5")
    shutil.copy(RELEASE / "version1/dense.verify", "run.verify")
    done = attngraph("verify", shutil.copy(dl_file, "run.h5"), "--overwrite")
    assert done.status == 1 and "holds the results of run.hdf5" in done.err
    assert netsci.metrics("run.hdf5").knockout_prior_change[0] == pytest.approx(-1 / 6)


def test_results_in_another_folder_follow_the_run(dl_file, tmp_path):
    run = netsci.load(dl_file)
    results = netsci.verify(run, ac.rebuild(dl_file), rows=2, folder=tmp_path / "elsewhere")
    assert netsci.metrics(run).influence_distance_product[0] == pytest.approx(results.influence.distance[0])
    assert netsci.metrics(run, aggregate="fitted", only="self_loops").self_loop_mass[0] > 0
    assert "Do the predictions depend on it?" in netsci.html_report(run, only="self_loops")


@pytest.mark.parametrize("design", ["8 nodes, 1 chosen", "3 samples of 8 to 100"])
def test_nodes_like_any_others_seldom_get_a_small_p(design):
    """Of 100 trials at 5%, 12 or more are alarms with a chance of 0.004."""
    assert max(calibration.chosen_nodes_rates("heavy-tailed", design, False, 100).values()) < 0.12


def test_planted_nodes_get_a_small_p():
    assert min(calibration.chosen_nodes_rates("dense", "3 samples of 8 to 100", True, 10).values()) >= 0.9


@pytest.mark.parametrize("kind", ["narrow", "skewed", "all or nothing"])
def test_an_error_just_over_a_quarter_is_seldom_trusted_and_a_small_one_is(kind):
    assert max(calibration.trust_rate(kind, rows, 0.251, 1000) for rows in (2, 9, 32, 128)) <= 0.07
    assert calibration.trust_rate(kind, 128, 0.08, 100) > 0.95


def test_attention_is_credited_where_the_model_uses_it_and_not_elsewhere():
    assert (
        calibration.credit_rate("causal", True, 2) == 1 and calibration.credit_rate("causal", False, 4) == 0
    )
