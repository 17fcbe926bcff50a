"""One plain word for what a head or a model attends to, and the numbers behind it."""

import numpy as np

from attngraph_store.matrices.matrix import Block, Rows
from attngraph_store.support.errors import UndefinedError

from ..core.blocks import reciprocal, row_of_each_entry, row_sums_of, scale_rows, values_of, with_values
from ..core.caching import cached_per_graph
from ..core.graph import Graph
from ..core.shortcuts import even_rows
from ..core.undefined import NO_ATTENTION
from . import self_loops
from .by_row import ByRow, row_terms
from .column import Column
from .cross import is_key
from .locality import neighbor_terms
from .sinks import REFERENCE_OPTIONS, is_reference

_NEARLY_UNIFORM, _MOST, _TIMES_CHANCE = 0.2, 0.5, 2


def pattern(graph: Graph, *, odds_ratio: float = 5.0, min_excess: float = 0.01) -> str:
    """One word for what a graph attends to.

    Args:
        graph: An attention graph, or its prior.
        odds_ratio: As for `reference_nodes`.
        min_excess: As for `reference_nodes`.

    Returns:
        The first that holds. "uniform": within 0.2 of even attention. "self": half goes to the query itself.
        "reference nodes": half goes to those. "local": half goes to neighbors and self, which is twice their
        share of the nodes or more. Otherwise "mixed".

    >>> from netsci import from_arrays
    >>> pattern(from_arrays([np.eye(3)]).graph()), pattern(from_arrays([[[0, 0, 1]] * 3]).graph())
    ('self', 'reference nodes')
    """
    return str(_pattern(graph, odds_ratio=odds_ratio, min_excess=min_excess))


def _pattern(graph: Graph, **options: float) -> np.ndarray:
    rules = {
        "uniform": lambda: _UNIFORM_DISTANCE(graph) <= _NEARLY_UNIFORM,
        "self": lambda: self_loops.MEAN_SELF_LOOP_MASS(graph) >= _MOST,
        "reference nodes": lambda: _reference_share(graph, **options) >= _MOST,
        "local": lambda: _is_local(graph),
    }
    if graph.origin.is_cross:
        del rules["self"]
    words = np.array("mixed")
    for word, holds in rules.items():
        if (is_open := words == "mixed").any():
            words = np.where(is_open & holds(), word, words)
    return words


def _is_local(graph: Graph) -> np.ndarray:
    try:
        share, attending, chance = _local_terms(graph).sum(axis=-1)
    except UndefinedError:
        return np.array(False)
    return (attending > 0) & (share >= np.maximum(_MOST * attending, _TIMES_CHANCE * chance))


def _reference_share(graph: Graph, **options: float) -> np.ndarray:
    received = np.where(is_reference(graph, **options), graph.margins.received, 0)
    return received.sum(axis=-1) / np.count_nonzero(graph.margins.row_sums, axis=-1)


def _local_terms(graph: Graph) -> np.ndarray:
    """For each row: its share on neighbors, whether it attends at all, and its neighbors' share of nodes."""
    outside, others, inside, neighbors = neighbor_terms(graph)
    share, chance = inside * reciprocal(inside + outside), neighbors * reciprocal(neighbors + others)
    return np.stack([share, neighbors > 0, chance])


@cached_per_graph
def _uniform_terms(graph: Graph) -> np.ndarray:
    """The mass by which a row exceeds the even one, which under a causal mask spans the earlier keys."""
    is_causal, places = graph.origin.is_causal, np.arange(graph.size)
    if (even := even_rows(graph)) and even.is_causal == is_causal:
        return np.stack([even.self_weight * (1 - 1 / even.spans), np.ones(graph.size)])
    keys = max(1, int(is_key(graph).sum())) if graph.origin.is_cross else graph.size

    def of_block(rows: Rows, block: Block) -> list[np.ndarray]:
        row_sums = graph.margins.row_sums[..., rows]
        shares = scale_rows(block, reciprocal(row_sums))
        if not is_causal:
            shares = with_values(shares, values_of(shares) - 1 / keys)
        elif isinstance(shares, np.ndarray):
            shares -= (places <= places[rows, None]) / (places[rows, None] + 1)
        else:  # a pair that holds no weight has no excess
            queries = places[rows][row_of_each_entry(shares)]
            shares.data -= (shares.indices <= queries) / (queries + 1)
        excess = values_of(shares)
        return [row_sums_of(with_values(block, np.maximum(excess, 0, out=excess))), row_sums > 0]

    return row_terms(graph, of_block)


_UNIFORM_DISTANCE = ByRow(_uniform_terms, NO_ATTENTION)

COLUMNS = [
    *self_loops.COLUMNS,
    Column(
        "local_share",
        "share of attention to neighbors and self",
        ByRow(_local_terms, NO_ATTENTION),
        bundles=True,
    ),
    Column(
        "reference_share",
        "share of attention to reference nodes",
        _reference_share,
        options=REFERENCE_OPTIONS,
        bundles=True,
    ),
    Column("uniform_distance", "distance from even attention (0 to 1)", _UNIFORM_DISTANCE, bundles=True),
    Column(
        "pattern",
        "uniform, self, reference nodes, local or mixed",
        _pattern,
        shown="always",
        options=REFERENCE_OPTIONS,
        kind=str,
        identifies=True,
        bundles=True,
    ),
]
