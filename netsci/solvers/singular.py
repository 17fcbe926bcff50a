"""The largest singular values and their vectors, as eigenpairs of `A.T @ A`."""

import numpy as np

from ..core.blocks import reciprocal
from ..core.graph import Graph
from .krylov import symmetric_eigenpairs

# From this tolerance on the residual up, single precision will do: the error of an isolated eigenvalue
# is the square of the residual.
WITHIN_SINGLE_PRECISION = 1e-5


def gram_eigenpairs(
    graph: Graph, count: int, *, normalised: bool, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Squared singular values, and right singular vectors as columns.

    If `normalised`, they are those of the Markov chain, in which an empty row is a self-loop.
    """
    row_sums = graph.margins.row_sums
    weights = reciprocal(row_sums) ** 2 if normalised else np.ones(graph.size)
    kind = graph.storage.dtype if tolerance >= WITHIN_SINGLE_PRECISION else np.float64

    def gram(vectors: np.ndarray) -> np.ndarray:
        image = np.zeros(vectors.shape)
        if normalised:
            image[row_sums == 0] = vectors[row_sums == 0]
        narrowed = vectors.astype(kind)
        for rows, block in graph.blocks():
            block = block.astype(kind, copy=False)
            weighted = (block @ narrowed) * weights[rows, None]
            image += (weighted.astype(kind).T @ block).T
        return image

    return symmetric_eigenpairs(gram, graph.size, count, tolerance)
