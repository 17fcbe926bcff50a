"""A matrix computed once and kept for further passes: in memory if it fits, otherwise in a temporary file."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Matrix, Rows, split_rows
from attngraph_store.support.errors import AttngraphError
from attngraph_store.support.progress import track
from attngraph_store.support.resources import require_disk

from .blocks import working_type
from .combining import Product
from .even import Formula
from .spilled import MOVE_TEMPORARY_FILES, SPARSE_ENTRY, SpilledDense, SpilledSparse
from .workspace import Workspace

_SMALLEST_SINGLE, _LARGEST_SINGLE = 1e-32, 1e31  # leaves float32 room for fainter weights, and for sums


def compute_once(matrix: Matrix, workspace: Workspace) -> Matrix:
    """The same matrix, with blocks in the working type that are cheap to get again."""
    kind = np.dtype(working_type(matrix))
    size = matrix.size**2 * kind.itemsize
    if isinstance(matrix, Formula) and size > workspace.spare:
        return matrix
    if matrix.is_sparse and isinstance(matrix, Product):
        needed = SPARSE_ENTRY.itemsize * matrix.expected_entries
        if needed > workspace.spare:
            work = "this product of sparse layers fills in, and"
            require_disk(needed, Path(tempfile.gettempdir()), work, "choose fewer layers, or their mean")
    elif not matrix.is_sparse and size > workspace.spare:
        needed = 2 * size if isinstance(matrix, Product) else size  # its earlier factor is kept too
        require_disk(needed, Path(tempfile.gettempdir()), "the attention graph", MOVE_TEMPORARY_FILES)
    if isinstance(matrix, Product):
        matrix = Product(matrix.later, compute_once(matrix.earlier, workspace), workspace)
    if matrix.is_sparse:
        return _compute_sparse(matrix, workspace)
    if size > workspace.spare:
        return SpilledDense(matrix.size, (block for _, block in _computed_blocks(matrix, workspace)), kind)
    weights = np.empty(matrix.shape, kind)
    workspace.reserve(size, weights)
    for rows, block in _computed_blocks(matrix, workspace):
        weights[rows] = block
    return InMemory(weights)


def _computed_blocks(matrix: Matrix, workspace: Workspace) -> Iterator[tuple[slice, Block]]:
    in_panels = isinstance(matrix, Product) and not matrix.is_sparse
    groups = split_rows(
        matrix.row_counts(), workspace.panel_entries if in_panels else workspace.block_entries
    )
    kind, largest = working_type(matrix), 0.0
    is_in_range = kind is np.float64 or matrix.is_stochastic
    for rows in track(groups, "aggregating attention"):
        with np.errstate(over="ignore"):
            block = matrix.block(rows).astype(kind, copy=False)
        if not is_in_range:  # the first block nearly always settles it
            largest = max(float(block.max()), largest)
            is_in_range = _SMALLEST_SINGLE <= largest <= _LARGEST_SINGLE
        yield rows, block
    if not is_in_range and (largest or matrix.times(np.ones(matrix.size)).any()):  # else it is truly empty
        raise AttngraphError(
            f"the weights are too {'small' if largest < 1 else 'large'} for the single precision that a "
            f"graph of {matrix.size} nodes is measured in: rescale them, or use the rollout"
        )


def _compute_sparse(matrix: Matrix, workspace: Workspace) -> Matrix:
    may_fit = not isinstance(matrix, Product) or 8 * matrix.expected_entries <= workspace.spare
    if may_fit and (weights := _sparse_if_it_fits(matrix, workspace)) is not None:
        return InMemory(weights)
    if isinstance(matrix, Product):  # each block of it would take a pass over its factors to compute again
        return SpilledSparse(matrix.size, (block for _, block in _computed_blocks(matrix, workspace)))
    return Recomputed(matrix)


def _sparse_if_it_fits(matrix: Matrix, workspace: Workspace) -> sparse.csr_array | None:
    blocks: list[sparse.csr_array] = []
    size = 0
    for _, block in _computed_blocks(matrix, workspace):
        blocks.append(block)
        size += blocks[-1].data.nbytes + blocks[-1].indices.nbytes
        if 2 * size > workspace.spare:  # stacking makes a second copy
            return None
    weights = sparse.vstack(blocks, format="csr")
    weights.sort_indices()
    workspace.reserve(size, weights)
    return weights


class InMemory(Matrix):
    is_ready = True

    def __init__(self, weights: Block) -> None:
        self.size, self.is_sparse, self._weights = weights.shape[0], sparse.issparse(weights), weights

    def row_counts(self) -> np.ndarray:
        if isinstance(self._weights, np.ndarray):
            return super().row_counts()
        return np.diff(self._weights.indptr)

    def block(self, rows: Rows) -> Block:
        if isinstance(self._weights, np.ndarray) or not isinstance(rows, slice):
            return self._weights[rows]
        start, stop, _ = rows.indices(self.size)  # SciPy's own slicing looks at every entry twice
        indptr = self._weights.indptr[start : stop + 1]
        values, columns = (
            part[indptr[0] : indptr[-1]] for part in (self._weights.data, self._weights.indices)
        )
        return sparse.csr_array(
            (values.copy(), columns.copy(), indptr - indptr[0]), (stop - start, self.size)
        )


class Recomputed(Matrix):
    """Sparse layers too large to keep. Computing their rows again costs little more than reading them."""

    is_ready = is_sparse = True

    def __init__(self, matrix: Matrix) -> None:
        self.size, self._matrix = matrix.size, matrix

    def row_counts(self) -> np.ndarray:
        return self._matrix.row_counts()

    def block(self, rows: Rows) -> sparse.csr_array:
        return sparse.csr_array(self._matrix.block(rows), dtype=np.float64).sorted_indices()
