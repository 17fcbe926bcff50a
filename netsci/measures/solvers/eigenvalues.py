"""The eigenvalues of a Markov chain that are largest in modulus."""

import numpy as np

from attngraph_store.support.errors import TooLargeError, UndefinedError
from attngraph_store.support.resources import format_size

from ...core.caching import cached_per_graph
from ...core.even import Even
from ...core.graph import Graph
from ...core.shortcuts import bundle_of, formula_of, require_bytes_a_node
from ...core.workspace import BYTES_A_NODE
from .chain import Chain
from .krylov import NOT_CONVERGED, arnoldi, bytes_a_node, worth_iterating
from .small import eigenvalue_moduli

TOLERANCE = 5e-5  # moduli are documented as right to 1e-4, and this leaves a margin of two
_COMPONENTS_AN_EIGENVALUE = 6  # how many of the input graph's components to try for each eigenvalue wanted
_SHIFT = 1 + 2e-5  # just past the eigenvalue 1, so that the shifted matrix can be inverted
_PASSES_BEFORE_SHIFTING, _SHIFTED_PASSES = 5, 30


def leading_moduli(graph: Graph, count: int) -> np.ndarray:
    if bundle := bundle_of(graph):
        return bundle.per_matrix(eigenvalue_moduli)[:, :count]
    return np.abs(leading_eigenvalues(graph, count))


@cached_per_graph
def leading_eigenvalues(graph: Graph, count: int) -> np.ndarray:
    """By falling modulus. No value is returned that has not converged."""
    formula = formula_of(graph)
    if isinstance(formula, Even) and not formula.is_causal:
        return np.array([1, *[formula.self_weight] * (min(count, graph.size) - 1)], complex)
    single_nodes, classes = (np.arange(graph.size), []) if formula else Chain.of(graph).classes()
    values = _leading(Chain(graph, single_nodes).diagonal(), count)
    for part in classes:
        if _all_near_one(values, count):
            break
        values = _leading(np.concatenate([values, _of_one_class(part, count)]), count)
    return values


def _leading(values: np.ndarray, count: int) -> np.ndarray:
    values = values.astype(complex)
    return values[np.lexsort((-values.imag, -values.real.round(9), -np.abs(values).round(9)))][:count]


def _all_near_one(values: np.ndarray, count: int) -> bool:
    """No modulus exceeds 1, so `count` values this close to it are leading ones, whatever else there is."""
    return bool(np.count_nonzero(np.abs(values) >= 1 - TOLERANCE) >= count)


def _of_one_class(chain: Chain, count: int) -> np.ndarray:
    dense_bytes = 9 * chain.size**2
    fits_dense = dense_bytes <= chain.graph.storage.room
    if worth_iterating(chain.size, count):
        require_bytes_a_node(chain.graph, min(BYTES_A_NODE, bytes_a_node(count)), "finding eigenvalues")
        near_one = _of_closed_components(chain, count)
        if near_one is not None:
            return near_one
        # Give up when iterating has cost about what the dense method will.
        most_passes = max(40, chain.size // 8) if fits_dense else np.inf
        for ritz in arnoldi(chain.times, chain.size, count):
            if ritz.errors.max() <= TOLERANCE:
                return ritz.values
            if ritz.passes == _PASSES_BEFORE_SHIFTING and abs(ritz.values[-1]) > 0.9:
                near_one = _cluster_at_one(chain, count)
                if near_one is not None:
                    return near_one
            if ritz.passes > most_passes:
                break
        if not fits_dense:
            raise UndefinedError(
                f"{NOT_CONVERGED}; the direct method needs `memory=` of {format_size(3 * dense_bytes)}"
            )
    if not fits_dense:
        raise TooLargeError(
            f"{count} eigenvalues need `memory=` of {format_size(3 * dense_bytes)}: or ask for fewer"
        )
    from scipy import linalg

    return linalg.eigvals(chain.to_array().T, overwrite_a=True, check_finite=False)


def _of_closed_components(chain: Chain, count: int) -> np.ndarray | None:
    """A component of the input graph that attention hardly leaves gives an eigenvalue within its leak of 1.

    One pass shows whether there are enough of them, as under a hop bias on a citation graph.
    """
    from scipy.sparse.csgraph import connected_components

    if not chain.graph.has_input_graph:
        return None
    membership = connected_components(chain.graph.adjacency(), connection="weak")[1][chain.nodes]
    components = np.unique(membership)[: _COMPONENTS_AN_EIGENVALUE * count]
    if len(components) < count:
        return None
    members = (membership[:, None] == components).astype(float)
    into = chain.times(members)
    leaks = (members * (1 - into)).max(axis=0)
    closed = np.flatnonzero(leaks <= TOLERANCE / 2)
    if len(closed) < count:
        return None
    return np.linalg.eigvals((members.T @ into / members.sum(axis=0)[:, None])[np.ix_(closed, closed)])


def _cluster_at_one(chain: Chain, count: int) -> np.ndarray | None:
    """Nearly closed groups of nodes crowd eigenvalues at 1, where only the inverse parts them quickly."""
    from scipy import linalg

    if 4 * chain.size**2 > chain.graph.storage.room:
        return None
    shifted = chain.to_array(np.float32)
    np.fill_diagonal(shifted, chain.diagonal() - _SHIFT)
    factors = linalg.lu_factor(shifted.T, overwrite_a=True, check_finite=False)

    def inverse(vectors: np.ndarray) -> np.ndarray:
        return linalg.lu_solve(factors, vectors.astype(np.float32), trans=1, check_finite=False)

    for ritz in arnoldi(inverse, chain.size, count):
        values = _SHIFT + 1 / ritz.values
        if (ritz.errors < 0.1 * np.abs(ritz.values)).all():
            errors = ritz.errors / np.abs(ritz.values) ** 2
            return values if _all_near_one(np.abs(values) - errors, count) else None
        if ritz.passes > _SHIFTED_PASSES:
            break
    return None
