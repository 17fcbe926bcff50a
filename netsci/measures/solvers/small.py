"""Direct methods for a bundle of small matrices, of shape (count, n, n)."""

import numpy as np

from ...core.blocks import reciprocal


def pageranks(weights: np.ndarray, damping: float) -> np.ndarray:
    """With even teleports, also from empty rows, the ranks are in proportion to `(I - d P.T)⁻¹ 1`."""
    size = weights.shape[-1]
    system = weights * (-damping * reciprocal(weights @ np.ones(size)))[..., None]
    system[:, np.arange(size), np.arange(size)] += 1
    ranks = np.linalg.solve(system.mT, np.ones(size))
    return ranks / ranks.sum(axis=-1, keepdims=True)


def eigenvalue_moduli(weights: np.ndarray) -> np.ndarray:
    """Of the Markov chains, largest first."""
    chains = _chains(weights)
    moduli = np.linalg.diagonal(chains).copy()  # right as they are for a triangular matrix
    rest = np.triu(chains, 1).any(axis=(1, 2))
    moduli[rest] = np.abs(np.linalg.eigvals(_within_classes(chains[rest])))
    return -np.sort(-moduli)


def stable_ranks(weights: np.ndarray) -> np.ndarray:
    chains = _chains(weights)
    gram = chains.mT @ chains
    return np.linalg.trace(gram) / np.linalg.eigvalsh(gram)[:, -1]


def _chains(weights: np.ndarray) -> np.ndarray:
    """Rows normalised, and a self-loop for an empty one."""
    row_sums = weights @ np.ones(weights.shape[-1])
    chains = weights * reciprocal(row_sums)[..., None]
    graphs, nodes = np.nonzero(row_sums == 0)
    chains[graphs, nodes, nodes] = 1
    return chains


def _within_classes(chains: np.ndarray) -> np.ndarray:
    """Without the weights between strongly connected parts.

    Those change no eigenvalue, but where two parts share one, they would make it ill conditioned.
    """
    reaches = (chains > 0) | np.eye(chains.shape[-1], dtype=bool)
    while not reaches.all():
        step = reaches.astype(np.float32)
        further = step @ step > 0
        if np.array_equal(further, reaches):
            return np.where(reaches & reaches.mT, chains, 0)
        reaches = further
    return chains
