"""Modularity and label agreement against permutations, since Leiden finds communities in noise too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block
from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import track
from attngraph_store.support.resources import format_size

from ..blocks import without_diagonal
from ..graph import AttentionGraph, shared
from ..held import InMemory
from ..solvers.partition import find_partition, modularity
from .column import Column
from .communities import agreement, communities
from .labels import UNLABELLED, class_codes


@dataclass(frozen=True)
class NullTest:
    """`p` is the share of the permuted `null` values, and the observed one, that reach `observed`."""

    observed: float
    null: np.ndarray
    p: float


@shared
def modularity_null(graph: AttentionGraph, *, permutations: int = 99, seed: int = 0) -> NullTest:
    """Each key keeps the weights that it gets, and they are dealt to the other nodes at random.

    In-strengths, and so the sinks, stay as they are. Leiden then runs on each permuted matrix.
    """
    observed = communities(graph).modularity
    needed = (24 if graph._matrix.is_sparse else 16) * int(graph._matrix.row_counts().sum())
    if not graph._workspace.fits(needed):
        raise UndefinedError(f"permuting this matrix needs --memory of about {format_size(4 * needed)}")
    weights = without_diagonal(graph._matrix.block(slice(None)), slice(None))

    def draw(rng: np.random.Generator) -> float:
        matrix = InMemory(_shuffled_columns(weights, rng))
        shuffled = AttentionGraph(matrix, None, graph._input, graph._workspace, graph._origin)
        return modularity(shuffled, find_partition(shuffled, "leiden", 0))

    return _test(observed, draw, permutations, seed)


@shared
def label_agreement_null(graph: AttentionGraph, *, permutations: int = 99, seed: int = 0) -> NullTest:
    """The NMI of the communities with the labels, against that with the labels permuted."""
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
    if permutations < 1:
        raise UsageError(f"permutations must be at least 1, not {permutations}")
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
            columns.indices[columns.indptr[key] : columns.indptr[key + 1]] = queries + (queries >= key)
        return columns.tocsr()
    others, shuffled = ~np.eye(size, dtype=bool), np.zeros_like(weights)
    shuffled[others] = rng.permuted(weights.T[others].reshape(size, -1), axis=1).ravel()
    return shuffled.T


def _columns(name: str, test: Callable[..., NullTest], null_meaning: str) -> list[Column]:
    def column(suffix: str, meaning: str, read: Callable[[NullTest], float]) -> Column:
        def measure(graph: AttentionGraph, permutations: int) -> float:
            return float(read(test(graph, permutations=permutations)))

        return Column(
            f"{name}_{suffix}", meaning, measure, baseline=False, passes=3000, options=("permutations",)
        )

    return [
        column("null", null_meaning, lambda result: result.null.mean()),
        column("p", "the chance that a permutation reaches it", lambda result: result.p),
    ]


MODULARITY_COLUMNS = _columns("modularity", modularity_null, "its mean with each key's queries permuted")
LABEL_COLUMNS = _columns("community_label_nmi", label_agreement_null, "its mean with the labels permuted")
