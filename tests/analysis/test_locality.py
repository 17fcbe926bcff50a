from itertools import product

import networkx as nx
import numpy as np
import pytest

import netsci
from examples import graph_of, normalised


def pairs_by_hop(case):
    """The (query, key) pairs at each distance, None for unreachable. Empty rows are left out."""
    distances = dict(nx.shortest_path_length(nx.from_numpy_array(case.adjacency, create_using=nx.DiGraph)))
    pairs = {}
    for query, key in product(np.flatnonzero(case.weights.any(axis=1)), range(24)):
        pairs.setdefault(distances[query].get(key), []).append((query, key))
    return {hops: tuple(np.transpose(some)) for hops, some in pairs.items()}


def test_attention_by_hop_equals_a_loop_over_networkx_distances(case):
    pairs, found = pairs_by_hop(case), netsci.attention_by_hop(case.graph)
    shares = normalised(case.weights) / case.weights.any(axis=1).sum()
    in_order = [pairs[hops] for hops in [*range(len(pairs) - 1), None]]
    np.testing.assert_allclose([*found.share, found.unreachable_share], [shares[p].sum() for p in in_order])
    np.testing.assert_allclose(
        [*found.mean_weight, found.unreachable_mean_weight], [case.weights[p].mean() for p in in_order]
    )
    assert [*found.pairs, found.unreachable_pairs] == [len(p[0]) for p in in_order]


def test_the_columns_equal_their_definitions(case):
    pairs, shares = pairs_by_hop(case), normalised(case.weights)
    near = np.concatenate([case.weights[pairs[0]], case.weights[pairs[1]]])
    far = np.concatenate([case.weights[p] for hops, p in pairs.items() if hops not in (0, 1)])
    by_hop = {hops: shares[p].sum() for hops, p in pairs.items()}
    unreachable = by_hop.pop(None)
    np.fill_diagonal(shares, 0)
    row = netsci.metrics(case.graph.origin.run, only="locality").iloc[0]
    assert (
        row.nonneighbor_ratio
        == netsci.nonneighbor_ratio(case.graph)
        == pytest.approx(far.mean() / near.mean())
    )
    assert row.nonneighbor_ratio_prior == pytest.approx(1)
    assert row.mean_hops == pytest.approx(np.average([*by_hop], weights=[*by_hop.values()]))
    assert row.unreachable_share == pytest.approx(unreachable / case.weights.any(axis=1).sum())
    assert row.same_class_share == pytest.approx(
        shares[case.labels[:, None] == case.labels].sum() / shares.sum()
    )


def test_attention_between_classes_equals_a_loop(case):
    shares, attends = normalised(case.weights), case.weights.any(axis=1)
    expected = [
        [shares[attends & (case.labels == a)][:, case.labels == b].sum(axis=1).mean() for b in range(3)]
        for a in range(3)
    ]
    np.testing.assert_allclose(netsci.attention_between_classes(case.graph).share, expected)


def test_homophily_by_hand():
    edges = np.zeros((5, 5))
    edges[[0, 2, 2, 3, 4], [1, 1, 3, 2, 0]] = 1
    found = netsci.homophily(graph_of(np.eye(5), adjacency=edges, labels=["a", "a", "b", "b", None]))
    assert found.node == pytest.approx((0 + 1 / 2 + 1 + 1) / 4)
    assert found.edge == pytest.approx(3 / 4)
    assert found.adjusted == pytest.approx((2 / 3 - 1 / 2) / (1 - 1 / 2))


def test_a_complete_input_graph_has_no_ratio():
    with pytest.raises(netsci.UndefinedError, match="no non-neighbor"):
        netsci.nonneighbor_ratio(graph_of(np.eye(3), adjacency=np.ones((3, 3))))
