"""Whether the heaviest attention entries are the edges of the input graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Rows
from attngraph_store.support.errors import UndefinedError, require_choice

from ..blocks import entries_at, values_of, without_diagonal
from ..graph import AttentionGraph, shared
from .column import Column

THRESHOLDS = ("topk", "grid")
TIE = 1e-6  # relative
_GRID = np.arange(1000) / 1000
_FLOAT32_ROUNDING = 1e-7


@dataclass(frozen=True)
class Recovery:
    """`kept` entries at or above `cut` against `true_edges`. `chance` is the F1 of as many random pairs."""

    precision: float
    recall: float
    f1: float
    chance: float
    average_precision: float
    cut: float
    kept: int
    true_edges: int


def structure_recovery(graph: AttentionGraph, *, threshold: str = "topk", loops: bool = True) -> Recovery:
    """Score the quasi-adjacency against the input graph plus all self-loops, or without the diagonal at all.

    `topk` keeps as many entries as there are true edges; those within 1e-6 (relative) of the cut share the
    last places fractionally. `grid` is the paper's rule: the first of 0, 0.001, ... 0.999 whose count of
    entries at or above it is nearest. Zero weights are never edges.

    >>> from netsci import from_arrays
    >>> graph = from_arrays([[[0.6, 0.4], [0.7, 0.3]]], adjacency=[[0, 1], [0, 0]]).graph()
    >>> round(structure_recovery(graph).f1, 4), structure_recovery(graph, loops=False).f1
    (0.6667, 0.0)
    """
    require_choice("threshold", threshold, THRESHOLDS)
    graph._require_all_rows()
    graph = graph._structure
    ranking = _rankings(graph)[loops]
    true_edges = len(ranking.true_weights)
    if not true_edges:
        raise UndefinedError("the input graph has no edge between two nodes")
    if threshold == "grid":
        best = int(np.argmin(np.abs(ranking.on_grid - true_edges)))
        cut, kept = _GRID[best], int(ranking.on_grid[best])
        hits = float(count_at_least(ranking.true_weights, _grid_levels())[best])
    else:
        cut, (tied_or_above, above) = ranking.cut, ranking.around_cut
        true_tied_or_above, true_above = count_at_least(ranking.true_weights, tie_band(cut))
        kept = min(true_edges, int(tied_or_above))
        hits = true_above + (true_tied_or_above - true_above) * (kept - above) / max(1, tied_or_above - above)
    positive = ranking.true_weights > 0
    true_ranks = count_at_least(ranking.true_weights, ranking.true_weights * (1 - TIE))
    pairs = graph.size * (graph.size - (not loops))
    return Recovery(
        precision=float(hits / kept) if kept else np.nan,
        recall=float(hits / true_edges),
        f1=float(2 * hits / (kept + true_edges)),
        chance=2 * kept * true_edges / pairs / (kept + true_edges),
        average_precision=float((true_ranks[positive] / ranking.ranks[positive]).sum() / true_edges),
        cut=float(cut),
        kept=kept,
        true_edges=true_edges,
    )


def quasi_adjacency_blocks(
    graph: AttentionGraph, recovery: Recovery
) -> Iterator[tuple[Rows, sparse.csr_array]]:
    """With all entries that tie at the cut, so that node order does not matter."""
    return ((rows, sparse.csr_array(block > tie_band(recovery.cut)[0])) for rows, block in graph._blocks())


def tie_band(cut: float) -> np.ndarray:
    """The least weight that ties with `cut`, and the least that beats it."""
    return cut * np.array([1 - TIE, 1 + TIE])


def count_at_least(ascending: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """How many of the sorted values reach each level. Zeros never count."""
    levels = np.maximum(levels.astype(ascending.dtype), np.finfo(ascending.dtype).smallest_subnormal)
    return len(ascending) - np.searchsorted(ascending, levels)


@dataclass(frozen=True)
class _Ranking:
    """`cut` is the weight at the true edges' count. The counts are of all entries that reach a level."""

    true_weights: np.ndarray  # ascending
    cut: float
    around_cut: np.ndarray
    on_grid: np.ndarray
    ranks: np.ndarray  # of each true weight


