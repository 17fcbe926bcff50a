import random

import igraph
import networkx as nx
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import netsci
from examples import attention, graph_of, planted_blocks


def without_loops(weights):
    return weights - np.diag(np.diag(weights))


def networkx_modularity(weights, membership):
    groups = [np.flatnonzero(membership == group) for group in np.unique(membership)]
    return nx.community.modularity(
        nx.from_numpy_array(without_loops(weights), create_using=nx.DiGraph), groups
    )


@pytest.mark.parametrize("method", ["leiden", "louvain"])
def test_scores_equal_networkx_and_scikit_learn(case, method):
    found = netsci.communities(case.graph, method=method)
    assert found.modularity == pytest.approx(networkx_modularity(case.weights, found.membership))
    assert found.label_nmi == pytest.approx(normalized_mutual_info_score(case.labels, found.membership))
    assert found.label_ari == pytest.approx(adjusted_rand_score(case.labels, found.membership))
    assert found.count == len(set(found.membership))
    rival = nx.community.louvain_communities(
        nx.from_numpy_array(without_loops(case.weights), create_using=nx.DiGraph), seed=0
    )
    rival = np.array([next(i for i, group in enumerate(rival) if node in group) for node in range(24)])
    assert found.modularity > networkx_modularity(case.weights, rival) - 0.02


@pytest.mark.parametrize("method", ["leiden", "louvain"])
@pytest.mark.parametrize("size", [60, 400], ids=["whole", "thinned"])
@pytest.mark.parametrize("self_mass", [0, 0.9])
def test_planted_groups_are_found_whatever_the_diagonal_holds(method, size, self_mass):
    weights, groups = planted_blocks(size, 4, 2.5)
    weights = (1 - self_mass) * weights + self_mass * np.eye(size)
    graph = graph_of(weights, labels=groups, adjacency=groups[:, None] == groups)
    found = netsci.communities(graph, method=method)
    assert (found.count, found.label_ari, found.input_ari) == (4, 1, 1)


@pytest.mark.parametrize(
    "weights", [planted_blocks(300, 6, 0.7)[0], attention("asymmetric", 300)], ids=["faint", "none"]
)
def test_modularity_is_within_a_hundredth_of_leiden_on_the_whole_matrix(weights):
    network = igraph.Graph.Weighted_Adjacency(without_loops(weights))
    random.seed(0)
    full = network.community_leiden(
        "modularity",
        weights="weight",
        node_weights=network.strength(mode="out", weights="weight"),
        node_in_weights=network.strength(mode="in", weights="weight"),
    )
    expected = network.modularity(full.membership, weights="weight", directed=True)
    assert netsci.communities(graph_of(weights)).modularity > expected - 0.01


def test_a_partition_made_in_igraph_is_scored_on_the_whole_matrix(case):
    clustering = case.graph.to_igraph(keep="top:2").connected_components()
    expected = networkx_modularity(case.weights, np.array(clustering.membership))
    assert netsci.score_partition(case.graph, clustering).modularity == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("method", ["leiden", "louvain"])
def test_the_seed_alone_decides_and_the_global_generator_is_untouched(method):
    weights, state = attention("asymmetric", 300), random.getstate()
    first, again, other = (netsci.communities(graph_of(weights), method=method, seed=s) for s in (0, 0, 1))
    assert first.membership.tolist() == again.membership.tolist() != other.membership.tolist()
    assert random.getstate() == state
