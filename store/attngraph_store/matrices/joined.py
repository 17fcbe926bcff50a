"""A layer put together from pieces, such as the graphs of a batch, which are read only when needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .matrix import Matrix, Rows, SparseMatrix


@dataclass(frozen=True)
class Piece:
    """Some rows in compressed form. `rows` and `columns()` count over the run; `values` takes a head."""

    rows: np.ndarray
    row_counts: np.ndarray
    columns: Callable[[], np.ndarray]
    values: Callable[[int], np.ndarray]
    is_square: bool = False


def square_piece(nodes: np.ndarray, weights: Callable[[int], np.ndarray]) -> Piece:
    """All pairs of some nodes. `weights` gives a head's square array."""
    counts = np.full(len(nodes), len(nodes))
    return Piece(nodes, counts, lambda: np.tile(nodes, len(nodes)), lambda head: weights(head).ravel(), True)


def edge_pattern(
    queries: np.ndarray, keys: np.ndarray, weights: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """From (edges, heads) weights: row counts, columns, (heads, entries) values and a (1, entries) prior.

    A repeated edge is summed. The prior is even over a query's edges, so it counts that edge twice too.
    """
    pairs, places, repeats = np.unique(
        queries.astype(np.int64) * size + keys, return_inverse=True, return_counts=True
    )
    rows, columns = np.divmod(pairs, size)
    values = np.array([np.bincount(places, head, len(pairs)) for head in weights.T], np.float32)
    prior = repeats / np.bincount(queries, minlength=size)[rows]
    return np.bincount(rows, minlength=size), columns, values, prior[None].astype(np.float32)


def join_pieces(pieces: Sequence[Piece], size: int, heads: int) -> list[Matrix]:
    """The pieces come in the order of their rows, and rows outside them are empty."""
    if len(pieces) == 1 and pieces[0].is_square and len(pieces[0].rows) == size:
        weights = _Joined([size**2], lambda _, head: pieces[0].values(head))
        return [_Square(weights, size, head) for head in range(heads)]
    counts = np.zeros(size + 1, np.int64)
    for piece in pieces:
        counts[piece.rows + 1] = piece.row_counts
    lengths = [int(piece.row_counts.sum()) for piece in pieces]
    columns = _Joined(lengths, lambda number, _: pieces[number].columns().astype(np.int32))
    values = _Joined(lengths, lambda number, head: pieces[number].values(head))
    indptr = counts.cumsum()
    return [SparseMatrix(indptr, columns, values, head) for head in range(heads)]


class _Joined:
    """Arrays end to end, sliced as `[start:stop]` or `[head, start:stop]`."""

    def __init__(self, lengths: Sequence[int], read: Callable[[int, int], np.ndarray]) -> None:
        self._bounds, self._read = np.cumsum([0, *lengths]), read
        self.shape = (int(self._bounds[-1]),)
        self._unfinished: dict[tuple[int, int], np.ndarray] = {}

    def __getitem__(self, key: Any) -> np.ndarray:
        head, entries = key if isinstance(key, tuple) else (0, key)
        start, stop, _ = entries.indices(self.shape[0])
        first = min(int(self._bounds.searchsorted(start, "right")) - 1, len(self._bounds) - 2)
        parts = []
        for number in range(first, max(first + 1, int(self._bounds.searchsorted(stop)))):
            whole, offset = self._unfinished.get((number, head)), self._bounds[number]
            whole = self._read(number, head) if whole is None else whole
            parts.append(whole[max(0, start - offset) : stop - offset])
            self._unfinished = {(number, head): whole} if stop < self._bounds[number + 1] else {}
        return np.concatenate(parts)


class _Square(Matrix):
    def __init__(self, weights: _Joined, size: int, head: int) -> None:
        self.size, self._weights, self._head = size, weights, head

    def block(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice):
            return self.block(slice(None))[rows]
        start, stop, _ = rows.indices(self.size)
        return self._weights[self._head, start * self.size : stop * self.size].reshape(-1, self.size)
