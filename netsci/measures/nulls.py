"""Modularity and label agreement against permutations, since Leiden finds communities in noise too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block
from attngraph_store.support.errors import UndefinedError, require_count
from attngraph_store.support.progress import track
from attngraph_store.support.resources import format_size

from ..core.blocks import without_diagonal
from ..core.caching import cached_per_graph
from ..core.graph import Graph
from ..solvers.partition import find_partition, modularity
from .column import Column
from .communities import LABEL_NMI, MODULARITY, agreement, communities
from .labels import UNLABELLED, class_codes


@dataclass(frozen=True)
class NullTest:
    """`p` is the share of the permuted `null` values, and the observed one, that reach `observed`."""

    observed: float
    null: np.ndarray
    p: float


@cached_per_graph
def modularity_null(graph: Graph, *, permutations: int = 99, seed: int = 0) -> NullTest:
    """Test modularity against matrices in which each key's weights are dealt to the other nodes at random.

    In-strengths, and so the sinks, stay as they are. Leiden runs on each permuted matrix.

    Args:
        graph: An attention graph.
        permutations: How many matrices are drawn.
        seed: Of the draws.

    Returns:
        The `observed` modularity, the `null` ones, and `p`, the share of them all that reach the observed.
    """
    observed, storage = communities(graph).modularity, graph.storage
    needed = (24 if storage.is_sparse else 16) * storage.entries
    if needed > storage.room:
        raise UndefinedError(f"permuting this matrix needs --memory of about {format_size(4 * needed)}")
    weights = without_diagonal(graph.rows(slice(None)), slice(None))

    def draw(rng: np.random.Generator) -> float:
        shuffled = graph.with_weights(_shuffled_columns(weights, rng))
        return float(modularity(shuffled, find_partition(shuffled, "leiden", 0, resolution=1.0)))

    return _test(observed, draw, permutations, seed)


@cached_per_graph
def label_agreement_null(graph: Graph, *, permutations: int = 99, seed: int = 0) -> NullTest:
    """Test the NMI of the communities with the labels against that with the labels permuted.

    Args:
        graph: An attention graph.
        permutations: How often the labels are permuted.
        seed: Of the permutations.

    Returns:
        The `observed` NMI, the `null` ones, and `p`, the share of them all that reach the observed.
    """
    codes = class_codes(graph)[1]
    found, codes = communities(graph).membership[codes != UNLABELLED], codes[codes != UNLABELLED]
    return _test(
        agreement(found, codes)[0],
        lambda rng: agreement(found, rng.permutation(codes))[0],
        permutations,
        seed,
    )


def _test(
    observed: float, draw: Callable[[np.random.Generator], float], permutations: int, seed: int
) -> NullTest:
    permutations = require_count("permutations", permutations)
    rng = np.random.default_rng(seed)
    null = np.array([draw(rng) for _ in track(range(permutations), "permuting")])
    return NullTest(observed, null, (1 + np.count_nonzero(null >= observed - 1e-7)) / (1 + permutations))


def _shuffled_columns(weights: Block, rng: np.random.Generator) -> Block:
    """The diagonal stays empty."""
    size = weights.shape[0]
    if sparse.issparse(weights):
        columns = sparse.csc_array(weights, copy=True)
        columns.eliminate_zeros()
        for key, count in enumerate(np.diff(columns.indptr)):
            queries = rng.choice(size - 1, count, replace=False)
            queries[queries >= key] += 1  # to skip the key itself
            columns.indices[columns.indptr[key] : columns.indptr[key + 1]] = queries
        return columns.tocsr()
    others, shuffled = ~np.eye(size, dtype=bool), np.zeros_like(weights)
    shuffled[others] = rng.permuted(weights.T[others].reshape(size, -1), axis=1).ravel()
    return shuffled.T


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
    *_columns("modularity", modularity_null, "its mean with each key's queries permuted"),
    LABEL_NMI,
    *_columns("community_label_nmi", label_agreement_null, "its mean with the labels permuted"),
]
