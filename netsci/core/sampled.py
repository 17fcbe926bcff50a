"""Graphs too large to form: exact sums, and a seeded sample of their rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Matrix, Rows, densify, split_rows
from attngraph_store.records.node_choice import NodeChoice

from .blocks import diagonal_of, reciprocal
from .combining import Product, left_product
from .even import Formula
from .graph import Graph, Margins

LARGEST_EXACT = 30_000  # nodes; the cost of forming a product of dense layers grows with their cube
MOST_SPARSE_ENTRIES = 250_000_000  # of a product; past this each of a report's many passes takes seconds
_MOST_ROWS, _FEWEST_ROWS = 256, 32


class AllPairsError(Exception):
    """A measure asked a `GuardedGraph` for a pass over all n² pairs."""


def needs_sampling(graph: Graph) -> bool:
    matrix = graph._lazy
    if graph.size <= LARGEST_EXACT:
        return False
    return not matrix.is_sparse or (
        isinstance(matrix, Product) and matrix.expected_entries > MOST_SPARSE_ENTRIES
    )


def needs_guarding(graph: Graph) -> bool:
    return graph.size > LARGEST_EXACT and not needs_sampling(graph)


class _View(Graph):
    @classmethod
    def of(cls, graph: Graph) -> Self:
        return cls(
            graph._lazy, graph._lazy_prior, graph._input, graph._workspace, graph.origin, graph.provenance
        )


class GuardedGraph(_View):
    """A large sparse graph. It gives all that costs what its edges cost, and raises `AllPairsError` else."""

    def blocks(self, *, dense: bool = False) -> Iterator[tuple[Rows, Block]]:
        if isinstance(self._lazy, Formula) or (dense and self._lazy.is_sparse):
            raise AllPairsError
        return super().blocks(dense=dense)

    def sampled(self) -> "SampledGraph":
        """Of this graph alone, not of its prior."""
        if "_sampled" not in vars(self):
            parts = self._readiest, None, self._input, self._workspace, self.origin, self.provenance
            self._sampled = SampledGraph(*parts)
        return self._sampled


class _Pass(NamedTuple):
    margins: Margins
    rows: Block | None = None  # the sampled ones, unless they are cheap to compute again
    diagonal: np.ndarray | None = None


class SampledGraph(_View):
    """Its blocks cover the sampled rows only, so it is for measures that work row by row or from margins."""

    @cached_property
    def sampled_rows(self) -> np.ndarray:
        """Fewer where the rows, or their distances to all nodes, would not fit."""
        count = _MOST_ROWS
        if self._lazy.is_sparse or isinstance(self._lazy, Formula):
            count = min(_MOST_ROWS, max(_FEWEST_ROWS, self._workspace.memory // (32 * self.size)))
        return np.sort(np.random.default_rng(0).permutation(self.size)[:count])

    def blocks(self, *, dense: bool = False) -> Iterator[tuple[Rows, Block]]:
        rows, sample = self.sampled_rows, self._one_pass.rows
        for part in split_rows(np.full(len(rows), self.size), self._workspace.block_entries):
            yield rows[part], densify(self.rows(rows[part]) if sample is None else sample[part])

    def diagonal(self, nodes: NodeChoice | slice | None = None) -> np.ndarray:
        if isinstance(self._lazy, Formula):
            return super().diagonal(nodes)
        rows, whole = self._rows_of(nodes), self.whole_diagonal
        return diagonal_of(self.rows(rows), rows) if whole is None else whole[rows]

    @property
    def whole_diagonal(self) -> np.ndarray | None:
        """Known where the one pass goes over the matrix itself, and not over the factors of a product."""
        return self._one_pass.diagonal

    def hops(self, rows: Any) -> np.ndarray:
        """`rows` are some of the sampled ones, which one search serves."""
        return self._sampled_hops[self.sampled_rows.searchsorted(rows)]

    @cached_property
    def margins(self) -> Margins:
        return self._one_pass.margins

    @cached_property
    def _sampled_hops(self) -> np.ndarray:
        return super().hops(self.sampled_rows)

    @property
    def _matrix(self) -> Matrix:
        """Never formed, not even for the graph without its extra tokens."""
        return self._lazy

    @cached_property
    def _one_pass(self) -> _Pass:
        matrix, entries = self._lazy, self._workspace.block_entries
        if isinstance(matrix, Formula):
            return _Pass(self._margins_of_formula(matrix))
        row_sums = np.ones(self.size)
        if not matrix.is_stochastic:
            row_sums = matrix.times(row_sums, entries)
        sums = np.stack([np.ones(self.size), reciprocal(row_sums)])
        if not isinstance(matrix, Product):
            columns, diagonal = np.zeros(sums.shape), np.empty(self.size)
            for rows, block in matrix.blocks(entries):
                columns += sums[:, rows].astype(block.dtype) @ block
                diagonal[rows] = diagonal_of(block, rows)
            return _Pass(Margins(row_sums, *columns), self.rows(self.sampled_rows), diagonal)
        if matrix.is_sparse:
            return _Pass(Margins(row_sums, *matrix.left_times(sums, entries)), self.rows(self.sampled_rows))
        picks = sparse.eye_array(self.size, format="csr")[self.sampled_rows]
        vectors = sparse.vstack([sparse.csr_array(sums), picks], format="csc")
        product = densify(left_product(vectors, matrix, self._workspace))
        return _Pass(Margins(row_sums, *product[:2].astype(np.float64)), product[2:])
