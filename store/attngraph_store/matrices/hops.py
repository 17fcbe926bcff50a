"""Hop distances along edge direction, a block of source nodes at a time."""

from functools import cached_property

import numpy as np
from scipy import sparse

from .matrix import Rows, row_numbers

UNREACHABLE = -1

_STRIPE = 256  # sources searched together: 32 bytes a node, the widest that NumPy gathers on its fast path
_MAX_BIT_LEVELS = 127  # past this depth a queue beats sweeping the whole graph once a level
_SWEPT_NEIGHBORS = 32
_MOST_DISTANCES = 2**24  # that SciPy gives at once, as eight bytes each
_SMALL_GRAPH = 64  # nodes; up to here, setting up the search by bits costs more than it saves


class Hops:
    """Distances as the smallest signed integers that hold them, UNREACHABLE where there is no path.

    >>> path = sparse.csr_array(np.eye(3, k=1))
    >>> Hops(path).rows(slice(0, 2)).tolist()
    [[0, 1, 2], [-1, 0, 1]]
    """

    def __init__(self, adjacency: sparse.csr_array) -> None:
        self.cache_bytes = 2**25
        self._adjacency = adjacency
        self._size = adjacency.shape[0]
        self._stripes: dict[int, np.ndarray] = {}

    def rows(self, rows: Rows) -> np.ndarray:
        if not isinstance(rows, slice):
            return np.concatenate([self._search(rows[i : i + _STRIPE]) for i in range(0, len(rows), _STRIPE)])
        start, stop, _ = rows.indices(self._size)
        firsts = range(start - start % _STRIPE, stop, _STRIPE)
        parts = [self._stripe(first)[max(start - first, 0) : stop - first] for first in firsts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _stripe(self, first: int) -> np.ndarray:
        # The cache is replaced and never changed in place, so that threads can share it.
        stripes = dict(self._stripes)
        if first not in stripes:
            # Passes run top to bottom, so dropping the newest keeps the most for the next pass.
            while sum(stripe.nbytes for stripe in stripes.values()) > self.cache_bytes:
                stripes.popitem()
            stripes[first] = self._search(row_numbers(slice(first, first + _STRIPE), self._size))
            self._stripes = stripes
        return stripes[first]

    def _search(self, sources: np.ndarray) -> np.ndarray:
        hops = self._search_by_bits(sources) if self._size > _SMALL_GRAPH else None
        if hops is not None:
            return hops
        at_once = max(1, _MOST_DISTANCES // self._size)
        parts = [sources[start : start + at_once] for start in range(0, len(sources), at_once)]
        return np.concatenate([self._search_by_queue(part) for part in parts])

    def _search_by_queue(self, sources: np.ndarray) -> np.ndarray:
        from scipy.sparse.csgraph import dijkstra

        distances = dijkstra(self._adjacency, indices=sources, unweighted=True)
        distances[np.isinf(distances)] = UNREACHABLE
        return distances.astype(np.min_scalar_type(-1 - int(distances.max())))

    @cached_property
    def _predecessors(self) -> tuple[np.ndarray, list[np.ndarray], np.ndarray, np.ndarray]:
        """Nodes ranked by in-degree, so that those which have a k-th predecessor are the first few.

        Returns each node's rank, the k-th predecessors for small k, and the hubs' remaining ones
        with the offset of each hub's.
        """
        incoming = sparse.csr_array(self._adjacency.T)
        order = np.argsort(-np.diff(incoming.indptr), kind="stable")
        rank = np.argsort(order)
        incoming = incoming[order]
        degrees, predecessors = np.diff(incoming.indptr), rank[incoming.indices]
        position = np.arange(incoming.nnz) - np.repeat(incoming.indptr[:-1], degrees)
        kth = [predecessors[position == k] for k in range(min(degrees[0], _SWEPT_NEIGHBORS))]
        remaining = degrees[degrees > _SWEPT_NEIGHBORS] - _SWEPT_NEIGHBORS
        return rank, kth, predecessors[position >= _SWEPT_NEIGHBORS], np.cumsum(remaining) - remaining

    def _search_by_bits(self, sources: np.ndarray) -> np.ndarray | None:
        """Breadth-first search with one bit a source; None if the graph is too deep for it to pay."""
        rank, kth, remaining, hub_offsets = self._predecessors
        bit = np.arange(len(sources))
        seeds = np.zeros((self._size, -(-len(sources) // 64) * 8), np.uint8)
        np.bitwise_or.at(seeds, (rank[sources], bit // 8), (1 << bit % 8).astype(np.uint8))
        frontier = seeds.view(np.uint64)
        unseen = ~frontier
        digits = [frontier.copy()]  # digits[d] holds binary digit d of (distance + 1)
        for level in range(2, _MAX_BIT_LEVELS + 1):
            reached = np.zeros_like(frontier)
            for predecessors in kth:
                reached[: len(predecessors)] |= frontier.take(predecessors, axis=0)
            if len(hub_offsets):
                gathered = frontier.take(remaining, axis=0)
                reached[: len(hub_offsets)] |= np.bitwise_or.reduceat(gathered, hub_offsets)
            reached &= unseen
            if not reached.any():
                return _unpack([digit.take(rank, axis=0) for digit in digits])[: len(sources)]
            unseen ^= reached
            frontier = reached
            if level.bit_length() > len(digits):
                digits.append(np.zeros_like(frontier))
            for place, digit in enumerate(digits):
                if level >> place & 1:
                    digit |= reached
        return None


def _unpack(digits: list[np.ndarray]) -> np.ndarray:
    """From binary digits of (distance + 1), each (nodes, packed sources), to (sources, nodes) distances."""
    planes = [np.ascontiguousarray(digit.view(np.uint8).T) for digit in reversed(digits)]
    groups, nodes = planes[0].shape
    hops = np.zeros((groups, 8, nodes), np.int8)
    for group in range(groups):
        for plane in planes:
            hops[group] += hops[group]
            hops[group] += (plane[group] & _BITS) != 0
    hops -= 1
    return hops.reshape(-1, nodes)


_BITS = (1 << np.arange(8, dtype=np.uint8))[:, None]
