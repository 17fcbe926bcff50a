import json
from xml.etree import ElementTree

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import netsci
from attngraph_store.support.errors import UsageError
from examples import graph_of

WEIGHTS = np.array([[0.5, 0.375, 0.125], [0, 0.25, 0.75], [0.25, 0.5, 0.25]])
EDGES = [[0, 1, 0], [0, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("as_sparse", [False, True])
@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        ("all", [[1, 1, 1], [0, 1, 1], [1, 1, 1]]),
        ("top:1", [[1, 0, 0], [0, 0, 1], [0, 1, 0]]),
        ("top:2", [[1, 1, 0], [0, 1, 1], [1, 1, 1]]),
        ("top:9", [[1, 1, 1], [0, 1, 1], [1, 1, 1]]),
        ("mass:0.75", [[1, 1, 0], [0, 0, 1], [1, 1, 1]]),
        ("min:0.5", [[1, 0, 0], [0, 0, 1], [0, 1, 0]]),
        ("quasi", [[1, 1, 0], [0, 0, 1], [0, 1, 0]]),
    ],
)
def test_each_rule_keeps_its_edges_and_says_how_much_that_is(rule, kept, as_sparse):
    graph = graph_of(WEIGHTS, as_sparse=as_sparse, adjacency=EDGES, memory=1000)
    matrix = graph.to_scipy(keep=rule)
    np.testing.assert_array_equal(matrix.toarray(), WEIGHTS * kept)
    assert matrix.nnz == np.sum(kept)
    assert graph.to_igraph(keep=rule)["kept_mass"] == pytest.approx((WEIGHTS * kept).sum() / 3)


@pytest.mark.parametrize("rule", ["top:0", "top:1.5", "mass:2", "min:-1", "min:nan", "best"])
def test_a_wrong_rule_lists_the_right_ones(rule):
    with pytest.raises(UsageError, match="top:K"):
        graph_of(WEIGHTS).to_scipy(keep=rule)


def test_igraph_and_networkx_give_our_pagerank(case):
    ranks = netsci.pagerank(case.graph)
    np.testing.assert_allclose(case.graph.to_igraph().pagerank(weights="weight"), ranks, atol=1e-9)
    np.testing.assert_allclose(
        [*nx.pagerank(case.graph.to_networkx(), tol=1e-13, max_iter=999).values()], ranks
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_edges_carry_their_attributes_either_way(reverse):
    network = graph_of(WEIGHTS, adjacency=EDGES).to_igraph(reverse=reverse)
    [edge] = network.es.select(in_input_graph=True)
    assert (edge.tuple, edge["weight"], edge["length"]) == ((1, 0) if reverse else (0, 1), 0.375, 1 / 0.375)
    assert network["edge_direction"] == ("key to query" if reverse else "query to key")
    assert network.distances(*((2, 0) if reverse else (0, 2)), weights="length") == [[1 / 0.375 + 1 / 0.75]]


def test_ties_at_the_cut_of_the_quasi_adjacency_are_all_kept(caplog):
    caplog.set_level("WARNING", "attngraph")
    assert graph_of(np.ones((3, 3)) / 3, adjacency=igraph.Graph(3, [(0, 1)])).to_scipy(keep="quasi").nnz == 9
    assert caplog.messages == ["9 entries tie for the last 5 places, and all are kept"]


def test_an_extra_token_gets_no_edge_of_the_quasi_adjacency():
    weights = np.array([[0.2, 0.7, 0.1], [0.3, 0.4, 0.3], [0.25, 0.7, 0.05]])
    adjacency, extra = np.eye(3, k=2), {"extra_token": np.array([False, True, False])}
    network = graph_of(weights, adjacency=adjacency, node_data=extra).to_igraph(keep="quasi")
    assert network.get_edgelist() == [(0, 0), (0, 2), (2, 0)]
    assert network.es["weight"] == pytest.approx([0.2, 0.1, 0.25])
    assert network["kept_mass"] == pytest.approx(0.55 / 3)


def test_a_weight_of_one_has_a_length_that_betweenness_accepts():
    assert graph_of(np.eye(3, k=1)).to_igraph().betweenness(weights="length") == [0, 1, 0]


def test_graphml_reads_back_with_all_that_a_network_scientist_needs(dl_file, tmp_path):
    graph = netsci.load(dl_file).graph()
    assert graph.export(tmp_path / "graph.graphml") == 1
    network = igraph.read(tmp_path / "graph.graphml")
    np.testing.assert_allclose(network.pagerank(weights="weight"), netsci.pagerank(graph), atol=1e-9)
    np.testing.assert_allclose(network.vs["in_strength"], network.strength(mode="in", weights="weight"))
    assert {"name", "label", "split", "prediction", "self_loop_mass", "reference"} < {
        *network.vs.attributes()
    }
    assert network.vs.select(reference=True).indices == sorted(netsci.reference_nodes(graph))
    assert (network["variant"], network["aggregate"], network["keep"]) == ("dl", "product", "all")


def read_csv(path):
    edges = pd.read_csv(path)
    return sparse.csr_array((edges.weight, (edges.source, edges.target))).toarray()


@pytest.mark.parametrize(
    ("suffix", "read"),
    [
        ("graphml", lambda path: nx.to_numpy_array(nx.read_graphml(path))),
        ("gexf", lambda path: nx.to_numpy_array(nx.read_gexf(path))),
        ("csv", read_csv),
        ("npy", np.load),
        ("npz", lambda path: sparse.load_npz(path).toarray()),
    ],
)
def test_each_file_type_holds_the_weights_and_is_not_overwritten(tmp_path, suffix, read):
    path = tmp_path / f"graph.{suffix}"
    graph_of(WEIGHTS, labels=[0, 1, 1]).export(path)
    with pytest.raises(netsci.AttngraphError, match="exists already"):
        graph_of(np.eye(3)).export(path)
    np.testing.assert_array_equal(read(path), WEIGHTS)


def test_names_stay_text_in_files(tmp_path):
    graph = graph_of(WEIGHTS, node_names=["=1+1", "<é&\x07>", "007"])
    for suffix in ("graphml", "gexf", "csv"):
        graph.export(tmp_path / f"graph.{suffix}", keep="top:1")
    escaped = ["=1+1", "<é&\\x07>", "007"]
    assert [name for _, name in nx.read_graphml(tmp_path / "graph.graphml").nodes("name")] == escaped
    assert [name for _, name in nx.read_gexf(tmp_path / "graph.gexf").nodes("label")] == escaped
    assert pd.read_csv(tmp_path / "graph.csv", dtype=str).source_name.tolist() == ["'=1+1", "<é&\x07>", "007"]
    made = json.loads(ElementTree.parse(tmp_path / "graph.gexf").find("{*}meta/{*}description").text)
    assert made["kept_mass"] == pytest.approx(1.75 / 3)
