"""The fitted aggregate: against planted mixtures, finite differences, and rows that it did not see."""

import json
import shutil

import numpy as np
import pytest
import torch
from checks.written_out import WrittenOut
from scipy.optimize import approx_fprime

import attention_capture as ac
import netsci
from attngraph_store.hdf5.reader import read_record
from attngraph_store.records.reruns import Probes
from attngraph_store.support.errors import UsageError
from examples import normalised
from netsci.causal import fitting as training
from netsci.causal.examples import Example, HeldLayer, StreamedLayer
from netsci.causal.solver import Objective, flows, solve
from netsci.core.workspace import Workspace
from netsci.runs.results.calibration import FIRST_COEFFICIENTS
from netsci.runs.results.channels import Channels, Mixture
from netsci.runs.results.probing import SampleProbes, group_nodes

SIZE, WORKSPACE = 30, Workspace("1GB", 30)
ATTENTION = np.random.default_rng(0).dirichlet(np.full(SIZE, 0.2), (2, 3, SIZE))  # layers, heads, rows, keys


def example(influence, probes=None, kind=HeldLayer):
    record = netsci.from_arrays(list(ATTENTION))._record
    layers = [kind(Channels.of(layer, record.graph), WORKSPACE) for layer in record.layers]
    return Example(layers, probes, np.arange(SIZE), normalised(influence))


def distance(first, second):
    return np.abs(normalised(first) - normalised(second)).sum(axis=1).mean() / 2


@pytest.fixture(scope="module")
def verified(study, tmp_path_factory):
    """Each variant with 24 of its 60 rows measured. Read only."""
    folder, paths = tmp_path_factory.mktemp("fitted"), {}
    for variant in ("sc", "sl", "dlb", "dl", "sat"):
        [source] = study.glob(f"*-{variant}-*seed0.h5")
        paths[variant] = shutil.copy(source, folder / source.name)
        netsci.verify(netsci.load(paths[variant]), ac.rebuild(paths[variant]), rows=24)
    return paths


@pytest.mark.parametrize("kind", [HeldLayer, StreamedLayer])
def test_a_planted_mixture_is_found_with_its_flow(kind):
    first, second = 0.7 * np.eye(SIZE) + 0.3 * ATTENTION[0, 2], 0.4 * np.eye(SIZE) + 0.6 * ATTENTION[1, 0]
    examples = [example(second @ first, kind=kind)]
    weights, coefficients = solve(examples, [5, 5])
    np.testing.assert_allclose(weights, [[0.7, 0, 0, 0, 0.3], [0.4, 0, 0.6, 0, 0]], atol=0.02)
    others = 1 - np.eye(SIZE)
    through_the_head = (0.6 * ATTENTION[1, 0] @ first * others).sum() / (second @ first * others).sum()
    assert flows(examples, weights, coefficients)[1][2] == pytest.approx(through_the_head, abs=0.02)


@pytest.mark.parametrize("with_probes", [False, True])
def test_the_gradient_of_the_loss_is_that_of_finite_differences(with_probes):
    rng, groups = np.random.default_rng(1), group_nodes(SIZE, None)
    probes = SampleProbes.of(Probes(groups, rng.random((10, SIZE)), rng.random(SIZE)), slice(None))
    one = example(rng.random((SIZE, SIZE)), probes if with_probes else None)
    objective = Objective([one])
    basis = objective.linear_parts([one.layers[0].each_from(one.first_vectors())])
    point = np.concatenate([rng.dirichlet(np.ones(5)), FIRST_COEFFICIENTS + rng.normal(0, 0.2, 13)])
    _, by_linear, by_coefficients = objective(point[:5] @ basis, point[5:])
    expected = approx_fprime(point, lambda x: objective(x[:5] @ basis, x[5:])[0], 1e-7)
    np.testing.assert_allclose(np.concatenate([basis @ by_linear, by_coefficients]), expected, atol=1e-5)


def test_a_mixture_is_the_sum_that_its_channels_name(verified):
    record, weights = read_record(verified["sat"]), np.random.default_rng(0).dirichlet(np.ones(8))
    heads = [head.rows(slice(None)) for head in record.layers[0].heads]
    hop, mean = normalised(WrittenOut(verified["sat"]).neighborhood.numpy()), sum(heads) / 2
    parts = [np.eye(60), np.full((60, 60), 1 / 60), *heads, hop, hop @ hop, mean @ hop, mean @ hop @ hop]
    channels = Channels.of(record.layers[0], record.graph)
    np.testing.assert_allclose(channels.each_from(np.eye(60), WORKSPACE), parts, atol=1e-6)
    mixed = Mixture(channels, weights).rows(slice(None))
    np.testing.assert_allclose(mixed, np.tensordot(weights, parts, 1), atol=1e-6)


