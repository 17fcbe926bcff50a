"""Restarted block Arnoldi.

ARPACK follows one vector, so it misses repeated eigenvalues and takes a pass over the matrix for each step.
A block at least as wide as the number of eigenvalues wanted finds each as often as it occurs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.progress import track

from ...core.sampled import LARGEST_EXACT

Operator = Callable[[np.ndarray], np.ndarray]

MOST_PASSES = 3000
_FEWEST_PASSES, _MOST_NODE_PASSES = 60, 20_000_000
NOT_CONVERGED = "the eigenvalues did not converge"
_SMALL = 200  # a matrix of this size is solved faster whole
_LEAST_BASIS, _BLOCKS_A_CYCLE, _SPARE_WIDTH = 48, 10, 4


@dataclass(frozen=True)
class Ritz:
    """Estimates of the leading eigenpairs. `errors` is each residual times the value's condition number."""

    values: np.ndarray
    vectors: np.ndarray
    errors: np.ndarray
    passes: int


def symmetric_eigenpairs(
    apply: Operator, size: int, count: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues, each to `tolerance` times the first, and their vectors as columns."""
    if not worth_iterating(size, count):
        values, vectors = np.linalg.eigh(apply(np.eye(size)))
        return values[::-1][:count], vectors[:, ::-1][:, :count]
    for ritz in arnoldi(apply, size, count, symmetric=True):
        if ritz.errors.max() <= tolerance * abs(ritz.values[0]):
            return ritz.values, ritz.vectors
    raise UndefinedError(NOT_CONVERGED)


def bytes_a_node(count: int) -> int:
    """For the basis, its images, and the copy that a restart makes."""
    return 8 * 3 * max(_LEAST_BASIS, _BLOCKS_A_CYCLE * (count + _SPARE_WIDTH))


def worth_iterating(size: int, count: int) -> bool:
    return size > max(_SMALL, 2 * _BLOCKS_A_CYCLE * (count + _SPARE_WIDTH))


def arnoldi(apply: Operator, size: int, count: int, *, symmetric: bool = False) -> Iterator[Ritz]:
    """Ever better estimates of the `count` eigenvalues largest in modulus, or in value if `symmetric`."""
    rng, width = np.random.default_rng(0), count + _SPARE_WIDTH
    capacity = max(_LEAST_BASIS, _BLOCKS_A_CYCLE * width)
    basis, images = np.empty((2, capacity, size))  # vectors are rows here
    filled, block = 0, _orthonormal(rng.standard_normal((width, size)), basis[:0], rng)
    for passes in track(range(1, _most_passes(size) + 1), "finding eigenvalues"):
        new = slice(filled, filled + width)
        basis[new], images[new], filled = block, apply(block.T).T, filled + width
        block = _orthonormal(images[new], basis[:filled], rng)
        full = filled + width > capacity
        if not full and passes not in (3, 5, 7):
            continue
        values, coordinates, conditions = _projected_eigenpairs(basis[:filled] @ images[:filled].T, symmetric)
        leading = coordinates[:, :count].T
        vectors = _combine(leading, basis[:filled])
        residuals = np.linalg.norm(
            _combine(leading, images[:filled]) - values[:count, None] * vectors, axis=1
        )
        yield Ritz(values[:count], vectors.T, residuals * conditions[:count], passes)
        if full:
            kept = _real_span(values[: capacity // 2], coordinates[:, : capacity // 2]).T
            basis[: len(kept)], images[: len(kept)] = kept @ basis[:filled], kept @ images[:filled]
            filled = len(kept)


def _most_passes(size: int) -> int:
    """Only a sparse graph is solved at a large size, and there the basis costs far more than the edges."""
    return MOST_PASSES if size <= LARGEST_EXACT else max(_FEWEST_PASSES, _MOST_NODE_PASSES // size)


def _combine(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if np.isrealobj(weights):
        return weights @ rows
    return np.ascontiguousarray(weights.real) @ rows + 1j * (np.ascontiguousarray(weights.imag) @ rows)


def _projected_eigenpairs(
    projected: np.ndarray, symmetric: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if symmetric:
        values, vectors = np.linalg.eigh(projected)
        return values[::-1], vectors[:, ::-1].copy(), np.ones(len(values))
    values, vectors = np.linalg.eig(projected)
    order = np.argsort(-np.abs(values), kind="stable")
    values, vectors = values[order], vectors[:, order]
    try:
        with np.errstate(over="ignore"):
            return values, vectors, np.linalg.norm(np.linalg.inv(vectors), axis=1)
    except np.linalg.LinAlgError:
        return values, vectors, np.full(len(values), 1 / np.finfo(float).eps)


def _real_span(values: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the vectors' span. Of a conjugate pair, the first stands for both."""
    return np.linalg.qr(np.hstack([vectors.real[:, values.imag >= 0], vectors.imag[:, values.imag > 0]]))[0]


def _orthonormal(block: np.ndarray, basis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    # Where a matrix of low rank leaves no new direction, the faint noise supplies one.
    block = block + rng.standard_normal(block.shape) * 1e-15 * (np.abs(block).max() or 1)
    for _ in range(2):
        block = np.linalg.qr((block - (block @ basis.T) @ basis).T)[0].T
    return block
