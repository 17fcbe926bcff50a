"""Any measure beside its null: for one graph, a set of samples and a study."""

import numpy as np
import pytest
from scipy import special

import netsci
from benchmarks.noise import run_of_samples
from netsci.measures.nulls import Draws


def noise(seed, effect=0, size=16):
    return special.softmax(np.random.default_rng(seed).normal(size=(size, size)) + effect, axis=1)


def to_next(graph):
    return graph.to_numpy().diagonal(1).mean()


def test_p_by_hand():
    offsets = np.array([-3.0, -2, -1, 2, np.nan])  # with the observed 0, their mean is -0.8
    assert Draws(offsets).test(10).null.tolist() == [7, 8, 9, 12]
    assert Draws(offsets).test(10).p == 4 / 5 and Draws(offsets, above_only=True).test(10).p == 2 / 5
    assert Draws(offsets, margin=1, above_only=True).test(10).p == 3 / 5
    assert Draws(np.array([5.0, 6, 7])).test(0).p == 1 / 4


@pytest.mark.parametrize("null", ["rows", "strengths"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_users_measure_stands_out_in_either_direction(null, sign):
    run = netsci.from_arrays([noise(0, 3 * sign * np.eye(16, k=1))])
    row = netsci.metrics(run, only=[], measures={"next": to_next}, permutations=19, null=null).iloc[0]
    test = netsci.null_test(run.graph(), to_next, permutations=19, null=null)
    assert row.next_p == test.p == 0.05 and sign * (row.next - row.next_null) > 0
    assert [row.next_null, row.next_null_spread] == pytest.approx([test.null.mean(), test.null.std(ddof=1)])


def test_the_null_of_rows_has_the_mean_that_theory_gives():
    weights = noise(0, 3 * np.eye(16, k=1))
    test = netsci.null_test(netsci.from_arrays([weights]).graph(), to_next, permutations=400, null="rows")
    assert test.null.mean() == pytest.approx((1 - weights.diagonal()[:-1]).mean() / 15, rel=0.1)


def test_a_sink_stands_out_from_one_null_and_explains_nothing_under_the_other():
    run = netsci.from_arrays([noise(0, 4 * (np.arange(16) == 5))])
    own = {"most": lambda graph: np.sort(graph.to_numpy().sum(axis=0))[-3:].sum()}
    rows, strengths = (
        netsci.metrics(run, only="centrality,structure", measures=own, permutations=19, null=null).iloc[0]
        for null in ("rows", "strengths")
    )
    assert rows.gini_p == rows.most_p == rows.triads_021U_p == 0.05
    assert strengths[["gini_p", "most_p"]].isna().all() and not strengths.triads_021U_p <= 0.05
    assert "most_p: it follows from what the nodes receive" in strengths.notes


def test_what_every_draw_keeps_has_no_p():
    run = netsci.from_arrays([noise(0)])
    row = netsci.metrics(run, only="self_loops,centrality", permutations=5, null="rows").iloc[0]
    assert np.isnan([row.self_loop_mass_p, row.row_entropy_p]).all()
    assert (row.self_loop_mass_null, row.self_loop_mass_null_spread) == (row.self_loop_mass, 0)
    assert "row_entropy_p: no draw of the null changes it" in row.notes and "top_node_p" not in row


def test_only_some_families_draw_unless_asked():
    run = netsci.from_arrays([noise(0)])
    table = netsci.metrics(run, only="spectra,structure")
    assert "clustering_p" in table and "stable_rank_p" not in table and table["permutations"][0] == 19
    assert not [name for name in netsci.metrics(run) if name.endswith(("_p", "_null"))]
    assert "clustering_p" not in netsci.metrics(run, only="structure", permutations=0)


def test_a_faint_effect_shows_in_the_mean_of_many_samples_and_of_seeds(tmp_path):
    weights = [noise(seed, 0.3 * np.eye(16, k=1)) for seed in range(24)]
    options = {"only": [], "measures": {"next": to_next}, "permutations": 19, "null": "rows"}
    run = run_of_samples("dense", [each[None] for each in weights])
    each, [mean] = netsci.metrics(run, by="sample", **options), netsci.metrics(run, **options).itertuples()
    assert each["next_p"].mean() > 0.2 and mean.next_p == 0.05
    assert mean.next_null == pytest.approx(each["next_null"].mean())
    assert mean.next_null_spread == pytest.approx(each["next_null_spread"].mean() / 24**0.5, rel=0.4)
    for seed, own in enumerate(weights):
        netsci.from_arrays([own], name="model", seed=seed).save(tmp_path / f"{seed}.h5")
    [study] = netsci.metrics(tmp_path, by="config", **options).itertuples()
    assert (study.runs, study.next_p) == (24, 0.05)
    assert study.next_null_spread == pytest.approx(mean.next_null_spread, rel=0.6)


def test_the_text_report_shows_the_null_and_says_which_it_is(attngraph):
    netsci.from_arrays([noise(0, 4 * np.eye(16)[::-1])] * 2).save("run.h5")
    for by in ("run", "layer"):
        text = attngraph("report", "run.h5", "--only", "structure", "--by", by, "--jobs", 1).out
        assert "0.050" in text and "each key keeps what it receives" in " ".join(text.split())


def test_wrong_choices_are_refused():
    graph = netsci.from_arrays([noise(0)]).graph()
    with pytest.raises(netsci.UsageError, match="strengths"):
        graph.null(null="columns")
    with pytest.raises(netsci.UsageError, match="seed"):
        graph.null("rows")
    with pytest.raises(netsci.UsageError, match="rename"):
        netsci.metrics(graph.origin.run, measures={"gini_p": to_next}, permutations=3)


def test_round_trips_in_a_product_are_tested_and_its_sinks_are_not():
    pairs = 4 * np.eye(16)[np.arange(16) ^ 1]
    run = netsci.from_arrays([noise(0, pairs), noise(1, pairs)])
    row = netsci.metrics(run, only="self_loops,centrality", aggregate="product", permutations=19).iloc[0]
    assert row.self_loop_mass_p == 0.05 and row.self_loop_mass_null < row.self_loop_mass / 2
    assert np.isnan(row.gini_p)


def test_an_exported_draw_says_that_it_is_one():
    draw = netsci.from_arrays([noise(0)]).graph().null(3, null="rows")
    network = draw.to_igraph()
    assert (network["null"], network["null_seed"]) == ("rows", 3)
    assert "null" not in draw.with_weights(noise(1)).provenance


def test_a_users_export_is_not_announced_for_every_draw(caplog):
    caplog.set_level("INFO", "attngraph")
    run = netsci.from_arrays([np.full((16, 16), 1 / 16)])
    own = {"edges": lambda graph: graph.to_igraph(keep="top:3").ecount()}
    netsci.metrics(run, only=[], measures=own, permutations=5)
    assert [record.levelname for record in caplog.records if "top:3" in record.message] == ["WARNING"]


def test_a_null_with_little_room_says_so():
    rng, places = np.random.default_rng(0), np.arange(30)
    noise = rng.exponential(size=(30, 30)) ** 2
    on_a_ring = noise * np.isin((places[:, None] - places) % 30, [0, 1, 29])
    notes = [
        netsci.metrics(
            netsci.from_arrays([weights / weights.sum(axis=1, keepdims=True)]), only="structure", null=null
        ).notes[0]
        for weights, null in ((on_a_ring, "strengths"), (on_a_ring, "rows"), (noise, "strengths"))
    ]
    assert ["a large p says little" in note for note in notes] == [True, False, False]


def test_a_count_that_one_rewiring_leaves_alone_by_chance_is_still_tested():
    weights = np.random.default_rng(0).exponential(size=(30, 30)) ** 2
    graph = netsci.from_arrays([weights / weights.sum(axis=1, keepdims=True)]).graph()

    def parity(graph):
        return int((graph.to_numpy()[:10, :10] > 0.01).sum() % 2)

    tests = [netsci.null_test(graph, parity, permutations=9, seed=seed) for seed in range(12)]
    assert sum(np.isnan(test.p) for test in tests) <= 2  # the first rewiring has the same parity
