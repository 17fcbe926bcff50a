"""Which nodes attention goes to, and how unevenly."""

from dataclasses import dataclass

import numpy as np

from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import track

from ..blocks import reciprocal, scale_rows, values_of, with_values, working_type
from ..graph import AttentionGraph, shared
from .column import ByRow, Column
from .self_loops import NO_ATTENTION
from .spectra import gram_eigenpairs

_TIE = 1e-6  # relative


@dataclass(frozen=True)
class Concentration:
    """Of in-strength: its Gini coefficient, and the share of the `top` nodes that have most."""

    gini: float
    top_share: float
    top: int


@dataclass(frozen=True)
class HubsAndAuthorities:
    """Each sums to 1. Authorities are attended to by hubs."""

    hubs: np.ndarray
    authorities: np.ndarray


def in_strength(graph: AttentionGraph) -> np.ndarray:
    """The attention that each node gets: the column sums of the weights as they are, self-loops included."""
    return graph._margins.in_strength.copy()


@shared
def pagerank(graph: AttentionGraph, *, damping: float = 0.85) -> np.ndarray:
    """PageRank along attention, from query to key. Self-loops are kept, and an empty row teleports.

    >>> from netsci import from_arrays
    >>> pagerank(from_arrays([[[0, 1], [0, 1]]]).graph()).round(3).tolist()
    [0.075, 0.925]
    """
    if not 0 <= damping < 1:
        raise UsageError(f"damping must be at least 0 and below 1, not {damping}")
    graph._require_all_rows()
    margins, kind = graph._margins, working_type(graph._lazy)
    scale, empty = reciprocal(margins.row_sums), margins.row_sums == 0
    tolerance = (1e-12 if kind is np.float64 else 1e-6) * (1 - damping)
    # Iterating on the change, not on the ranks, keeps float32 products precise as it shrinks.
    change = damping * (margins.received + empty.mean() - 1) / graph.size
    ranks = change + 1 / graph.size
    for _ in track(range(int(np.log(tolerance / 2) / np.log(max(damping, 0.1))) + 1), "PageRank"):
        if np.abs(change).sum() < tolerance:
            break
        moved = graph._matrix.left_times((change * scale).astype(kind), graph._workspace.block_entries)
        change = damping * (moved + change[empty].sum() / graph.size)
        change -= change.mean()  # it sums to 0, and rounding error in that sum would fade slowest
        ranks += change
    return ranks / ranks.sum()


@shared
def hubs_and_authorities(graph: AttentionGraph) -> HubsAndAuthorities:
    """HITS on the weights as they are. Undefined if the largest singular value repeats."""
    _require_attention(graph)
    graph._require_all_rows()
    values, vectors = gram_eigenpairs(graph, 2, normalised=False, tolerance=1e-9)
    if len(values) > 1 and values[1] > values[0] * (1 - 1e-5):
        raise UndefinedError("hubs and authorities are not unique, as the largest singular value repeats")
    authorities = np.abs(vectors[:, 0])
    hubs = graph._matrix.times(authorities, graph._workspace.block_entries)
    return HubsAndAuthorities(hubs / hubs.sum(), authorities / authorities.sum())


