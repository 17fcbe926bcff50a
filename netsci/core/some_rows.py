"""A quick look at a large graph, through a few of its rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from attngraph_store.matrices.matrix import Block, Rows, densify

from .blocks import diagonal_of, reciprocal
from .graph import Graph, Margins

LARGEST_WHOLE = 1024  # nodes; a quick look at a smaller graph takes all its rows
LEAST_EXCESS_IN_SOME_ROWS = 0.04  # below it, a few rows that happen to share a key would make it a reference
_MOST_ROWS, _FEWEST_ROWS, _MOST_ENTRIES = 192, 16, 2**23


def rows_to_look_at(size: int) -> int:
    return min(_MOST_ROWS, max(_FEWEST_ROWS, _MOST_ENTRIES // size))


class SomeRows(Graph):
    """The graph as if only some seeded rows attended. Unlike a `SampledGraph`, it never reads the others."""

    @classmethod
    def of(cls, graph: Graph) -> "SomeRows":
        return cls(
            graph._lazy, graph._lazy_prior, graph._input, graph._workspace, graph.origin, graph.provenance
        )

    def blocks(self, *, dense: bool = False) -> Iterator[tuple[Rows, Block]]:
        yield self._chosen, self._block

    @cached_property
    def margins(self) -> Margins:
        row_sums = np.zeros(self.size)
        row_sums[self._chosen] = sums = self._block.sum(axis=1, dtype=np.float64)
        weights = np.stack([np.ones_like(sums), reciprocal(sums)]).astype(self._block.dtype)
        return Margins(row_sums, *(weights @ self._block).astype(np.float64))

    @cached_property
    def _diagonal(self) -> np.ndarray:
        diagonal = np.zeros(self.size)
        diagonal[self._chosen] = diagonal_of(self._block, self._chosen)
        return diagonal

    @cached_property
    def _chosen(self) -> np.ndarray:
        return np.sort(np.random.default_rng(0).permutation(self.size)[: rows_to_look_at(self.size)])

    @cached_property
    def _block(self) -> np.ndarray:
        return densify(self.rows(self._chosen))
