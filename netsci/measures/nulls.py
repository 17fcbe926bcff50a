"""Modularity and label agreement against a null model, since Leiden finds communities in noise too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from attngraph_store.support.errors import require_count
from attngraph_store.support.progress import track

from ..core.caching import cached_per_graph
from ..core.graph import Graph
from .column import Column
from .communities import LABEL_NMI, MODULARITY, agreement, communities
from .labels import UNLABELLED, class_codes
from .shuffling import has_real_references, null_draw


@dataclass(frozen=True)
class NullTest:
    """A value set against those of a null model.

    `p` is the share of the permuted `null` values, and the observed one, that reach `observed`.
    """

    observed: float
    null: np.ndarray
    p: float


def modularity_null(graph: Graph, *, permutations: int = 99, seed: int = 0) -> NullTest:
    """Test modularity against attention in which each query deals its weights to other keys at random.

    The mask, the bias, the self-loops and what reference nodes get beyond luck stay as they are. Each layer
    is shuffled alone, and Leiden runs on their aggregate.

    Args:
        graph: An attention graph.
        permutations: How many graphs are drawn.
        seed: Of the draws.

    Returns:
        The `observed` modularity, the `null` ones, and `p`, the share of them all that reach the observed.
    """
    return _test(communities(graph).modularity, _scores_of_draws(graph, permutations, seed)[0])


@cached_per_graph
def label_agreement_null(graph: Graph, *, permutations: int = 99, seed: int = 0) -> NullTest:
    """Test the NMI of the communities with the labels against two nulls, both of which it must beat.

    Permuted labels show what any communities of these sizes would reach. The shuffled attention of
    `modularity_null` shows what the mask would reach, as when neighbors share their class.

    Args:
        graph: An attention graph.
        permutations: How many draws each null has.
        seed: Of the draws.

    Returns:
        The `observed` NMI, the `null` ones of the null that is harder to beat, and `p`, the share of them all
        that reach the observed.
    """
    codes = class_codes(graph)[1]
    found, codes = communities(graph).membership[codes != UNLABELLED], codes[codes != UNLABELLED]
    observed, rng = agreement(found, codes)[0], np.random.default_rng(seed)
    of_attention = _scores_of_draws(graph, permutations, seed)[1]
    of_labels = np.array([agreement(found, rng.permutation(codes))[0] for _ in of_attention])
    tests = _test(observed, of_attention), _test(observed, of_labels)
    return max(tests, key=lambda test: (test.p, test.null.mean()))


@cached_per_graph
def _scores_of_draws(graph: Graph, permutations: int, seed: int) -> np.ndarray:
    """Their modularities, and their agreements with the labels."""
    rng, scores = np.random.default_rng(seed), []
    # If lucky ones were held too, the draws would gain further lucky ones, and have more than the graph.
    keeps_references = has_real_references(graph)
    for _ in track(range(require_count("permutations", permutations)), "permuting"):
        found = communities(null_draw(graph, rng, keep_references=keeps_references))
        scores.append((found.modularity, found.label_nmi))
    return np.array(scores).T


def _test(observed: float, null: np.ndarray) -> NullTest:
    return NullTest(observed, null, (1 + np.count_nonzero(null >= observed - 1e-7)) / (1 + len(null)))


def _columns(name: str, test: Callable[..., NullTest], null_meaning: str) -> list[Column]:
    def column(suffix: str, meaning: str, read: Callable[[NullTest], float]) -> Column:
        def measure(graph: Graph, permutations: int) -> float:
            return float(read(test(graph, permutations=permutations)))

        return Column(
            f"{name}_{suffix}", meaning, measure, baseline=False, passes=3000, options=("permutations",)
        )

    return [
        column("null", null_meaning, lambda result: result.null.mean()),
        column("p", "the chance that a permutation reaches it", lambda result: result.p),
    ]


COLUMNS = [
    MODULARITY,
    *_columns("modularity", modularity_null, "its mean with each query's keys shuffled"),
    LABEL_NMI,
    *_columns("community_label_nmi", label_agreement_null, "its mean with the keys or the labels shuffled"),
]
