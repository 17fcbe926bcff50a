import igraph
import networkx as nx
import numpy as np
import pytest

import examples
import netsci

SIZE = 6
LAYERS = [
    np.array([examples.attention(shape, SIZE, seed + head) for head in range(2)])
    for seed, shape in zip((0, 2, 4), ("asymmetric", "unnormalised", "causal"), strict=True)
]
STEPS = [0.3 * np.eye(SIZE) + 0.7 * examples.normalised(heads.mean(axis=0)) for heads in LAYERS]


@pytest.fixture
def run():
    return netsci.from_arrays(
        LAYERS, mask="none", node_names=list("abcdef"), node_data={"layer": np.arange(SIZE) * 10}
    )


def test_its_paths_sum_to_the_rollout(run):
    network = run.to_igraph(residual=0.3)
    assert network.is_dag() and network.is_simple()
    assert network.vs["layer"] == np.repeat(range(4), SIZE).tolist()
    assert network.vs["node"] == [*range(SIZE)] * 4
    assert (network.vs[7]["name"], network.vs[7]["input_layer"]) == ("b@1", 10)
    paths = np.linalg.matrix_power(network.get_adjacency_sparse("weight").toarray(), 3)
    assert np.allclose(paths[-SIZE:, :SIZE], STEPS[2] @ STEPS[1] @ STEPS[0])


def test_residual_edges_outlast_any_rule(run):
    network = run.to_igraph(keep="min:9", layer=[1, 2], reverse=True)
    assert network.get_edgelist() == [(vertex, vertex + SIZE) for vertex in range(2 * SIZE)]
    assert set(zip(network.es["weight"], network.es["residual"], strict=True)) == {(0.5, True)}
    assert network.es["layer"] == [1] * SIZE + [2] * SIZE


def test_the_prior_unrolls_too(run):
    assert np.allclose(sorted(set(np.round(run.to_igraph(prior=True).es["weight"], 9))), [1 / 12, 7 / 12])


def test_attention_flow_equals_that_of_networkx(run):
    by_hand = nx.DiGraph()
    for depth, step in enumerate(STEPS):
        for query, key in np.ndindex(step.shape):
            by_hand.add_edge((depth + 1, query), (depth, key), capacity=step[query, key])
    network = run.to_igraph(residual=0.3)
    flows = [network.maxflow_value("e@3", key, capacity="weight") for key in range(SIZE)]
    assert flows == pytest.approx([nx.maximum_flow_value(by_hand, (3, 4), (0, key)) for key in range(SIZE)])


def test_the_command_writes_it(run, attngraph):
    run.save("run.h5")
    assert attngraph("export", "run.h5", "--unrolled", "--keep", "top:2", "-o", "all.graphml").status == 0
    read, made = igraph.read("all.graphml"), run.to_igraph(keep="top:2")
    assert (read.get_edgelist(), read.vs["layer"]) == (made.get_edgelist(), made.vs["layer"])
    assert read.es["weight"] == pytest.approx(made.es["weight"])
    for suffix in ("gexf", "csv", "npz", "npy"):
        assert attngraph("export", "run.h5", "--unrolled", "-o", f"all.{suffix}").status == 0
    assert np.allclose(np.load("all.npy"), run.to_igraph().get_adjacency_sparse("weight").toarray())
    assert attngraph("export", "run.h5", "--unrolled", "--head", 0, "-o", "one.csv").status == 2
