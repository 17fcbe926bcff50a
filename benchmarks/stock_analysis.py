"""What a competent user writes today, with none of attngraph: the baseline for analysis, and its check.

It measures the trained attention only, where the report measures the prior as well.
"""

import json
import random
import sys

import h5py
import igraph
import numpy as np


def analyse(path):
    with h5py.File(path) as file:
        layers = [file[f"layers/{number}/weights"][...] for number in range(len(file["layers"]))]
        sources, targets = file["graph/edges"][...].T
    attention = layers[0].mean(axis=0)
    for layer in layers[1:]:
        attention = layer.mean(axis=0) @ attention
    size = len(attention)
    truth = np.eye(size, dtype=bool)
    truth[sources, targets] = True
    chain = attention / attention.sum(axis=1, keepdims=True)

    grid = np.arange(1000) / 1000
    counts = np.array([np.count_nonzero(attention >= np.float32(level)) for level in grid])
    kept = attention >= grid[np.abs(counts - truth.sum()).argmin()]

    network = igraph.Graph.Weighted_Adjacency(attention, loops="once")
    pagerank = network.pagerank(weights="weight")
    network.simplify(multiple=False)  # drops the self-loops
    random.seed(0)
    leiden = network.community_leiden(
        "modularity",
        weights="weight",
        node_weights=network.strength(mode="out", weights="weight"),
        node_in_weights=network.strength(mode="in", weights="weight"),
    )
    moduli = np.sort(np.abs(np.linalg.eigvals(chain)))[::-1]
    return {
        "self_loop_mass": chain.diagonal().mean(),
        "top_node": attention.sum(axis=0).argmax(),
        "top_pagerank": max(pagerank),
        "nonneighbor_ratio": attention[~truth].mean() / attention[truth].mean(),
        "recovery_f1": 2 * (kept & truth).sum() / (kept.sum() + truth.sum()),
        "modularity": network.modularity(leiden.membership, weights="weight", directed=True),
        "spectral_gap": 1 - moduli[1],
        "tenth_eigenvalue": moduli[9],
    }


if __name__ == "__main__":
    print(json.dumps({name: float(value) for name, value in analyse(sys.argv[1]).items()}))
