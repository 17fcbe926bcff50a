from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import netsci
from netsci.measures.resampling import interval_of_mean


def run_of(self_loops, **sample_data):
    """Graphs of two nodes, each of which keeps this share for itself."""
    weights = np.float32([[[[share, 1 - share], [1 - share, share]]] for share in self_loops])
    record = netsci.import_attention([weights], axes=["batch", "head"], padding="none")._record
    data = {name: np.array(column) for name, column in sample_data.items()}
    return netsci.Run(replace(record, graph=replace(record.graph, sample_data=data)))


@pytest.mark.parametrize("samples", [60, 2000])
def test_the_interval_is_near_that_of_scipy_though_the_samples_are_sorted(samples):
    shares = np.sort(np.random.default_rng(0).beta(1, 3, samples))
    table = netsci.metrics(run_of(shares), only="self_loops")
    expected = stats.bootstrap(
        [shares], np.mean, method="percentile", n_resamples=2000, rng=0
    ).confidence_interval
    ends = table.loc[0, ["self_loop_mass_low", "self_loop_mass_high"]].tolist()
    assert ends == pytest.approx(expected, abs=0.12 * (expected.high - expected.low))
    assert table.loc[0, ["self_loop_mass_prior_low", "self_loop_mass_prior_high"]].tolist() == [0.5, 0.5]
    assert table["estimated"][0] == ""
    assert table.equals(netsci.metrics(run_of(shares), only="self_loops", memory="1MB"))


@pytest.mark.parametrize("samples", [8, 100])
def test_the_interval_holds_the_true_mean_about_95_times_in_100(samples):
    low, high = interval_of_mean(np.random.default_rng(0).normal(size=(samples, 2000)), 0)
    assert 0.93 < np.mean((low < 0) & (high > 0)) < 0.97


def test_one_sample_has_no_interval_and_the_text_shows_that_of_many(attngraph):
    run = run_of([0.1, 0.2, 0.6], target=[0, 0, 1])
    assert "self_loop_mass_low" not in netsci.metrics(run, only="self_loops", where={"target": 1})
    run.save("run.h5")
    shown = attngraph("report", "run.h5", "--only", "self_loops", "--jobs", 1).out
    assert "0.300 [0.100, 0.600]" in shown and "~" not in shown


def test_two_groups_differ_as_by_welch(attngraph):
    rng = np.random.default_rng(0)
    target, prediction = rng.integers(2, size=(2, 80))
    shares = np.float32(rng.uniform(0.1, 0.5, 80) + 0.2 * target).astype(float)
    run = run_of(shares, target=target, prediction=prediction)
    for attribute, second in (
        ("target", target == 1),
        ("correct", target == prediction),
        (target * 2, target == 1),
    ):
        [row] = netsci.contrast(run, attribute, only="self_loops").itertuples()
        test = stats.ttest_ind(shares[second], shares[~second], equal_var=False)
        assert (row.low, row.high, row.p) == pytest.approx(
            (*test.confidence_interval(), test.pvalue), rel=1e-4
        )
        assert (row.second_samples, row.difference_prior) == (second.sum(), 0)
    assert netsci.contrast(run, "target", (1, 0), only="self_loops")["difference"][0] < -0.1
    run.save("run.h5")
    assert "<0.001" in attngraph("contrast", "run.h5", "target", "--values", "1,0", "--by", "head").out
    assert "<0.001" not in attngraph("contrast", "run.h5", "correct", "--values", "true,false").out


def test_a_difference_that_the_sizes_explain_does_not_go_beyond_the_prior():
    sizes = np.tile([3, 4, 8, 9], 10)
    present = np.arange(9) < sizes[:, None]
    weights = np.float32(present[:, None, :, None] * present[:, None, None] / sizes[:, None, None, None])
    run = netsci.import_attention([weights], axes=["batch", "head"], padding=present.astype(int))
    [row] = netsci.contrast(run, sizes > 5, only="self_loops").itertuples()
    assert row.p < 0.001 and row.p_beyond_prior == 1 and row.difference == pytest.approx(row.difference_prior)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kind"], "it has 0, 1, 2"),
        (["kind", (0, 5)], "it has"),
        (["age"], "only: kind"),
        ([[0, 1]], "each of the 3"),
    ],
)
def test_groups_that_are_not_two_are_refused(arguments, message):
    with pytest.raises(netsci.UsageError, match=message):
        netsci.contrast(run_of([0.1, 0.2, 0.3], kind=[0, 1, 2]), *arguments)