def _grid_levels() -> np.ndarray:
    return _GRID * (1 - _FLOAT32_ROUNDING)  # a weight stored for 0.7 lies just below it


@shared
def _rankings(graph: AttentionGraph) -> dict[bool, _Ranking]:
    """With and without the diagonal, from two passes: one for the cuts, one for the counts."""
    true_entries, diagonal, heaviest = _first_pass(graph)
    candidates = {True: np.concatenate([heaviest, diagonal]), False: heaviest}
    truths = {True: np.sort(np.concatenate([true_entries, diagonal])), False: np.sort(true_entries)}
    cuts = {loops: _kth_largest(candidates[loops], len(truths[loops])) for loops in truths}
    parts = [
        part
        for loops in truths
        for part in (tie_band(cuts[loops]), _grid_levels(), truths[loops].astype(np.float64) * (1 - TIE))
    ]
    levels = np.concatenate(parts)
    counts = np.zeros(len(levels), np.int64)
    for rows, block in graph._blocks():
        entries = values_of(without_diagonal(block, rows))
        entries.sort()
        counts += count_at_least(entries, levels)
    by_part = np.split(counts, np.cumsum([len(part) for part in parts[:-1]]))
    with_loops = [
        count + count_at_least(np.sort(diagonal), part)
        for count, part in zip(by_part[:3], parts[:3], strict=True)
    ]
    return {
        True: _Ranking(truths[True], cuts[True], *with_loops),
        False: _Ranking(truths[False], cuts[False], *by_part[3:]),
    }


def _first_pass(graph: AttentionGraph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights of the true edges off the diagonal, the diagonal, and the heaviest entries off it."""
    truth, true_entries = graph._input.neighborhood, []
    heaviest, least = np.empty(0, np.float32), 0.0
    for rows, block in graph._blocks():
        sources, targets = truth[rows].nonzero()
        off_diagonal = graph._rows[rows][sources] != targets
        true_entries.append(
            entries_at(block, sources[off_diagonal], targets[off_diagonal]).astype(block.dtype)
        )
        entries = values_of(without_diagonal(block, rows))
        heaviest = np.concatenate([heaviest, entries[entries > least]])
        if len(heaviest) > truth.nnz:
            heaviest = np.partition(heaviest, -truth.nnz)[-truth.nnz :]
            least = heaviest[0]
    return np.concatenate(true_entries), graph._whole_diagonal.astype(heaviest.dtype), heaviest


def _kth_largest(values: np.ndarray, k: int) -> float:
    return float(np.partition(values, -k)[-k]) if 0 < k <= len(values) else 0.0


def _column(name: str, meaning: str, field: str, *, loops: bool = True, **traits: Any) -> Column:
    def measure(graph: AttentionGraph, **options: str) -> float:
        value = getattr(structure_recovery(graph, loops=loops, **options), field)
        if np.isnan(value):
            raise UndefinedError("no entry reaches the threshold")
        return value

    return Column(name, meaning, measure, passes=4, options=("threshold",), **traits)


COLUMNS = [
    _column("recovery_f1", "match of the heaviest weights to the input edges", "f1", shown="always"),
    _column("recovery_f1_no_loops", "the same with self-loops left out", "f1", loops=False),
    _column("recovery_precision", "share of the heaviest weights on input edges", "precision", shown="never"),
    _column("recovery_recall", "share of input edges with the heaviest weights", "recall", shown="never"),
    _column("recovery_average_precision", "precision over all cuts", "average_precision", shown="never"),
    _column("recovery_chance", "the F1 that random pairs would get", "chance", baseline=False, of_input=True),
]
