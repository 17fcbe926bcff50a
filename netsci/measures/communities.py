"""Groups of nodes that attend to each other more than their strengths explain."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.support.errors import UndefinedError, UsageError, require_choice

from ..core.blocks import without_diagonal
from ..core.caching import cached_per_graph, cached_per_input
from ..core.graph import Graph
from ..solvers.partition import METHODS, detect, find_partition, modularity
from .by_row import require_all_rows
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


@cached_per_graph
def communities(graph: Graph, *, method: str = "leiden", seed: int = 0) -> Communities:
    """A partition of high directed weighted modularity.

    Self-loops are left out, as they would shatter the communities. A node that has no other attention,
    in or out, is a community of its own.

    Args:
        graph: An attention graph, or its prior.
        method: "leiden" (igraph) or "louvain" (scikit-network).
        seed: Of the search. Another seed gives another partition of about the same modularity.

    Returns:
        Each node's `membership`, numbered from the largest community, their `count` and `modularity`, and
        their agreement with the labels (`label_nmi`, `label_ari`) and with the input graph's communities
        (`input_nmi`, `input_ari`). An agreement is NaN where it has no value.

    >>> from netsci import from_arrays
    >>> pairs = from_arrays([np.kron(np.eye(2), [[0.5, 0.5], [0.5, 0.5]])]).graph()
    >>> communities(pairs).membership.tolist(), communities(pairs).modularity
    ([0, 0, 1, 1], 0.5)
    """
    require_choice("community method", method, METHODS)
    require_all_rows(graph)
    return score_partition(graph, find_partition(graph, method, seed))


def score_partition(graph: Graph, membership: Sequence[Any] | np.ndarray) -> Communities:
    """The scores of `communities` for your own partition.

    Args:
        graph: An attention graph, or its prior.
        membership: The group of each node, or igraph's `VertexClustering`.

    Returns:
        What `communities` returns. Modularity is that of the whole matrix with its diagonal zeroed, however
        the partition was found.
    """
    groups = np.asarray(getattr(membership, "membership", membership))
    if groups.shape != (graph.size,):
        raise UsageError(
            f"a partition must list the group of each of the {graph.size} nodes, as in [0, 0, 1, ...]"
        )
    _, first, codes, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    codes = np.argsort(np.lexsort((first, -sizes)))[codes]
    with_labels = with_input = [np.nan, np.nan]
    with suppress(UndefinedError):
        with_labels = agreement(codes, _labels(graph))
    with suppress(UndefinedError):
        with_input = agreement(codes, _input_communities(graph))
    return Communities(codes, len(sizes), float(modularity(graph, codes)), *with_labels, *with_input)


def _labels(graph: Graph) -> np.ndarray:
    return class_codes(graph)[1]


@cached_per_input
def _input_communities(graph: Graph) -> np.ndarray:
    """UNLABELLED for extra tokens."""
    edges = sparse.csr_array(without_diagonal(graph.adjacency(), slice(None)))
    edges.eliminate_zeros()
    if not edges.nnz:
        raise UndefinedError("the input graph has no edge between two nodes")
    return np.where(graph.node_data.get("extra_token", False), UNLABELLED, detect(edges, "leiden", 0))


def agreement(codes: np.ndarray, reference: np.ndarray) -> list[float]:
    """NMI and ARI, over the nodes that the reference labels."""
    from igraph import compare_communities

    known = reference != UNLABELLED
    ours, theirs = (np.unique(part[known], return_inverse=True)[1].tolist() for part in (codes, reference))
    if max(theirs) in (0, len(theirs) - 1):
        raise UndefinedError("the partition to compare with has one group, or one for each node")
    return [compare_communities(ours, theirs, method) for method in ("nmi", "adjusted_rand")]


def _agreement_column(
    field: str, meaning: str, reference: Callable[[Graph], np.ndarray], **traits: Any
) -> Column:
    def measure(graph: Graph) -> float:
        found = communities(graph)
        if np.isnan(getattr(found, field)):
            agreement(found.membership, reference(graph))  # raises the reason
        return getattr(found, field)

    return Column(f"community_{field}", meaning, measure, passes=30, **traits)


MODULARITY = Column(
    "modularity",
    "how separate the communities are (0 = not at all)",
    lambda graph: communities(graph).modularity,
    shown="always",
    passes=30,
)
LABEL_NMI = _agreement_column("label_nmi", "their agreement with the labels (0 to 1)", _labels)
COLUMNS = [
    Column(
        "communities",
        "communities that Leiden finds",
        lambda graph: communities(graph).count,
        kind=int,
        passes=30,
    ),
    MODULARITY,
    LABEL_NMI,
    _agreement_column("label_ari", "the same, corrected for chance", _labels, shown="never"),
    _agreement_column("input_nmi", "their agreement with the input graph's (0 to 1)", _input_communities),
    _agreement_column("input_ari", "the same, corrected for chance", _input_communities, shown="never"),
]
