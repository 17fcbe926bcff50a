"""One plain word for what a head or a model attends to, and the numbers behind it."""

from contextlib import suppress

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ..blocks import reciprocal, scale_rows, values_of, with_values
from ..graph import AttentionGraph, shared
from .centrality import REFERENCE_OPTIONS, reference_nodes
from .column import ByRow, Column
from .locality import neighbor_terms
from .self_loops import MEAN_SELF_LOOP_MASS, NO_ATTENTION

_NEARLY_UNIFORM, _MOST, _TIMES_CHANCE = 0.2, 0.5, 2


def pattern(graph: AttentionGraph, *, odds_ratio: float = 5.0, min_excess: float = 0.01) -> str:
    """The first rule that holds, or else "mixed".

    "uniform": within 0.2 of even attention. "self": half goes to the query itself. "reference nodes": half
    goes to those. "local": half goes to neighbors and self, which is twice their share of the nodes or more.

    >>> from netsci import from_arrays
    >>> pattern(from_arrays([np.eye(3)]).graph()), pattern(from_arrays([[[0, 0, 1]] * 3]).graph())
    ('self', 'reference nodes')
    """
    if _UNIFORM_DISTANCE(graph) <= _NEARLY_UNIFORM:
        return "uniform"
    if MEAN_SELF_LOOP_MASS(graph) >= _MOST:
        return "self"
    if _reference_share(graph, odds_ratio=odds_ratio, min_excess=min_excess) >= _MOST:
        return "reference nodes"
    with suppress(UndefinedError):
        share, attending, chance = _local_terms(graph).sum(axis=0)
        if attending and share >= max(_MOST * attending, _TIMES_CHANCE * chance):
            return "local"
    return "mixed"


def _reference_share(graph: AttentionGraph, **options: float) -> float:
    nodes, margins = reference_nodes(graph, **options), graph._margins
    return float(margins.received[nodes].sum() / np.count_nonzero(margins.row_sums))


def _local_terms(graph: AttentionGraph) -> np.ndarray:
    outside, others, inside, neighbors = neighbor_terms(graph).T
    shares = inside * reciprocal(inside + outside), neighbors * reciprocal(neighbors + others)
    return np.column_stack([shares[0], neighbors > 0, shares[1]])


@shared
def _uniform_terms(graph: AttentionGraph) -> np.ndarray:
    """The mass by which a row exceeds the even one, which under a causal mask spans the earlier keys."""
    origin, row_sums, distances = graph._origin, graph._margins.row_sums, []
    causal = all(origin.run._record.layers[layer].prior.kind == "causal" for layer in origin.layers)
    for rows, block in graph._dense_blocks() if causal else graph._blocks():
        excess = values_of(scale_rows(block, reciprocal(row_sums[rows])))
        if causal:
            places = np.arange(graph.size)
            excess -= values_of((places <= places[rows, None]) / (places[rows, None] + 1))
        else:
            excess -= 1 / graph.size
        distances.append(with_values(block, np.maximum(excess, 0, out=excess)).sum(axis=1))
    return np.column_stack([np.concatenate(distances), row_sums[graph._rows] > 0])


_UNIFORM_DISTANCE = ByRow(_uniform_terms, NO_ATTENTION)

COLUMNS = [
    Column("local_share", "share of attention to neighbors and self", ByRow(_local_terms, NO_ATTENTION)),
    Column(
        "reference_share",
        "share of attention to reference nodes",
        _reference_share,
        options=REFERENCE_OPTIONS,
    ),
    Column("uniform_distance", "distance from even attention (0 to 1)", _UNIFORM_DISTANCE),
    Column(
        "pattern",
        "uniform, self, reference nodes, local or mixed",
        pattern,
        shown="always",
        options=REFERENCE_OPTIONS,
        kind=str,
        identifies=True,
    ),
]
