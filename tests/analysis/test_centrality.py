import networkx as nx
import numpy as np
import pytest
from scipy import stats

import netsci
from examples import attention, graph_of, normalised


def digraph(weights):
    return nx.from_numpy_array(weights, create_using=nx.DiGraph)


def test_in_strength_equals_networkx(case):
    expected = [strength for _, strength in digraph(case.weights).in_degree(weight="weight")]
    np.testing.assert_allclose(netsci.in_strength(case.graph), expected)


@pytest.mark.parametrize("damping", [0, 0.5, 0.85])
def test_pagerank_equals_networkx(case, damping):
    expected = nx.pagerank(digraph(case.weights), damping, max_iter=1000, tol=1e-14)
    np.testing.assert_allclose(netsci.pagerank(case.graph, damping=damping), [*expected.values()], atol=1e-10)


def test_pagerank_in_single_precision_equals_a_direct_solution():
    weights = attention("disconnected", 1100)
    expected = np.linalg.solve(np.eye(1100) - 0.85 * normalised(weights).T, np.full(1100, 0.15 / 1100))
    np.testing.assert_allclose(netsci.pagerank(graph_of(weights)), expected, rtol=1e-5)


def test_hubs_and_authorities_are_the_first_singular_vectors(case):
    left, _, right = np.linalg.svd(case.weights)
    found = netsci.hubs_and_authorities(case.graph)
    np.testing.assert_allclose(found.hubs, left[:, 0] / left[:, 0].sum(), atol=1e-8)
    np.testing.assert_allclose(found.authorities, right[0] / right[0].sum(), atol=1e-8)


def test_hubs_that_are_not_unique_are_undefined():
    with pytest.raises(netsci.UndefinedError, match="not unique"):
        netsci.hubs_and_authorities(graph_of(np.eye(3)))


def test_concentration_equals_the_mean_absolute_difference(case):
    strength, found = case.weights.sum(axis=0), netsci.concentration(case.graph, top=3)
    assert found.gini == pytest.approx(np.abs(strength[:, None] - strength).mean() / 2 / strength.mean())
    assert found.top_share == pytest.approx(sum(sorted(strength)[-3:]) / strength.sum())


def test_row_entropy_equals_scipy(case):
    expected = [stats.entropy(row) if row.any() else np.nan for row in case.weights]
    np.testing.assert_allclose(netsci.row_entropy(case.graph), expected, atol=1e-12)


def test_self_loop_mass_leaves_out_empty_rows(case):
    masses = np.array([row[i] / row.sum() if row.any() else np.nan for i, row in enumerate(case.weights)])
    found = netsci.self_loop_mass(case.graph)
    np.testing.assert_allclose(found.per_node, masses)
    assert found.mean == pytest.approx(np.nanmean(masses))
    assert found.by_class == pytest.approx({c: np.nanmean(masses[case.labels == c]) for c in range(3)})


@pytest.mark.parametrize(("odds_ratio", "min_excess"), [(5, 0.01), (1.5, 0.01), (1, 0.05)])
def test_reference_nodes_follow_their_definition(case, odds_ratio, min_excess):
    expected, prior = set(), 1 / 24
    for node in range(24):
        share = np.mean(
            [row[node] / row.sum() for i, row in enumerate(case.weights) if i != node and row.any()]
        )
        if share / (1 - share) >= odds_ratio * prior / (1 - prior) and share - prior >= min_excess:
            expected.add(node)
    assert set(netsci.reference_nodes(case.graph, odds_ratio=odds_ratio, min_excess=min_excess)) == expected


def test_a_sink_is_judged_against_its_mask():
    even = normalised(np.tril(np.ones((100, 100))))
    assert netsci.reference_nodes(graph_of(even @ even, mask="none")).tolist()[:1] == [0]
    assert netsci.reference_nodes(netsci.from_arrays([even] * 2, mask="causal").graph()).tolist() == []
    even[5:, 5] += 0.5
    even[9:, 9] += 2
    assert netsci.reference_nodes(graph_of(even, mask="causal")).tolist() == [9, 5]


def test_attending_to_oneself_makes_no_reference_node():
    assert netsci.reference_nodes(graph_of(np.diag([1.0] + [0] * 9) * 1000 + 0.1)).tolist() == []


def test_no_node_is_the_top_one_among_ties():
    run = netsci.from_arrays([[[0.2, 0.5, 0.3]] * 3, [[0.2, 0.4, 0.4]] * 3], node_names=["a", "007", "c"])
    table = netsci.metrics(run, by="layer", only="centrality")
    assert (table.top_node[0], table.top_node_name[0]) == (1, "007")
    assert table.loc[1, ["top_node", "top_node_name"]].isna().all() and table.top_node_prior.isna().all()
    assert "several nodes tie" in table.notes[1]
