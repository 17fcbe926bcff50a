"""Eigenvalues and singular values of attention as a Markov chain."""

from dataclasses import dataclass

import numpy as np

from attngraph_store.support.errors import UndefinedError, UsageError

from ..blocks import reciprocal, scale_rows, values_of, working_type
from ..graph import AttentionGraph, shared
from ..solvers.chain import Chain
from ..solvers.eigenvalues import leading_eigenvalues
from ..solvers.krylov import symmetric_eigenpairs
from .column import Column

_WITHIN_SINGLE_PRECISION = 1e-5  # of the residual; the error of an isolated eigenvalue is its square


@dataclass(frozen=True)
class Spectrum:
    """Complex `eigenvalues` by falling modulus, with multiplicity. `gap` is 1 - |λ2|, NaN for one node."""

    eigenvalues: np.ndarray
    gap: float


@shared
def spectrum(graph: AttentionGraph, *, count: int | None = 10) -> Spectrum:
    """The leading eigenvalues, or all if `count` is None, of the row-normalised matrix.

    An empty row counts as a self-loop. Moduli are right to 1e-4, and eigenvalues whose moduli are closer
    than that may stand in for each other. Several closed classes give a gap of 0.

    >>> from netsci import from_arrays
    >>> round(spectrum(from_arrays([[[3, 1], [1, 1]]]).graph()).gap, 6)
    0.75
    """
    _require_count(1 if count is None else count)
    graph._require_all_rows()
    values = leading_eigenvalues(Chain.of(graph), graph.size if count is None else max(count, 2))
    return Spectrum(values[:count], max(0.0, 1 - float(abs(values[1]))) if len(values) > 1 else np.nan)


@shared
def singular_values(graph: AttentionGraph, *, count: int = 10) -> np.ndarray:
    """The largest singular values of the matrix that `spectrum` uses."""
    _require_count(count)
    graph._require_all_rows()
    return np.sqrt(np.maximum(0, gram_eigenpairs(graph, count, normalised=True, tolerance=1e-9)[0]))


def stable_rank(graph: AttentionGraph) -> float:
    """The squared Frobenius norm over the squared largest singular value, of the matrix that `spectrum` uses.

    It is 1 if all nodes attend alike, and n if each attends only to itself.

    >>> from netsci import from_arrays
    >>> round(stable_rank(from_arrays([np.eye(3)]).graph()), 6)
    3.0
    """
    graph._require_all_rows()
    row_sums = graph._margins.row_sums
    shares = (values_of(scale_rows(block, reciprocal(row_sums[rows]))) for rows, block in graph._blocks())
    squares = sum(float(np.square(share, out=share).sum()) for share in shares) + np.count_nonzero(
        row_sums == 0
    )
    return float(
        squares / gram_eigenpairs(graph, 1, normalised=True, tolerance=_WITHIN_SINGLE_PRECISION)[0][0]
    )


@shared
def laplacian_spectrum(graph: AttentionGraph, *, count: int = 10) -> np.ndarray:
    """The smallest eigenvalues of the normalised Laplacian of `(A + A.T) / 2`, self-loops included.

    Each connected component, an isolated node too, gives a 0.
    """
    graph._require_all_rows()
    _require_count(count)
    degrees = (graph._margins.row_sums + graph._margins.in_strength) / 2
    scale = np.sqrt(reciprocal(degrees))[:, None]

    def normalised_adjacency(vectors: np.ndarray) -> np.ndarray:
        scaled, image = scale * vectors, np.zeros(vectors.shape)
        for rows, block in graph._blocks():
            block = block.astype(np.float64, copy=False)
            image[rows] += block @ scaled
            image += (scaled[rows].T @ block).T
        return np.where(scale > 0, scale * image / 2, vectors)

    return np.maximum(0, 1 - symmetric_eigenpairs(normalised_adjacency, graph.size, count, 1e-5)[0])


def gram_eigenpairs(
    graph: AttentionGraph, count: int, *, normalised: bool, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Squared singular values, and right singular vectors as columns."""
    row_sums = graph._margins.row_sums
    weights = reciprocal(row_sums) ** 2 if normalised else np.ones(graph.size)
    kind = working_type(graph._lazy) if tolerance >= _WITHIN_SINGLE_PRECISION else np.float64

    def gram(vectors: np.ndarray) -> np.ndarray:
        image = vectors * ((row_sums == 0) & normalised)[:, None]
        for rows, block in graph._blocks():
            block = block.astype(kind, copy=False)
            image += (((block @ vectors.astype(kind)) * weights[rows, None]).astype(kind).T @ block).T
        return image

    return symmetric_eigenpairs(gram, graph.size, count, tolerance)


def _require_count(count: int) -> None:
    if count < 1:
        raise UsageError(f"count must be at least 1, not {count}")


def _modulus(graph: AttentionGraph, rank: int) -> float:
    if graph.size < rank:
        raise UndefinedError(f"there are fewer than {rank} nodes")
    return min(1.0, float(abs(spectrum(graph).eigenvalues[rank - 1])))


COLUMNS = [
    Column(
        "spectral_gap",
        "how fast attention mixes nodes (1 = in one step)",
        lambda g: 1 - _modulus(g, 2),
        shown="always",
        passes=100,
    ),
    Column(
        "tenth_eigenvalue",
        "modulus of the tenth eigenvalue",
        lambda g: _modulus(g, 10),
        shown="never",
        passes=100,
    ),
    Column("stable_rank", "effective number of attention patterns", stable_rank, passes=100),
]
