"""Groups of nodes that attend to each other more than their strengths explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError, UsageError, require_choice

from ..blocks import without_diagonal
from ..graph import AttentionGraph, shared
from ..solvers.partition import METHODS, detect, find_partition, modularity
from .column import Column
from .labels import UNLABELLED, class_codes


@dataclass(frozen=True)
class Communities:
    """`membership` numbers the communities from the largest. An agreement is NaN where it has no value.

    NMI and ARI compare with the labels, and with the communities that Leiden finds in the input graph.
    """

    membership: np.ndarray
    count: int
    modularity: float
    label_nmi: float
    label_ari: float
    input_nmi: float
    input_ari: float


@shared
def communities(graph: AttentionGraph, *, method: str = "leiden", seed: int = 0) -> Communities:
    """Maximise directed weighted modularity with `leiden` (igraph) or `louvain` (scikit-network).

    Self-loops are left out, as they would shatter the communities. A node that has no other attention,
    in or out, is a community of its own.

    >>> from netsci import from_arrays
    >>> pairs = from_arrays([np.kron(np.eye(2), [[0.5, 0.5], [0.5, 0.5]])]).graph()
    >>> communities(pairs).membership.tolist(), communities(pairs).modularity
    ([0, 0, 1, 1], 0.5)
    """
    require_choice("community method", method, METHODS)
    graph._require_all_rows()
    return score_partition(graph, find_partition(graph, method, seed))


def score_partition(graph: AttentionGraph, membership: Sequence[Any] | np.ndarray) -> Communities:
    """The scores of `communities` for your own partition: one group a node, or igraph's VertexClustering.

    Modularity is that of the whole matrix with its diagonal zeroed, however the partition was found.
    """
    groups = np.asarray(getattr(membership, "membership", membership))
    if groups.shape != (graph.size,):
        raise UsageError(
            f"a partition must list the group of each of the {graph.size} nodes, as in [0, 0, 1, ...]"
        )
    _, first, codes, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    codes = np.argsort(np.lexsort((first, -sizes)))[codes]
    scores = []
    for reference in (_labels, _input_communities):
        try:
            scores += agreement(codes, reference(graph))
        except UndefinedError:
            scores += [np.nan, np.nan]
    return Communities(codes, len(sizes), modularity(graph, codes), *scores)


def _labels(graph: AttentionGraph) -> np.ndarray:
    return class_codes(graph)[1]


def _input_communities(graph: AttentionGraph) -> np.ndarray:
    """UNLABELLED for extra tokens. The graph and its prior share the result."""
    known = graph._origin.run._input_communities
    if graph._input not in known:
        if graph._input.edges is None:
            raise UndefinedError("the run has no input graph")
        edges = without_diagonal(graph._input.adjacency, slice(None))
        edges.eliminate_zeros()
        if not edges.nnz:
            raise UndefinedError("the input graph has no edge between two nodes")
        extra = graph._input.node_data.get("extra_token", False)
        known[graph._input] = np.where(extra, UNLABELLED, detect(edges, "leiden", 0))
    return known[graph._input]


def agreement(codes: np.ndarray, reference: np.ndarray) -> list[float]:
    """NMI and ARI, over the nodes that the reference labels."""
    from igraph import compare_communities

    known = reference != UNLABELLED
    ours, theirs = (np.unique(part[known], return_inverse=True)[1].tolist() for part in (codes, reference))
    if max(theirs) in (0, len(theirs) - 1):
        raise UndefinedError("the partition to compare with has one group, or one for each node")
    return [compare_communities(ours, theirs, method) for method in ("nmi", "adjusted_rand")]


def _agreement_column(field: str, meaning: str, reference: Any, **traits: Any) -> Column:
    def measure(graph: AttentionGraph) -> float:
        found = communities(graph)
        if np.isnan(getattr(found, field)):
            agreement(found.membership, reference(graph))  # raises the reason
        return getattr(found, field)

    return Column(f"community_{field}", meaning, measure, passes=30, **traits)


MODULARITY = Column(
    "modularity",
    "how separate the communities are (0 = not at all)",
    lambda g: communities(g).modularity,
    shown="always",
    passes=30,
)
LABEL_NMI = _agreement_column("label_nmi", "their agreement with the labels (0 to 1)", _labels)
COLUMNS = [
    Column(
        "communities", "communities that Leiden finds", lambda g: communities(g).count, passes=30, kind=int
    ),
    MODULARITY,
    LABEL_NMI,
    _agreement_column("label_ari", "the same, corrected for chance", _labels, shown="never"),
    _agreement_column("input_nmi", "their agreement with the input graph's (0 to 1)", _input_communities),
    _agreement_column("input_ari", "the same, corrected for chance", _input_communities, shown="never"),
]
