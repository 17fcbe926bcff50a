"""A matrix computed once and kept for further passes: in memory if it fits, otherwise in a temporary file."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Matrix, Rows, split_rows
from attngraph_store.support.errors import AttngraphError
from attngraph_store.support.progress import track
from attngraph_store.support.resources import require_disk

from .aggregation import Product
from .blocks import working_type
from .workspace import Workspace

_MOVE_TEMPORARY_FILES = "set TMPDIR to a larger disk, or raise --memory"
_SPARSE_ENTRY = np.dtype([("weight", np.float64), ("column", np.int64)])


def hold(matrix: Matrix, workspace: Workspace) -> Matrix:
    """The same matrix, with blocks in the working type that are cheap to get again."""
    size = matrix.size**2 * np.dtype(working_type(matrix)).itemsize
    spills = not matrix.is_sparse and size > workspace.spare
    if spills:  # a product needs room for its earlier factor too
        needed = size * (2 if isinstance(matrix, Product) else 1)
        require_disk(needed, Path(tempfile.gettempdir()), "the attention graph", _MOVE_TEMPORARY_FILES)
    if isinstance(matrix, Product):
        matrix = Product(matrix.later, hold(matrix.earlier, workspace), workspace)
    if matrix.is_sparse:
        return _hold_sparse(matrix, workspace)
    if size > workspace.spare:
        return Spilled(matrix, workspace)
    weights = np.empty(matrix.shape, working_type(matrix))
    workspace.reserve(size, weights)
    for rows, block in _computed_blocks(matrix, workspace):
        weights[rows] = block
    return InMemory(weights)


def _computed_blocks(matrix: Matrix, workspace: Workspace) -> Iterator[tuple[slice, Block]]:
    in_panels = isinstance(matrix, Product) and not matrix.is_sparse
    groups = split_rows(
        matrix.row_counts(), workspace.panel_entries if in_panels else workspace.block_entries
    )
    for rows in track(groups, "aggregating attention"):
        yield rows, matrix.block(rows).astype(working_type(matrix), copy=False)


def _hold_sparse(matrix: Matrix, workspace: Workspace) -> Matrix:
    blocks, size = [], 0
    for _, block in _computed_blocks(matrix, workspace):
        blocks.append(block)
        size += block.data.nbytes + block.indices.nbytes
        if 2 * size > workspace.spare:  # stacking makes a second copy
            del blocks
            return SpilledSparse(matrix, workspace) if isinstance(matrix, Product) else Recomputed(matrix)
    weights = sparse.vstack(blocks, format="csr")
    weights.sort_indices()
    workspace.reserve(size, weights)
    return InMemory(weights)


class InMemory(Matrix):
    is_ready = True

    def __init__(self, weights: Block) -> None:
        self.size, self.is_sparse, self._weights = weights.shape[0], sparse.issparse(weights), weights

    def row_counts(self) -> np.ndarray:
        return np.diff(self._weights.indptr) if self.is_sparse else super().row_counts()

    def block(self, rows: Rows) -> Block:
        whole = isinstance(rows, slice) and rows.indices(self.size)[:2] == (0, self.size)
        return self._weights if whole else self._weights[rows]


class Recomputed(Matrix):
    """Sparse layers too large to keep. Computing their rows again costs little more than reading them."""

    is_ready = is_sparse = True

    def __init__(self, matrix: Matrix) -> None:
        self.size, self._matrix = matrix.size, matrix

    def row_counts(self) -> np.ndarray:
        return self._matrix.row_counts()

    def block(self, rows: Rows) -> Block:
        return self._matrix.block(rows).astype(np.float64).sorted_indices()


class Spilled(Matrix):
    is_ready = True

    def __init__(self, matrix: Matrix, workspace: Workspace) -> None:
        self.size = matrix.size
        blocks = (block for _, block in _computed_blocks(matrix, workspace))
        self._weights = _TemporaryArray(blocks, np.dtype(working_type(matrix)))

    def block(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice):
            return np.concatenate([self.block(slice(row, row + 1)) for row in rows])
        start, stop, _ = rows.indices(self.size)
        return self._weights.read(start * self.size, stop * self.size).reshape(-1, self.size)


class SpilledSparse(Matrix):
    """A sparse product. Each block of it would take a pass over its factors to compute again."""

    is_ready = is_sparse = True

    def __init__(self, matrix: Matrix, workspace: Workspace) -> None:
        self.size, self._row_counts = matrix.size, np.zeros(matrix.size, np.int64)

        def entries() -> Iterator[np.ndarray]:
            for rows, block in _computed_blocks(matrix, workspace):
                block.sort_indices()
                self._row_counts[rows] = np.diff(block.indptr)
                yield np.rec.fromarrays([block.data, block.indices], dtype=_SPARSE_ENTRY)

        self._entries = _TemporaryArray(entries(), _SPARSE_ENTRY)
        self._indptr = np.concatenate([[0], self._row_counts.cumsum()])

    def row_counts(self) -> np.ndarray:
        return self._row_counts

    def block(self, rows: Rows) -> sparse.csr_array:
        if not isinstance(rows, slice):
            return sparse.vstack([self.block(slice(row, row + 1)) for row in rows], format="csr")
        start, stop, _ = rows.indices(self.size)
        indptr = self._indptr[start : stop + 1]
        entries = self._entries.read(indptr[0], indptr[-1])
        parts = entries["weight"].copy(), entries["column"].copy(), indptr - indptr[0]
        return sparse.csr_array(parts, shape=(stop - start, self.size))


class _TemporaryArray:
    """Read, not mapped, so that the file does not count as the process's memory."""

    def __init__(self, parts: Iterable[np.ndarray], kind: np.dtype) -> None:
        self._type = kind
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for part in parts:
                self._file.write(np.ascontiguousarray(part).data)
            self._file.flush()
        except OSError as error:
            message = f"cannot write a temporary file ({error.strerror}): {_MOVE_TEMPORARY_FILES}"
            raise AttngraphError(message) from error

    def read(self, start: int, stop: int) -> np.ndarray:
        values = np.empty(stop - start, self._type)
        self._file.seek(start * self._type.itemsize)
        self._file.readinto(values.data)
        return values
