"""Graphs at the edge of each definition give the value worked out by hand, or a null with its reason."""

import json

import numpy as np
import pytest

import netsci
from examples import normalised
from netsci.catalog import FAMILIES
from netsci.formats.tables import to_json
from netsci.measures import columns_of

PATH, NO_EDGES, PAIRS = np.eye(6, k=1), np.zeros((6, 6)), np.kron(np.eye(3), np.full((2, 2), 0.5))
CASES = {
    "one node": (
        ([[1.0]], {"adjacency": [[0]], "labels": [0]}),
        {"self_loop_mass": 1, "reference_nodes": None, "spectral_gap": None, "recovery_f1": 1, "gini": 0},
    ),
    "no edges": (
        (PAIRS, {"adjacency": NO_EDGES}),
        {
            "nonneighbor_ratio": 0.2,
            "unreachable_share": 0.5,
            "recovery_f1": 0.5,
            "recovery_f1_no_loops": None,
        },
    ),
    "all-zero rows": (
        (NO_EDGES, {"adjacency": PATH, "labels": [0, 1] * 3}),
        {"self_loop_mass": None, "top_node": None, "modularity": None, "recovery_f1": 0, "spectral_gap": 0},
    ),
    "identity": (
        (np.eye(6), {"adjacency": PATH}),
        {"pattern": "self", "modularity": None, "stable_rank": 6, "recovery_f1": 12 / 17, "row_entropy": 0},
    ),
    "uniform": (
        (np.full((6, 6), 1 / 6), {"adjacency": PATH}),
        {
            "reference_nodes": 0,
            "nonneighbor_ratio": 1,
            "spectral_gap": 1,
            "modularity": 0,
            "recovery_f1": 11 / 36,
        },
    ),
    "causal": (
        (normalised(np.tri(6)), {"mask": "causal"}),
        {
            "reference_nodes": 0,
            "top_node": 0,
            "spectral_gap": 0.5,
            "self_loop_mass": 49 / 120,
            "mean_hops": None,
        },
    ),
    "many components": (
        (PAIRS, {"adjacency": PAIRS, "labels": [0, 0, 1, 1, 2, 2]}),
        {
            "communities": 3,
            "modularity": 2 / 3,
            "spectral_gap": 0,
            "community_label_nmi": 1,
            "recovery_f1": 1,
        },
    ),
    "one class": (
        (PAIRS, {"adjacency": PATH, "labels": ["a"] * 6}),
        {"same_class_share": 1, "edge_homophily": 1, "adjusted_homophily": None, "community_label_nmi": None},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_reasons(name):
    (weights, options), expected = CASES[name]
    run = netsci.from_arrays([weights], **options)
    [row] = json.loads(to_json(netsci.metrics(run, only=FAMILIES, permutations=3)))
    assert {column: row[column] for column in expected} == pytest.approx(expected, abs=1e-6)
    notes = [note.partition(": ") for note in row["notes"].split(" | ")]
    explained = {name for names, _, reason in notes if reason for name in names.split(", ")}
    for column in (each for each in columns_of(FAMILIES) if not each.once_verified):
        assert (row[column.name] is None) == (column.name in explained), column.name
        if column.baseline and row[f"{column.name}_prior"] is None:
            assert explained & set(column.names), f"{column.name}_prior"
    assert len(netsci.node_table(run.graph())) == run.graph().to_igraph().vcount() == len(weights)
    assert "What was found" in netsci.html_report(run)
