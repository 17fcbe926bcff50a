"""A sparse layer put together from pieces, such as the batches of a set, which are read only when needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .matrix import Matrix, SparseMatrix


@dataclass(frozen=True)
class SparseRows:
    """Some rows in compressed form. `rows` and `columns()` count over the run; `values` takes a head."""

    rows: np.ndarray
    row_counts: np.ndarray
    columns: Callable[[], np.ndarray]
    values: Callable[[int], np.ndarray]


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


def join_pieces(pieces: Sequence[SparseRows], size: int, heads: int) -> list[Matrix]:
    """The pieces come in the order of their rows, and rows outside them are empty."""
    counts = np.zeros(size + 1, np.int64)
    for piece in pieces:
        counts[piece.rows + 1] = piece.row_counts
    lengths = [int(piece.row_counts.sum()) for piece in pieces]
    columns = Joined(lengths, lambda number, _: pieces[number].columns().astype(np.int32))
    values = Joined(lengths, lambda number, head: pieces[number].values(head))
    indptr = counts.cumsum()
    return [SparseMatrix(indptr, columns, values, head) for head in range(heads)]


class Joined:
    """Arrays end to end, each from `read(number, head)`. Sliced as `[start:stop]` or `[head, start:stop]`."""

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
