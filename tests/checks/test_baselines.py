"""Permutation nulls, patterns, and what the reference nodes are."""

import numpy as np
import pytest

import netsci
from examples import graph_of, normalised, planted_blocks

RING = np.roll(np.eye(20), 1, axis=1)
SINK = np.tile(np.eye(20)[5], (20, 1))


@pytest.mark.parametrize("as_sparse", [False, True])
def test_planted_groups_beat_their_null_and_noise_does_not(as_sparse):
    weights, groups = planted_blocks(45, 3, 2)
    planted = graph_of(weights, labels=groups, as_sparse=as_sparse)
    assert netsci.modularity_null(planted, permutations=19).p == 0.05
    assert netsci.label_agreement_null(planted, permutations=19).p == 0.05
    noise = [
        graph_of(planted_blocks(45, 3, 0, seed)[0], labels=groups, as_sparse=as_sparse) for seed in range(8)
    ]
    for test in (netsci.modularity_null, netsci.label_agreement_null):
        assert 0.25 < np.mean([test(graph, permutations=9).p for graph in noise]) < 0.8
    assert netsci.communities(noise[0]).modularity > 0.05  # which is why a null is needed


def test_a_sink_hides_communities_until_it_is_removed():
    weights, groups = planted_blocks(60, 3, 3)
    sunk = 0.02 * weights + 0.98 * np.eye(60)[7]
    run = netsci.from_arrays([sunk], labels=groups)
    hidden, found = (netsci.metrics(run, without_references=removed).iloc[0] for removed in (False, True))
    assert hidden.modularity < 0.05 and found.modularity > 0.5
    assert (found.community_label_nmi, found.removed_nodes) == (pytest.approx(1), 1)
    others = np.delete(np.arange(60), 7)
    rest = run.graph().without([7])
    np.testing.assert_allclose(rest.to_numpy(), normalised(weights[others][:, others]), rtol=1e-5)
    assert rest.node_names[7] == "8"


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (np.full((20, 20), 0.05), "uniform"),
        (0.6 * np.eye(20) + 0.4 * SINK, "self"),
        (0.4 * np.eye(20) + 0.6 * SINK, "reference nodes"),
        (0.3 * np.eye(20) + 0.3 * RING + 0.4 * SINK, "local"),
        (np.roll(RING, 5, axis=1), "mixed"),
    ],
)
def test_patterns(weights, expected):
    assert netsci.pattern(graph_of(weights, adjacency=RING)) == expected


def test_even_causal_attention_is_uniform_and_the_evidence_is_shown():
    assert netsci.pattern(graph_of(normalised(np.tri(20)), mask="causal")) == "uniform"
    run = netsci.from_arrays([0.25 * RING + 0.75 * SINK], adjacency=RING)
    row = netsci.metrics(run, by="head", only="patterns").iloc[0]
    # Nodes 4 and 5 have the sink as a neighbor, and node 4 gives it everything.
    assert row.local_share == pytest.approx((18 * 0.25 + 2) / 20)
    assert row.reference_share == pytest.approx((19 * 0.75 + 1) / 20)
    assert row.uniform_distance == pytest.approx((19 * 0.9 + 0.95) / 20)


def test_what_the_reference_nodes_are():
    labels, star = np.arange(20) % 2, np.zeros((20, 20))
    star[0, 2:] = star[1, 2:] = 1
    split = np.where(np.arange(20) < 5, "train", "test")
    options = {"labels": labels, "adjacency": star, "node_data": {"split": split}, "as_sparse": True}
    own = netsci.reference_profile(graph_of(np.eye(20)[labels], **options))
    assert (own.nodes.tolist(), own.own_class_share, own.own_class_chance) == ([0, 1], 1, 0.5)
    assert (own.splits["train"], own.classes[0], own.degree_percentile) == ((1, 0.25), (0.5, 0.5), 0.95)
    assert netsci.reference_profile(graph_of(np.eye(20)[1 - labels], **options)).own_class_share == 0


def test_a_causal_product_is_set_against_even_rows_and_not_against_its_prior():
    # Twice [[1, 0], [1/2, 1/2]] has the second row (3/4, 1/4), which is 1/4 from even.
    run = netsci.from_arrays([normalised(np.tri(2))] * 2, mask="causal")
    assert netsci.metrics(run, only="patterns").uniform_distance[0] == pytest.approx(1 / 8)
