"""Where the input graph's edges stand among all weights."""

from dataclasses import dataclass

import numpy as np

from attngraph_store.matrices.matrix import row_numbers

from ..core.blocks import entries_at, values_of, without_diagonal
from ..core.caching import cached_per_graph
from ..core.even import Even
from ..core.graph import Graph
from ..core.shortcuts import bundle_of, even_rows
from .ties import TIE, count_reaching, tie_band

GRID = np.arange(1000) / 1000
GRID_LEVELS = GRID * (1 - 1e-7)  # a float32 weight stored for 0.7 lies just below it


@dataclass(frozen=True)
class Ranking:
    true_edges: np.ndarray  # their number
    true_weights: np.ndarray  # ascending
    cut: np.ndarray  # the weight at which as many entries are kept as there are true edges
    # How many of all entries reach ...
    around_cut: np.ndarray  # each end of the cut's tie band
    on_grid: np.ndarray  # each of GRID_LEVELS
    ranks: np.ndarray  # each true weight, or tie with it


@cached_per_graph
def rankings(graph: Graph, with_grid: bool) -> tuple[Ranking, Ranking]:
    """With the diagonal, and without it. `on_grid` is empty unless it is asked for."""
    grid = GRID_LEVELS if with_grid else np.empty(0)
    if even := even_rows(graph):
        return _of_even_rows(graph, even, grid, loops=True), _of_even_rows(graph, even, grid, loops=False)
    if not bundle_of(graph):
        return _by_two_passes(graph, grid)
    weights, truth = graph.rows(slice(None)), graph.neighbors(slice(None))
    others, true_others = (without_diagonal(block, slice(None)) for block in (weights, truth))
    return _by_sorting(weights, truth, grid), _by_sorting(others, true_others, grid)


def _by_sorting(weights: np.ndarray, truth: np.ndarray, grid: np.ndarray) -> Ranking:
    """A graph with fewer true edges than another has zeros before their weights, which never count."""
    weights, truth = weights.reshape(len(weights), -1), truth.reshape(len(truth), -1)
    ascending, true_edges = np.sort(weights), truth.sum(axis=-1)
    true_weights = np.sort(np.where(truth, weights, 0))[:, -true_edges.max() :]
    cut = ascending[np.arange(len(ascending)), -true_edges]
    counts = [count_reaching(ascending, levels) for levels in _levels(cut, grid, true_weights)]
    return Ranking(true_edges, true_weights, cut, *counts)


def _of_even_rows(graph: Graph, even: Even, grid: np.ndarray, *, loops: bool) -> Ranking:
    """Each row has one weight many times over, so the distinct weights are sorted with their counts."""
    queries, keys = graph.neighbors(slice(None)).nonzero()
    true_weights = np.where(keys < even.spans[queries], even.shares[queries], 0)[queries != keys]
    weights, repeats = even.shares, even.spans - 1
    if loops:
        true_weights, weights = np.append(true_weights, even.diagonal), np.append(weights, even.diagonal)
        repeats = np.append(repeats, np.ones(graph.size, int))
    kind, order = graph.storage.dtype, np.argsort(weights)  # rounded as a matrix of them would be
    true_weights, ascending = np.sort(true_weights).astype(kind), weights[order].astype(kind)
    entries = np.append(0, repeats[order[::-1]].cumsum())  # that the 0, 1, 2, ... heaviest weights make up
    place = entries.searchsorted(len(true_weights))
    cut = np.array(ascending[-place] if 0 < place < len(entries) else 0, np.float64)
    counts = [entries[count_reaching(ascending, levels)] for levels in _levels(cut, grid, true_weights)]
    return Ranking(np.array(len(true_weights)), true_weights, cut, *counts)


def _by_two_passes(graph: Graph, grid: np.ndarray) -> tuple[Ranking, Ranking]:
    """One finds the cuts and a second counts, so the whole matrix is never sorted."""
    true_entries, heaviest = _first_pass(graph)
    diagonal = np.sort(graph.diagonal().astype(heaviest.dtype))
    truth_with, truth_without = np.sort(np.concatenate([true_entries, diagonal])), np.sort(true_entries)
    cut_with = _kth_largest(np.concatenate([heaviest, diagonal]), len(truth_with))
    cut_without = _kth_largest(heaviest, len(truth_without))
    levels_with, levels_without = (
        _levels(cut_with, grid, truth_with),
        _levels(cut_without, grid, truth_without),
    )
    counts_with = [count_reaching(diagonal, levels) for levels in levels_with]
    counts_without = [np.zeros(len(levels), np.int64) for levels in levels_without]
    for rows, block in graph.blocks():
        entries = values_of(without_diagonal(block, rows))
        entries.sort()
        for counts, levels in zip(counts_with + counts_without, levels_with + levels_without, strict=True):
            counts += count_reaching(entries, levels)
    return (
        Ranking(np.array(len(truth_with)), truth_with, cut_with, *counts_with),
        Ranking(np.array(len(truth_without)), truth_without, cut_without, *counts_without),
    )


def _levels(cut: np.ndarray, grid: np.ndarray, true_weights: np.ndarray) -> list[np.ndarray]:
    return [tie_band(cut), grid, true_weights.astype(np.float64) * (1 - TIE)]


def _first_pass(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Off the diagonal: the weights of the true edges, and at least as many of the heaviest entries."""
    wanted = graph.neighbors(slice(None)).size
    true_entries, heaviest, least = [], np.empty(0, np.float32), 0.0
    for rows, block in graph.blocks():
        sources, targets = graph.neighbors(rows).nonzero()
        apart = row_numbers(rows, graph.size)[sources] != targets
        true_entries.append(entries_at(block, sources[apart], targets[apart]).astype(block.dtype))
        entries = values_of(without_diagonal(block, rows))
        heaviest = np.concatenate([heaviest, entries[entries > least]])
        if len(heaviest) > wanted:
            heaviest = np.partition(heaviest, -wanted)[-wanted:]
            least = heaviest[0]
    return np.concatenate(true_entries), heaviest


def _kth_largest(values: np.ndarray, k: int) -> np.ndarray:
    return np.array(np.partition(values, -k)[-k] if 0 < k <= len(values) else 0, np.float64)