@pytest.mark.parametrize("variant", ["sc", "sl", "dlb", "dl", "sat"])
def test_the_stated_error_holds_on_rows_that_were_never_measured(verified, variant):
    run, true = netsci.load(verified[variant]), WrittenOut(verified[variant]).influence()
    unseen = np.setdiff1d(np.arange(60), run.verification.rows)
    fitted, rollout = (run.graph(aggregate=how).to_numpy() for how in ("fitted", "rollout"))
    error = distance(fitted[unseen], true[unseen])
    assert run.verification.influence.set_index("aggregate").distance.fitted == pytest.approx(error, abs=0.02)
    assert error < 0.75 * distance(rollout[unseen], true[unseen])
    np.testing.assert_allclose(fitted.sum(axis=1), 1, atol=1e-6)
    assert run.graph(aggregate="fitted").storage.is_sparse == (variant in ("sc", "sl"))


def test_no_row_is_scored_by_a_fit_that_saw_it(dl_file, tmp_path, monkeypatch):
    seen, scored = [], []
    monkeypatch.setattr(
        training, "solve", lambda examples, counts: seen.append(examples[0].nodes) or solve(examples, counts)
    )
    monkeypatch.setattr(
        "netsci.causal.samples.Sample.matrix_rows",
        lambda _, matrix, queries: scored.append(queries) or matrix.rows(queries),
    )
    path = shutil.copy(dl_file, tmp_path)
    rows = netsci.verify(netsci.load(path), ac.rebuild(path), rows=10).rows.tolist()
    assert seen.pop(9).tolist() == seen.pop(4).tolist() == rows  # the last fit of each kind sees all
    assert sorted(np.concatenate(scored[:4])) == sorted(np.concatenate(scored[4:])) == rows
    for fitted_on, scored_on in zip(seen, scored, strict=True):
        assert sorted([*fitted_on, *scored_on]) == rows


def test_the_probes_are_gradients_of_group_sums_and_never_of_one_row(verified):
    stock, probes = WrittenOut(verified["dl"]), netsci.load(verified["dl"]).verification._fit.probes
    jacobian = torch.autograd.functional.jacobian(lambda x: stock.outputs(x).max(1).values, stock.embedded())
    assert np.bincount(probes.groups).min() >= 3
    for group, given in enumerate(probes.given):
        members = torch.tensor(probes.groups == group)
        gradient = jacobian[members].sum(0)
        np.testing.assert_allclose(given, gradient.norm(dim=1), rtol=1e-3, atol=1e-6)
        direction = torch.nn.functional.normalize(gradient, dim=1) * ~members[:, None]
        speed = (jacobian[members] * direction).sum((1, 2)).abs()
        np.testing.assert_allclose(probes.received[members.numpy()], speed, rtol=0.05, atol=1e-3)


def test_single_layers_are_the_mixtures_that_the_table_of_channels_gives(verified):
    run = netsci.load(verified["sl"])
    weight = run.verification.channels.set_index(["layer", "channel"]).weight[1]
    heads = [run.graph(layer=1, head=head).to_numpy() for head in range(2)]
    expected = weight["residual"] * np.eye(60) + weight["prior"] * run.graph(layer=1).prior.to_numpy()
    expected += weight["head 0"] * heads[0] + weight["head 1"] * heads[1]
    np.testing.assert_allclose(run.graph(layer=1, aggregate="fitted").to_numpy(), expected, atol=1e-6)
    with pytest.raises(UsageError, match="weighs the heads itself"):
        run.graph(layer=1, head=0, aggregate="fitted")


def test_the_uniform_baseline_spreads_over_what_the_mask_lets_through(verified):
    stock, results = WrittenOut(verified["sl"]), netsci.load(verified["sl"]).verification
    reach = (stock.neighborhood @ stock.neighborhood > 0).double().numpy()
    expected = distance(reach[results.rows], stock.influence()[results.rows])
    assert results.influence.set_index("aggregate").distance.uniform == pytest.approx(expected, abs=1e-5)


def test_it_serves_every_command_and_the_report_names_it(attngraph, verified):
    path = verified["sat"]
    assert "pass --aggregate fitted" in " ".join(attngraph("report", path).out.split())
    [row] = json.loads(attngraph("report", path, "--aggregate", "fitted", "--format", "json").out)
    assert row["modularity"] is not None and row["modularity_prior"] is not None
    assert row["trusted_aggregate"] == "fitted"
    assert attngraph("export", path, "--aggregate", "fitted", "-o", "fitted.npy").status == 0
    np.testing.assert_allclose(np.load("fitted.npy"), netsci.load(path).graph(aggregate="fitted").to_numpy())
    for command in (
        ["nodes"],
        ["plot", "-o", "figures"],
        ["report", "-o", "page.html"],
        ["report", "--by", "layer"],
    ):
        assert attngraph(command[0], path, *command[1:], "--aggregate", "fitted").status == 0
