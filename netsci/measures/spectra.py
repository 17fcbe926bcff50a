"""Eigenvalues and singular values of attention as a Markov chain."""

from dataclasses import dataclass

import numpy as np

from attngraph_store.support.errors import UndefinedError, require_count

from ..core.blocks import reciprocal
from ..core.caching import cached_per_graph
from ..core.graph import Graph
from ..core.graph_argument import takes_graph
from .by_row import require_all_rows
from .column import Column
from .cross import require_same_nodes
from .solvers.eigenvalues import leading_eigenvalues, leading_moduli
from .solvers.krylov import symmetric_eigenpairs
from .solvers.singular import gram_eigenpairs, solve_stable_rank


@dataclass(frozen=True)
class Spectrum:
    """Complex `eigenvalues` by falling modulus, with multiplicity. `gap` is 1 - |λ2|, NaN for one node."""

    eigenvalues: np.ndarray
    gap: float


@takes_graph
@cached_per_graph
def spectrum(graph: Graph, *, count: int | None = 10) -> Spectrum:
    """The leading eigenvalues of the row-normalised matrix, in which an empty row counts as a self-loop.

    Moduli are right to 1e-4, and eigenvalues whose moduli are closer than that may stand in for each other.

    Args:
        graph: An attention graph, or its prior.
        count: How many eigenvalues, or None for all.

    Returns:
        The complex `eigenvalues` by falling modulus, with multiplicity, and their `gap`. That is
        `1 - |λ2|`, or 0 with several closed classes, and NaN for one node.

    >>> from netsci import from_arrays
    >>> round(spectrum(from_arrays([[[3, 1], [1, 1]]]).graph()).gap, 6)
    0.75
    """
    require_same_nodes(graph)
    count = graph.size if count is None else require_count("count", count)
    require_all_rows(graph)
    values = leading_eigenvalues(graph, max(count, 2))
    return Spectrum(values[:count], max(0.0, 1 - float(abs(values[1]))) if len(values) > 1 else np.nan)


@takes_graph
@cached_per_graph
def singular_values(graph: Graph, *, count: int = 10) -> np.ndarray:
    """The largest singular values of the matrix that `spectrum` uses.

    Args:
        graph: An attention graph, or its prior.
        count: How many.

    Returns:
        The values, largest first.
    """
    count = require_count("count", count)
    require_all_rows(graph)
    return np.sqrt(np.maximum(0, gram_eigenpairs(graph, count, normalised=True, tolerance=1e-9)[0]))


@takes_graph
def stable_rank(graph: Graph) -> float:
    """The squared Frobenius norm over the squared largest singular value, of the matrix that `spectrum` uses.

    Args:
        graph: An attention graph, or its prior.

    Returns:
        A number that is 1 if all nodes attend alike, and n if each attends only to itself.

    >>> from netsci import from_arrays
    >>> round(stable_rank(from_arrays([np.eye(3)]).graph()), 6)
    3.0
    """
    require_all_rows(graph)
    return float(solve_stable_rank(graph))


@takes_graph
@cached_per_graph
def laplacian_spectrum(graph: Graph, *, count: int = 10) -> np.ndarray:
    """The smallest eigenvalues of the normalised Laplacian of `(A + A.T) / 2`, self-loops included.

    Args:
        graph: An attention graph, or its prior.
        count: How many.

    Returns:
        The values, smallest first. Each connected component, an isolated node too, gives a 0.
    """
    require_same_nodes(graph)
    require_all_rows(graph)
    count = require_count("count", count)
    degrees = (graph.margins.row_sums + graph.margins.in_strength) / 2
    scale = np.sqrt(reciprocal(degrees))[:, None]

    def normalised_adjacency(vectors: np.ndarray) -> np.ndarray:
        scaled, image = scale * vectors, np.zeros(vectors.shape)
        for rows, block in graph.blocks():
            block = block.astype(np.float64, copy=False)
            image[rows] += block @ scaled
            image += (scaled[rows].T @ block).T
        return np.where(scale > 0, scale * image / 2, vectors)

    return np.maximum(0, 1 - symmetric_eigenpairs(normalised_adjacency, graph.size, count, 1e-5)[0])


def _modulus(graph: Graph, rank: int) -> np.ndarray:
    require_same_nodes(graph)
    if graph.size < rank:
        raise UndefinedError(f"there are fewer than {rank} nodes")
    return np.minimum(1.0, leading_moduli(graph, 10)[..., rank - 1])


COLUMNS = [
    Column(
        "spectral_gap",
        "how fast attention mixes nodes (1 = in one step)",
        lambda graph: 1 - _modulus(graph, 2),
        limits=(0, 1),
        shown="always",
        passes=100,
        bundles=True,
        stands_alone=True,
    ),
    Column(
        "tenth_eigenvalue",
        "modulus of the tenth eigenvalue",
        lambda graph: _modulus(graph, 10),
        limits=(0, 1),
        shown="never",
        passes=100,
        bundles=True,
        stands_alone=True,
    ),
    Column(
        "stable_rank",
        "effective number of attention patterns",
        solve_stable_rank,
        limits=(1, np.inf),
        passes=100,
        bundles=True,
        stands_alone=True,
    ),
]
