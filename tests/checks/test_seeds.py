"""`compare` and `stability` on runs whose truth is planted."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import netsci
from examples import planted_blocks
from netsci.statistics.distance import distances
from netsci.statistics.significance import difference_of, distance_p

SIZE = 30


def run_of(seed, variant="a", *, sinks=(), accuracy=0.8, weights=None, draw=0):
    rng = np.random.default_rng([seed, draw, ord(variant)])
    if weights is None:
        weights = special.softmax(rng.normal(size=(SIZE, SIZE)) + 4 * np.isin(range(SIZE), sinks), axis=1)
    scores = {"test_accuracy": accuracy + 0.05 * np.sin(seed) + 0.002 * rng.normal()}
    provenance = {"dataset": "toy", "config": {"variant": variant, "seed": seed}, "scores": scores}
    return netsci.Run(replace(netsci.from_arrays([weights])._record, provenance=provenance))


@pytest.mark.parametrize("paired", [True, False])
def test_intervals_are_scipys(paired):
    first, second = np.random.default_rng(0).normal([[0], [1]], [[1], [3]], (2, 7))
    theirs = stats.ttest_rel(second, first) if paired else stats.ttest_ind(second, first, equal_var=False)
    ours = difference_of(first, second, paired=paired)
    assert (ours.low, ours.high, ours.p) == pytest.approx((*theirs.confidence_interval(), theirs.pvalue))


def test_the_distance_is_the_share_of_a_row_that_moves():
    assert distances([np.array([[1, 0], [0.5, 0.5]]), np.array([[0.25, 0.75], [0.5, 0.5]])])[0, 1] == 0.375


def test_same_accuracy_different_algorithm():
    result = netsci.compare([run_of(s) for s in range(6)], [run_of(s, "b", sinks=[3]) for s in range(6)])
    assert result.paired and result.between > 1.2 * max(result.within)
    assert result.differences.set_index("measure").difference["reference_nodes"] == 1
    assert "Verdict: no difference in accuracy shown, different attention." in repr(result)


def test_pairing_finds_a_gain_that_is_small_beside_the_spread_of_splits():
    def p(second_seeds):
        better = [run_of(seed, "b", accuracy=0.81) for seed in second_seeds]
        return netsci.compare([run_of(s) for s in range(6)], better, only="self_loops").differences.p[0]

    assert p(range(6)) < 0.01 < 0.05 < p(range(6, 12))


@pytest.mark.parametrize("seeds", [1, 3])
def test_too_few_seeds_give_no_verdict(seeds):
    result = netsci.compare(
        [run_of(s) for s in range(seeds)], [run_of(s, "b", sinks=[3]) for s in range(seeds)]
    )
    assert result.too_few_seeds and "Too few seeds" in repr(result) and "Verdict" not in repr(result)


def test_compare_raises_false_alarms_at_about_its_rate():
    """Of 120 tests at 5%, 1 to 13 are alarms with probability 0.99."""
    alarms = np.zeros(3)
    for draw in range(120):
        sides = [[run_of(seed, variant, draw=draw) for seed in range(7)] for variant in "ab"]
        result = netsci.compare(*sides, only="self_loops")
        alarms += np.array([*result.differences.p_adjusted, result.distance_p]) <= 0.05
    assert ((alarms >= 1) & (alarms <= 13)).all(), alarms


def test_unpaired_groups_raise_false_alarms_at_about_the_rate():
    points = np.random.default_rng(0).normal(size=(200, 9, 1, 3))
    apart = np.linalg.norm(points - points.swapaxes(1, 2), axis=3) + np.diag([np.nan] * 9)
    assert 3 <= sum(distance_p(matrix, 4, paired=False) <= 0.05 for matrix in apart) <= 19


def test_runs_on_other_graphs_or_of_mixed_models_are_refused():
    with pytest.raises(netsci.AttngraphError, match="not on the same graph"):
        netsci.compare(run_of(0), run_of(0, "b", weights=np.eye(4)))
    with pytest.raises(netsci.AttngraphError, match="seeds of one model"):
        netsci.compare([run_of(0), run_of(0, "b")], run_of(0, "c"))


def test_stable_and_wandering_reference_nodes():
    stable = [run_of(seed, sinks=[7, 10 + seed]) for seed in range(4)]
    wandering = [run_of(seed, "b", sinks=[seed]) for seed in range(4)]
    table = netsci.stability(stable + wandering)
    assert list(table.reference_overlap) == pytest.approx([1 / 3, 0])
    assert table.reference_overlap_chance[1] == pytest.approx(1 / SIZE)
    assert list(table.consensus_reference_nodes) == ["7", ""]


def test_stable_and_wandering_communities():
    stable = [run_of(seed, weights=planted_blocks(60, 3, 3)[0] ** (1 + seed / 9)) for seed in range(3)]
    wandering = [run_of(seed, "b", weights=planted_blocks(60, 3, 3, seed)[0]) for seed in range(3)]
    table = netsci.stability(stable + wandering)
    assert list(table.community_ari) == pytest.approx([1, 0], abs=0.05)


def test_the_commands(attngraph, study):
    files = [*study.glob("*-dl-*"), *study.glob("*-sl-*")]
    assert "Too few seeds" in attngraph("compare", *files, "--jobs", 1).out
    assert "two models" in attngraph("compare", study).err
    rows = json.loads(attngraph("stability", study, "--format", "json").out)
    assert [row["graph_distance"] == 0 for row in rows] == [row["variant"] == "sc" for row in rows]
    assert "planted-n60 SC 2L1H" in attngraph("stability", study).out


def test_a_missing_seed_leaves_its_partner_out_and_keeps_the_pairing():
    result = netsci.compare([run_of(s) for s in range(5)], [run_of(s, "b", sinks=[3]) for s in range(4)])
    assert (result.paired, result.runs, result.too_few_seeds) == (True, (4, 4), True)


def test_two_equal_differences_give_no_interval():
    found = difference_of(np.array([6.0, 7]), np.array([0.0, 1]), paired=True)
    assert (found.difference, found.p, np.isnan(found.low)) == (-6, 0.5, True)


def test_ties_are_no_overlap():
    sink = np.tile(np.arange(SIZE) == 3, (SIZE, 1)).astype(float)
    assert netsci.stability([run_of(0, weights=np.eye(SIZE)), run_of(1, weights=sink)]).top5_overlap[0] == 0


@pytest.mark.parametrize("weights", [np.ones((1, 1)), np.zeros((3, 3))])
def test_stability_of_degenerate_graphs_is_null_with_a_reason(weights):
    [row] = netsci.stability([run_of(seed, weights=weights) for seed in range(2)]).itertuples()
    assert np.isnan(row.reference_overlap) and "none to compare" in row.notes


def test_the_prior_shows_what_the_mask_makes_stable(study):
    table = netsci.stability([*study.glob("*-sl-*"), *study.glob("*-dl-*")]).set_index("variant")
    priors = table[["top5_overlap_prior", "community_ari_prior"]]
    assert list(priors.loc["sl"]) == pytest.approx([1, 1]) and priors.loc["dl"].isna().all()


def test_compare_says_how_far_the_masks_alone_set_two_models_apart():
    """Row i has 1 / (i + 1) on its keys under a causal mask, and shares (i + 1) / 4 with an unmasked one."""
    causal = np.tril(np.ones((4, 4))) / np.arange(1, 5)[:, None]
    masked, free = (netsci.from_arrays([causal], mask=mask) for mask in ("causal", "none"))
    result = netsci.compare(masked, free, only="self_loops")
    assert (result.between, result.between_prior) == (0, 0.375)
    assert "alone set them 38% apart" in " ".join(repr(result).split())
    assert "alone" not in repr(netsci.compare(run_of(0), run_of(0, "b"), only="self_loops"))
