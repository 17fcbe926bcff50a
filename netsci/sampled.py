"""A graph too large to form: exact column sums, and a seeded sample of its rows, from one pass."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Rows, densify, split_rows

from .aggregation import left_product
from .blocks import diagonal_of, reciprocal
from .graph import AttentionGraph, Margins

LARGEST_EXACT = 30_000  # nodes; the cost of forming a product of dense layers grows with their cube
SAMPLED_ROWS = 256


def needs_sampling(graph: AttentionGraph) -> bool:
    return graph.size > LARGEST_EXACT and not graph._lazy.is_sparse


class SampledGraph(AttentionGraph):
    """Only measures that work row by row, or from the margins, may be taken on it."""

    @classmethod
    def of(cls, graph: AttentionGraph) -> "SampledGraph":
        return cls(graph._lazy, graph._lazy_prior, graph._input, graph._workspace, graph._origin)

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.sort(np.random.default_rng(0).permutation(self.size)[:SAMPLED_ROWS])

    def _blocks(self) -> Iterator[tuple[Rows, Block]]:
        sample = self._one_pass[1]
        for part in split_rows(np.full(len(sample), self.size), self._workspace.block_entries):
            yield self._rows[part], sample[part]

    def _dense_blocks(self) -> Iterator[tuple[Rows, np.ndarray]]:
        return self._blocks()

    def _diagonal(self, nodes: np.ndarray) -> np.ndarray:
        return diagonal_of(self._lazy.block(nodes), nodes) if len(nodes) else np.empty(0)

    @cached_property
    def _margins(self) -> Margins:
        return self._one_pass[0]

    @cached_property
    def _one_pass(self) -> tuple[Margins, np.ndarray]:
        row_sums = np.ones(self.size)
        if not self._lazy.is_stochastic:
            row_sums = self._lazy.times(row_sums, self._workspace.block_entries)
        sums = sparse.csr_array(np.stack([np.ones(self.size), reciprocal(row_sums)]))
        vectors = sparse.vstack([sums, sparse.eye_array(self.size, format="csr")[self._rows]], format="csc")
        product = densify(left_product(vectors, self._lazy, self._workspace))
        return Margins(row_sums, *product[:2].astype(np.float64)), product[2:]
