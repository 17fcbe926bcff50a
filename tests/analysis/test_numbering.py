"""Numbering the nodes another way changes no result, even where many weights are equal."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import examples
import netsci

SIZE = 30
NAMES = np.array([f"n{node}" for node in range(SIZE)])
SAME, OTHER = np.arange(SIZE), np.random.default_rng(0).permutation(SIZE)
TIED = {
    "even": np.ones((SIZE, SIZE)),
    "coarse": np.ceil(20 * examples.attention("asymmetric", SIZE)),
    "twin sinks": np.ones((SIZE, SIZE)) + 60 * np.isin(SAME, (3, 11, 20)),
    "neighbors": examples.adjacency(SIZE) + np.eye(SIZE),
}
KEPT = ["top:1", "top:5", "mass:0.5", "quasi", "backbone:0.2", "excess:1", "min:0.04"]


def numbered(name, order, form=np.array):
    pairs = np.ix_(order, order)
    return netsci.from_arrays(
        [form(examples.normalised(TIED[name])[pairs])] * 2,
        adjacency=examples.adjacency(SIZE)[pairs],
        labels=examples.labels(SIZE)[order],
        node_names=NAMES[order],
    )


def edges_of(network):
    names = network.vs["name"]
    return {(names[edge.source], names[edge.target]) for edge in network.es}


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("name", TIED)
def test_exports(name, form):
    one, other = (numbered(name, order, form) for order in (SAME, OTHER))
    for keep in KEPT:
        assert edges_of(one.graph().to_igraph(keep=keep)) == edges_of(other.graph().to_igraph(keep=keep)), (
            keep
        )
        assert edges_of(one.to_igraph(keep=keep)) == edges_of(other.to_igraph(keep=keep)), keep


@pytest.mark.parametrize(("keep", "count"), [("top:1", 1), ("top:2", 1), ("top:3", 5), ("mass:0.5", 5)])
def test_a_tie_at_the_cut_stays_or_goes_whole(keep, count):
    row = np.array([1, 1, 6, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5]) / 13
    kept = examples.graph_of(np.tile(row, (11, 1))).to_scipy(keep=keep).toarray()
    assert (kept > 0).tolist() == [(row >= np.sort(row)[-count]).tolist()] * 11


@pytest.mark.parametrize("name", TIED)
def test_measures(name):
    one, other = (netsci.metrics(numbered(name, order), by="layer") for order in (SAME, OTHER))
    searched = [column for column in one if "communit" in column or "modularity" in column]
    indices = ["top_node", "top_node_prior"]
    pd.testing.assert_frame_equal(*(t.drop(columns=searched + indices) for t in (one, other)), atol=1e-6)
    np.testing.assert_allclose(one["modularity"], other["modularity"], atol=0.02)
    heads = [netsci.head_recovery(numbered(name, order)).heads for order in (SAME, OTHER)]
    pd.testing.assert_frame_equal(*heads)


def test_tied_routes_are_marked_and_favour_no_node():
    table = netsci.routes(numbered("even", SAME), 0, 1, count=10, residual=0)
    assert table["tied"].all() and max(route[1] for route in table["nodes"]) > SIZE / 2
    assert not netsci.routes(numbered("even", SAME), 0, 1, count=SIZE, residual=0)["tied"].any()


def test_the_thinning_before_leiden_favours_no_node():
    groups = np.arange(400) // 100
    weights = examples.normalised(1 + 2 * (groups[:, None] == groups))
    for order in (np.arange(400), np.random.default_rng(0).permutation(400)):
        found = netsci.communities(examples.graph_of(weights[np.ix_(order, order)])).membership
        assert len(set(found)) == len(set(zip(found, groups[order], strict=True))) == 4
