"""The report as a table: its columns, its grouping, and graphs on which measures have no value."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import netsci
from attention_capture import planted_graph
from attngraph_store.matrices.matrix import SparseMatrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record
from examples import SHAPES, adjacency, attention, labels

MEASURES = ["self_loop_mass", "nonneighbor_ratio", "recovery_f1", "reference_nodes", "top_node"]
MEASURES += ["communities", "modularity", "spectral_gap"]


def test_the_contract_columns_are_there_with_their_baselines(study):
    table = netsci.metrics(study)
    identity = ["file", "dataset", "variant", "layers", "heads", "seed", "nodes"]
    required = [
        *identity,
        "test_accuracy",
        "test_accuracy_best_val",
        *MEASURES,
        *(f"{m}_prior" for m in MEASURES),
    ]
    assert len(table) == 10
    # Under an even prior all nodes tie for the top.
    assert table[required].drop(columns="top_node_prior").notna().all(axis=None)


def test_the_prior_of_constant_attention_is_the_gcn_weights_of_the_input_graph(study):
    dataset = planted_graph(60)
    adjacency = np.eye(60)
    adjacency[tuple(dataset.edges)] = 1
    degrees = adjacency.sum(axis=1)
    layer = adjacency / np.sqrt(np.outer(degrees, degrees))
    weights = layer @ layer
    chain, near = weights / weights.sum(axis=1, keepdims=True), adjacency > 0
    expected = {
        "self_loop_mass": chain.diagonal().mean(),
        "nonneighbor_ratio": weights[~near].mean() / weights[near].mean(),
        "spectral_gap": 1 - np.sort(np.abs(np.linalg.eigvals(chain)))[-2],
        "reference_nodes": 0,
    }
    row = netsci.metrics(study / "planted-n60-sc-2L1H-seed0.h5").iloc[0]
    for ending in ("", "_prior"):
        assert {name: row[name + ending] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_by_config_gives_the_mean_and_spread_over_seeds(study):
    names = ["test_accuracy", "self_loop_mass", "self_loop_mass_prior"]
    by_run = netsci.metrics(study, only="self_loops").groupby("variant")[names]
    table = netsci.metrics(study, by="config", only="self_loops").set_index("variant")
    assert table.runs.tolist() == [2] * 5
    np.testing.assert_allclose(table[names], by_run.mean())
    np.testing.assert_allclose(table[[f"{name}_std" for name in names]], by_run.std(), atol=1e-15)


def test_average_seeds_measures_the_mean_attention(study):
    runs = [netsci.load(path) for path in study.glob("*-dl-*")]
    first, second = (np.mean([run.graph(layer=i).to_numpy() for run in runs], axis=0) for i in range(2))
    [mass] = netsci.metrics(runs, average_seeds=True, only="self_loops").self_loop_mass
    assert mass == pytest.approx(np.trace(second @ first) / 60)


def test_rows_by_layer_and_head_measure_that_part():
    layers = [[np.eye(2), np.ones((2, 2))], [np.eye(2)[::-1]]]
    by_head, by_layer = (netsci.metrics(netsci.from_arrays(layers), by=by) for by in ("head", "layer"))
    assert by_head[["layer", "head", "self_loop_mass"]].to_numpy().tolist() == [
        [0, 0, 1],
        [0, 1, 0.5],
        [1, 0, 0],
    ]
    assert by_layer.self_loop_mass.tolist() == pytest.approx([2 / 3, 0])


def test_a_seed_that_comes_twice_is_refused(dl_file, tmp_path):
    with pytest.raises(netsci.AttngraphError, match="configuration and seed"):
        netsci.metrics([dl_file, shutil.copy(dl_file, tmp_path)], by="config")


def test_many_graphs_give_an_unweighted_mean_and_extra_tokens_are_dropped_for_recovery():
    blocks = [np.eye(2), np.array([[0.1, 0.1, 0.8], [0.15, 0.05, 0.8], [0.3, 0.3, 0.4]])]
    extra = np.array([False] * 4 + [True])
    graph = InputGraph(
        5, np.array([[0, 3], [1, 2]]), node_data={"extra_token": extra}, offsets=np.array([0, 2, 5])
    )
    run = netsci.Run(
        Record(graph, [Layer("l", [SparseMatrix.from_scipy(sparse.block_diag(blocks))], Prior())])
    )
    by_sample = netsci.metrics(run, by="sample")
    assert by_sample.self_loop_mass.tolist() == pytest.approx([1, 0.55 / 3])
    assert by_sample.self_loop_mass_prior.tolist() == pytest.approx([1 / 2, 1 / 3])
    assert by_sample.recovery_f1.tolist() == pytest.approx([4 / 5, 2 / 3])
    assert by_sample.top_node.tolist() == [pd.NA, 2]
    assert netsci.metrics(run).self_loop_mass[0] == pytest.approx((1 + 0.55 / 3) / 2)


@given(seed=st.integers(0, 999), shape=st.sampled_from([*SHAPES, "tied"]), size=st.integers(11, 30))
def test_relabelling_the_nodes_changes_no_number(seed, shape, size):
    layers = [np.array([attention(shape, size, seed + i + j) for j in (0, 7)]) for i in range(2)]
    layers = [np.ceil(layer * 4) / 4 for layer in layers] if shape == "tied" else layers
    edges, classes = adjacency(size, seed), labels(size, seed)

    def measured(order):
        run = netsci.from_arrays(
            [layer[:, order][:, :, order] for layer in layers],
            adjacency=edges[order][:, order],
            labels=classes[order],
        )
        # A heuristic search depends on node order, so the score of a given partition stands in for it.
        families = "self_loops,centrality,locality,recovery,spectra,similarity"
        table = netsci.metrics(run, only=families).select_dtypes("number").drop(columns="top_node")
        table["modularity"] = netsci.score_partition(run.graph(), classes[order]).modularity
        return table, netsci.pagerank(run.graph())[np.argsort(order)]

    (table, ranks), (shuffled, shuffled_ranks) = map(
        measured, (np.arange(size), np.random.default_rng(seed).permutation(size))
    )
    pd.testing.assert_frame_equal(table, shuffled, atol=1e-4 if shape == "tied" else 1e-7)
    np.testing.assert_allclose(ranks, shuffled_ranks)


@pytest.mark.parametrize(
    ("weights", "options", "expected"),
    [
        (np.ones((1, 1)), {"adjacency": [[0]]}, [1, None, 1, None, 0, None, None, None]),
        (np.zeros((3, 3)), {"adjacency": np.eye(3, k=1)}, [None, None, 0, None, None, None, None, 0]),
        (np.eye(3), {"adjacency": np.zeros((3, 3))}, [1, 0, 1, 0, None, None, None, 0]),
        (np.full((4, 4), 0.25), {"labels": [1] * 4}, [0.25, None, None, 0, None, 1, 0, 1]),
    ],
    ids=["one node", "all zero", "identity without edges", "uniform without a graph"],
)
def test_a_degenerate_graph_gives_the_right_value_or_a_null_with_its_reason(weights, options, expected):
    row = netsci.metrics(netsci.from_arrays([weights], **options)).iloc[0]
    assert [None if pd.isna(row[name]) else row[name] for name in MEASURES] == pytest.approx(expected)
    assert all(name in row.notes for name, value in zip(MEASURES, expected, strict=True) if value is None)
    assert "no mask was given" in row.notes
