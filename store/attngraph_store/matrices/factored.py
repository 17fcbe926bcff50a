"""Attention recomputed from queries, keys and a bias for each hop distance."""

import numpy as np

from ..support.errors import RunFileError
from .hops import Hops
from .matrix import Matrix, Rows, Sliceable, row_numbers

_SOFTMAX_ENTRIES = 2**16  # a piece that stays in cache through the steps of a softmax


class HopBias:
    """A bias on logits. `table` lists it for 0, 1, 2, ... hops, and last for unreachable pairs."""

    def __init__(self, table: np.ndarray, hops: Hops) -> None:
        self.table, self.hops = np.asarray(table, np.float64), hops

    def places(self, rows: Rows) -> np.ndarray:
        """Each pair's place in the table."""
        hops = self.hops.rows(rows)
        if int(hops.max()) >= len(self.table) - 1:
            raise RunFileError("the hop bias is shorter than the graph is deep, so the run's file is damaged")
        return hops


class FactoredMatrix(Matrix):
    """One head of `softmax(queries @ keys.T + bias)`. Both are (heads, n, width); queries come scaled.

    If it `is_causal`, a query sees no later key.
    """

    is_stochastic = True

    def __init__(
        self,
        queries: Sliceable,
        keys: Sliceable,
        head: int,
        bias: HopBias | None = None,
        is_causal: bool = False,
    ) -> None:
        self.size = keys.shape[1]
        self.bias, self.is_causal = bias, is_causal
        self._queries, self._keys, self._head = queries, keys, head
        self._wide_keys: np.ndarray | None = None

    @property
    def queries(self) -> np.ndarray:
        return self._queries[self._head, :]

    @property
    def keys(self) -> np.ndarray:
        return self._keys[self._head, :]

    def using(self, hops: Hops) -> "FactoredMatrix":
        """The same matrix on another copy of its graph's distances, so that runs can share one search."""
        bias = None if self.bias is None else HopBias(self.bias.table, hops)
        return FactoredMatrix(self._queries, self._keys, self._head, bias, self.is_causal)

    def block(self, rows: Rows) -> np.ndarray:
        # Logits reach 90, where float32 sums would change with the size of the block.
        keys = self._wide_keys  # read once, as another thread may drop it
        if keys is None:
            keys = self.keys.astype(np.float64)
        more_to_come = isinstance(rows, slice) and rows.indices(self.size)[1] < self.size
        self._wide_keys = keys if more_to_come else None  # kept for the length of a pass only
        queries = self._queries[self._head, rows] if isinstance(rows, slice) else self.queries[rows]
        logits = queries.astype(np.float64) @ keys.T
        if self.is_causal:
            np.putmask(logits, np.arange(self.size) > row_numbers(rows, self.size)[:, None], -np.inf)
        hops = None if self.bias is None else self.bias.places(rows)
        weights = np.empty(logits.shape, np.float32)
        step = max(1, _SOFTMAX_ENTRIES // self.size)
        for start in range(0, len(logits), step):
            part = slice(start, start + step)
            piece, out = logits[part], weights[part]
            if self.bias is not None and hops is not None:
                piece += self.bias.table.take(hops[part])
            np.subtract(piece, piece.max(axis=1, keepdims=True), out=out, casting="same_kind")
            np.exp(out, out=out)
            out /= out.sum(axis=1, keepdims=True)
        return weights
