"""The weights of many small samples, read from their run at once and laid out as square arrays."""

from collections.abc import Sequence

import numpy as np

from attngraph_store.matrices.matrix import Matrix, SparseMatrix
from attngraph_store.support.errors import UsageError


class Squares:
    """Some heads over a span of `nodes`, which holds whole samples."""

    def __init__(self, heads: Sequence[Matrix], nodes: slice) -> None:
        self._first_node, first = nodes.start, heads[0]
        self._dense: np.ndarray | None = None
        self._patterns: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []  # indptr, columns, values
        if not first.is_sparse:  # then the run has one sample
            self._dense = np.array([head.rows(nodes) for head in heads])[:, None]
        elif isinstance(first, SparseMatrix) and all(first.shares_pattern(head) for head in heads):
            indptr = first.indptr[nodes.start : nodes.stop + 1]
            entries = slice(int(indptr[0]), int(indptr[-1]))
            values = np.array([head.values_at(entries) for head in heads if isinstance(head, SparseMatrix)])
            self._patterns = [(indptr - indptr[0], first.indices[entries], values)]
        else:
            blocks = [SparseMatrix.from_scipy(head.block(nodes)) for head in heads]
            self._patterns = [(block.indptr, block.indices[:], block.values[:]) for block in blocks]

    def of_samples(self, starts: np.ndarray, size: int) -> np.ndarray:
        """(heads, samples, size, size), for the samples that begin at these nodes."""
        if self._dense is not None:
            return self._dense
        parts = [self._filled(*pattern, starts, size) for pattern in self._patterns]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _filled(
        self, indptr: np.ndarray, columns: np.ndarray, values: np.ndarray, starts: np.ndarray, size: int
    ) -> np.ndarray:
        squares = np.zeros((len(values), len(starts), size * size), values.dtype)
        row_starts = np.arange(0, size * size, size)
        every_column = np.tile(np.arange(size), size)
        for place, start in enumerate(starts.tolist()):
            bounds = indptr[start - self._first_node :][: size + 1]
            entries, counts = slice(bounds[0], bounds[-1]), bounds[1:] - bounds[:-1]
            own = columns[entries] - start
            if len(own) == size * size and (counts == size).all() and (own == every_column).all():
                squares[:, place] = values[:, entries]
            elif len(own) and not 0 <= own.min() <= own.max() < size:
                raise UsageError("attention joins two graphs of the run")
            else:
                places = np.repeat(row_starts, counts) + own
                if (places[1:] > places[:-1]).all():
                    squares[:, place, places] = values[:, entries]
                else:  # a pair may come twice
                    squares[:, place] = [
                        np.bincount(places, head, size * size) for head in values[:, entries]
                    ]
        return squares.reshape(len(values), len(starts), size, size)
