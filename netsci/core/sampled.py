"""A graph too large to form: exact column sums, and a seeded sample of its rows, from one pass."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Rows, densify, split_rows
from attngraph_store.records.node_choice import NodeChoice

from .blocks import diagonal_of, reciprocal
from .combining import left_product
from .graph import Graph, Margins

LARGEST_EXACT = 30_000  # nodes; the cost of forming a product of dense layers grows with their cube
SAMPLED_ROWS = 256


def needs_sampling(graph: Graph) -> bool:
    return graph.size > LARGEST_EXACT and not graph._lazy.is_sparse


class SampledGraph(Graph):
    """Its blocks cover the sampled rows only, so it is for measures that work row by row or from margins."""

    @classmethod
    def of(cls, graph: Graph) -> "SampledGraph":
        return cls(
            graph._lazy, graph._lazy_prior, graph._input, graph._workspace, graph.origin, graph.provenance
        )

    def blocks(self, *, dense: bool = False) -> Iterator[tuple[Rows, Block]]:
        sample = self._one_pass[1]
        for part in split_rows(np.full(len(sample), self.size), self._workspace.block_entries):
            yield self._sampled_rows[part], sample[part]

    def diagonal(self, nodes: NodeChoice | slice | None = None) -> np.ndarray:
        rows = self._rows_of(nodes)
        return diagonal_of(self.rows(rows), rows)

    @cached_property
    def margins(self) -> Margins:
        return self._one_pass[0]

    @cached_property
    def _sampled_rows(self) -> np.ndarray:
        return np.sort(np.random.default_rng(0).permutation(self.size)[:SAMPLED_ROWS])

    @cached_property
    def _one_pass(self) -> tuple[Margins, np.ndarray]:
        row_sums = np.ones(self.size)
        if not self._lazy.is_stochastic:
            row_sums = self._lazy.times(row_sums, self._workspace.block_entries)
        sums = sparse.csr_array(np.stack([np.ones(self.size), reciprocal(row_sums)]))
        picks = sparse.eye_array(self.size, format="csr")[self._sampled_rows]
        vectors = sparse.vstack([sums, picks], format="csc")
        product = densify(left_product(vectors, self._lazy, self._workspace))
        return Margins(row_sums, *product[:2].astype(np.float64)), product[2:]
