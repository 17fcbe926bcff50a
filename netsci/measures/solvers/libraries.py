"""Partitions of a directed graph by igraph's Leiden and scikit-network's Louvain. Self-loops count."""

from typing import Any

import numpy as np
from scipy import sparse

from .igraph_seed import seeded_igraph

METHODS = ("leiden", "louvain")


def detect(edges: sparse.csr_array, method: str, seed: int, resolution: float = 1.0) -> np.ndarray:
    size, edges = edges.shape[0], edges.tocsr()
    if method == "louvain":
        from sknetwork.clustering import Louvain

        louvain = Louvain(
            resolution, modularity="dugue", shuffle_nodes=True, random_state=seed, return_probs=False
        )
        matrix = sparse.csr_matrix((_rounded(edges.data), edges.indices, edges.indptr), edges.shape)
        return np.asarray(louvain.fit_predict(matrix))
    sources = np.repeat(np.arange(size), np.diff(edges.indptr))
    return _Network(size, sources, edges.indices).leiden(edges.data, seed, resolution)


def leiden_of_each(weights: np.ndarray, seed: int, resolution: float = 1.0) -> np.ndarray:
    """What `detect` gives for each of (count, n, n) matrices without its diagonal; 0 if that is empty."""
    size = weights.shape[-1]
    patterns = (weights > 0) & ~np.eye(size, dtype=bool)
    memberships = np.zeros(weights.shape[:2], int)
    network, last = None, None
    for place in np.flatnonzero(patterns.any(axis=(1, 2))):
        pattern = patterns[place]
        if network is None or pattern.tobytes() != last:  # most have the edges of the one before
            network, last = _Network(size, *pattern.nonzero()), pattern.tobytes()
        memberships[place] = network.leiden(weights[place][pattern], seed, resolution)
    return memberships


class _Network:
    """Edges in igraph, to be partitioned under any weights."""

    def __init__(self, size: int, sources: np.ndarray, targets: np.ndarray) -> None:
        import igraph

        self._size, self._sources, self._targets = size, sources, targets
        ends = zip(sources.tolist(), targets.tolist(), strict=True)  # igraph reads an array far more slowly
        self._graph: Any = igraph.GraphBase(size, ends, directed=True)

    def leiden(self, weights: np.ndarray, seed: int, resolution: float) -> np.ndarray:
        weights = _rounded(weights)
        with seeded_igraph(seed):
            # Left to itself igraph ignores in-strength and loops, so the null model is given in full.
            clustering = self._graph.community_leiden(
                edge_weights=weights.tolist(),
                node_weights=np.bincount(self._sources, weights, self._size).tolist(),
                node_in_weights=np.bincount(self._targets, weights, self._size).tolist(),
                resolution=resolution / weights.sum(),
                normalize_resolution=False,
                n_iterations=2,
            )
        return np.array(clustering[0])


def _rounded(weights: np.ndarray) -> np.ndarray:
    """So that noise in the last digits does not break ties."""
    return (weights / float(weights.max())).astype(np.float32).astype(np.float64)
