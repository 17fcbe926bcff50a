"""PageRank by passes over the matrix."""

import numpy as np

from attngraph_store.support.progress import track

from ...core.blocks import reciprocal
from ...core.graph import Graph
from ...core.shortcuts import bundle_of, formula_of
from .small import pageranks


def solve_pagerank(graph: Graph, damping: float) -> np.ndarray:
    if bundle := bundle_of(graph):
        return bundle.per_matrix(pageranks, damping)
    margins, kind = graph.margins, np.float64 if formula_of(graph) else graph.storage.dtype
    scale, empty = reciprocal(margins.row_sums), margins.row_sums == 0
    tolerance = (1e-12 if kind is np.float64 else 1e-6) * (1 - damping)
    most_steps = int(np.log(tolerance / 2) / np.log(max(damping, 0.1))) + 1
    # Iterating on the change, not on the ranks, keeps float32 products precise as it shrinks.
    change = damping * (margins.received + empty.mean() - 1) / graph.size
    ranks = change + 1 / graph.size
    for _ in track(range(most_steps), "PageRank"):
        if np.abs(change).sum() < tolerance:
            break
        moved = _left_times(graph, (change * scale).astype(kind))
        change = damping * (moved + change[empty].sum() / graph.size)
        change -= change.mean()  # it sums to 0, and rounding error in that sum would fade slowest
        ranks += change
    return ranks / ranks.sum()


def _left_times(graph: Graph, vector: np.ndarray) -> np.ndarray:
    if formula := formula_of(graph):
        return formula.left_times(vector)
    total = np.zeros(graph.size)
    for rows, block in graph.blocks():
        total += vector[rows] @ block
    return total
