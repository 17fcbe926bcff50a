"""A small version of benchmarks/calibration.py, and findings that luck would otherwise give."""

import numpy as np
import pytest
from scipy import special, stats

import netsci
from benchmarks import calibration, calibration_trials

TRIALS = 20


@pytest.fixture(autouse=True)
def small_pool(monkeypatch):
    monkeypatch.setattr(calibration_trials, "POOL", 400)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("null-0", "heavy-tailed"),
        ("null-1", "sparse"),
        ("null-2", "causal"),
        ("findings", "heavy-tailed"),
        ("words", "causal"),
        ("lifetimes", "heavy-tailed"),
        ("contrast-5", "causal"),
        ("lengths", "dense"),
        ("seeds-unequal", "causal"),
        ("checkpoints", "heavy-tailed"),
        ("best-head", "dense"),
        ("dates", "causal"),
    ],
)
def test_noise_raises_few_alarms_and_a_planted_effect_is_found(name, kind):
    most = stats.binom.ppf(0.995, TRIALS, 0.05) / TRIALS
    for statistic, shares in calibration.rates(name, kind, False, TRIALS).items():
        share = np.nanmean(shares)
        assert (1 - share if statistic.startswith("interval") else share) <= most, statistic
    for statistic, shares in calibration.rates(name, kind, True, 5).items():
        assert shares[0] >= 0.6, statistic  # of the nulls' measures, modularity


@pytest.mark.parametrize(("name", "trials"), [("means", 500), ("paired-intervals", 200), ("rows", 10)])
def test_intervals_hold_the_truth(name, trials):
    for statistic, shares in calibration.rates(name, "causal", False, trials).items():
        assert np.nanmean(shares) >= 0.92, statistic


def test_sharp_noise_has_reference_nodes_and_modularity_but_no_finding(attngraph):
    logits = np.where(
        np.tri(32, dtype=bool), 10 * np.random.default_rng(0).normal(size=(4, 1, 32, 32)), -np.inf
    )
    run = netsci.from_arrays(special.softmax(logits, -1), mask="causal")
    profile = netsci.layer_profile(run)
    assert profile.table["reference_nodes"].any() and profile.table["modularity"].min() > 0.5
    assert profile.findings == {}
    run.save("run.h5")
    assert "No layer was shown to stand out" in attngraph("report", "run.h5", "--jobs", 1).out
    assert "No node was shown to draw more attention than luck" in attngraph("layers", "run.h5").out


def test_one_repeated_token_cannot_give_a_role_and_three_can():
    def role(repeats):
        tokens = np.r_[: 12 - repeats, :repeats]
        weights = np.full((12, 12), 1 / 12)
        weights[-repeats:] = 0.2 * weights[0] + 0.8 * np.eye(12)[1 : repeats + 1]
        run = netsci.from_arrays([weights], node_data={"token_id": tokens})
        return netsci.metrics(run, only="positions")["role"][0]

    assert (role(1), role(3)) == ("none", "induction")


def test_self_loops_that_the_sampled_rows_miss_are_counted_or_allowed_for(monkeypatch):
    monkeypatch.setattr("netsci.core.sampled.LARGEST_EXACT", 100)
    monkeypatch.setattr("netsci.core.sampled._MOST_ROWS", 64)
    unsampled, weights = np.random.default_rng(0).permutation(400)[-4:], np.full((400, 400), 1 / 400)
    weights[unsampled] = np.eye(400)[unsampled]
    run, truth = netsci.from_arrays([weights, np.eye(400)]), (4 + 396 / 400) / 400
    layer, product = (netsci.metrics(run, only="self_loops", layer=each).iloc[0] for each in (0, None))
    assert layer.self_loop_mass == pytest.approx(truth) and "self_loop_mass" not in layer.estimated.split(
        ", "
    )
    assert product.self_loop_mass == pytest.approx(1 / 400)
    # With no such row among 64, Clopper and Pearson's bound on their share is 1 - 0.025 ** (1 / 64).
    assert truth < product.self_loop_mass_high == pytest.approx(0.056 + 1 / 400, rel=0.1)