@shared
def reference_nodes(
    graph: AttentionGraph, *, odds_ratio: float = 5.0, min_excess: float = 0.01
) -> np.ndarray:
    """The indices of the attention sinks, strongest first.

    Let s be the mean row-normalised attention that a node gets from the other non-empty rows, and p the same
    under the prior. It is a reference node if odds(s) ≥ `odds_ratio` odds(p) and s - p ≥ `min_excess`.

    >>> from netsci import from_arrays
    >>> reference_nodes(from_arrays([[[0.05, 0.05, 0.9]] * 3]).graph()).tolist()
    [2]
    """
    require_reference_limits(odds_ratio, min_excess)
    _require_attention(graph)
    if graph.size == 1:
        raise UndefinedError("there is only one node")

    def passes(share: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return (share * (1 - prior) >= odds_ratio * prior * (1 - share)) & (share - prior >= min_excess)

    # The margins bound each share. Only nodes that the bounds leave open need the diagonal,
    # which takes another pass on a graph too large to form.
    (least, most), (prior_least, prior_most) = _share_bounds(graph), _share_bounds(graph.prior)
    found = passes(least, prior_most)
    open_nodes = np.flatnonzero(passes(most, prior_least) & ~found)
    found[open_nodes] = passes(_exact_shares(graph, open_nodes), _exact_shares(graph.prior, open_nodes))
    nodes = np.flatnonzero(found)
    return nodes[np.argsort(-graph._margins.received[nodes].astype(np.float32), kind="stable")]


def concentration(graph: AttentionGraph, *, top: int = 10) -> Concentration:
    """The Gini coefficient is 0 if all nodes get the same, and 1 - 1/n if one gets everything.

    >>> from netsci import from_arrays
    >>> concentration(from_arrays([[[0, 1], [0, 1]]]).graph(), top=1)
    Concentration(gini=0.5, top_share=1.0, top=1)
    """
    if top < 1:
        raise UsageError(f"top must be at least 1, not {top}")
    _require_attention(graph)
    shares = np.sort(graph._margins.in_strength) / graph._margins.in_strength.sum()
    half = graph.size // 2  # pairing the i-th largest with the i-th smallest gives exactly 0 for equal shares
    gini = (graph.size - 1 - 2 * np.arange(half)) @ (shares[::-1] - shares)[:half] / graph.size
    return Concentration(float(gini), float(shares[-top:].sum()), top)


def row_entropy(graph: AttentionGraph) -> np.ndarray:
    """The entropy of each normalised row in nats, NaN for an empty one. Uniform attention has log(n)."""
    entropy, attends = _entropy_terms(graph).T
    return np.where(attends > 0, entropy, np.nan)


def top_node(graph: AttentionGraph) -> int:
    """The node of highest in-strength. Ties go to the lowest index."""
    _require_attention(graph)
    strength = graph._margins.in_strength
    return int(np.argmax(strength >= strength.max() * (1 - _TIE)))


def require_reference_limits(odds_ratio: float, min_excess: float) -> None:
    if not (1 <= odds_ratio < np.inf and 0 < min_excess <= 1):
        raise UsageError(
            "a reference node's odds ratio must be at least 1, and its excess above 0 and at most 1"
        )


def _require_attention(graph: AttentionGraph) -> None:
    if not graph._margins.row_sums.any():
        raise UndefinedError(NO_ATTENTION)


def _per_other_row(graph: AttentionGraph) -> np.ndarray:
    attends = graph._margins.row_sums > 0
    return reciprocal(attends.sum() - attends)


def _share_bounds(graph: AttentionGraph) -> tuple[np.ndarray, np.ndarray]:
    received, weight = graph._margins.received, _per_other_row(graph)
    return np.clip((received - 1) * weight, 0, 1), np.clip(received * weight, 0, 1)


def _exact_shares(graph: AttentionGraph, nodes: np.ndarray) -> np.ndarray:
    margins = graph._margins
    own = graph._diagonal(nodes) * reciprocal(margins.row_sums[nodes])
    return np.clip((margins.received[nodes] - own) * _per_other_row(graph)[nodes], 0, 1)


@shared
def _entropy_terms(graph: AttentionGraph) -> np.ndarray:
    row_sums, entropies = graph._margins.row_sums, []
    for rows, block in graph._blocks():
        shares = values_of(scale_rows(block, reciprocal(row_sums[rows])))
        shares *= np.log(np.maximum(shares, np.finfo(shares.dtype).tiny))
        entropies.append(np.maximum(0, -with_values(block, shares).sum(axis=1)))
    return np.column_stack([np.concatenate(entropies), row_sums[graph._rows] > 0])


def _count_references(graph: AttentionGraph, **options: float) -> int:
    return len(reference_nodes(graph, **options))


def _name_references(graph: AttentionGraph, **options: float) -> tuple[str, ...]:
    return tuple(graph.node_names[reference_nodes(graph, **options)].tolist())


def _number_of_top_node(graph: AttentionGraph) -> int:
    """In the run, even if nodes were removed from this graph."""
    kept = graph._origin.nodes
    return top_node(graph) if kept is None else int(kept[top_node(graph)])


REFERENCE_OPTIONS = ("odds_ratio", "min_excess")

REFERENCE_COUNT = Column(
    "reference_nodes",
    "nodes that draw far more than under the prior",
    _count_references,
    shown="always",
    options=REFERENCE_OPTIONS,
    kind=int,
)
COLUMNS = [
    REFERENCE_COUNT,
    Column(
        "reference_node_names",
        "Strongest reference nodes",
        _name_references,
        baseline=False,
        options=REFERENCE_OPTIONS,
        kind=str,
        identifies=True,
    ),
    Column(
        "top_node",
        "index of the node that gets most attention",
        _number_of_top_node,
        shown="never",
        kind=int,
        identifies=True,
    ),
    Column(
        "top_node_name",
        "Most attended node",
        lambda graph: str(graph.node_names[top_node(graph)]),
        baseline=False,
        kind=str,
        identifies=True,
    ),
    Column(
        "top10_share", "share of attention that the top ten nodes get", lambda g: concentration(g).top_share
    ),
    Column("gini", "inequality of attention received (0 = even)", lambda g: concentration(g).gini),
    Column("row_entropy", "spread of a node's attention, in nats", ByRow(_entropy_terms, NO_ATTENTION)),
    Column("top_pagerank", "highest PageRank of any node", lambda g: float(pagerank(g).max()), passes=100),
]
