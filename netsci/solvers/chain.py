"""Attention as a Markov chain, or the part of one that lies among some of its nodes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from attngraph_store.matrices.matrix import Block, Rows, densify

from ..blocks import reciprocal, scale_rows, values_of
from ..graph import AttentionGraph


@dataclass(frozen=True)
class Chain:
    """The row-normalised matrix on `nodes`, which rise. An empty row is a self-loop."""

    graph: AttentionGraph
    nodes: np.ndarray

    @classmethod
    def of(cls, graph: AttentionGraph) -> "Chain":
        return cls(graph, np.arange(graph.size))

    @property
    def size(self) -> int:
        return len(self.nodes)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        row_sums = self.graph._margins.row_sums[self.nodes, None]
        padded = np.zeros((self.graph.size, vectors.shape[1]))
        padded[self.nodes] = vectors
        image = np.concatenate(
            [block.astype(np.float64, copy=False) @ padded for _, block in self.graph._blocks()]
        )
        return image[self.nodes] * reciprocal(row_sums) + vectors * (row_sums == 0)

    def diagonal(self) -> np.ndarray:
        row_sums = self.graph._margins.row_sums[self.nodes]
        return self.graph._diagonal(self.nodes) * reciprocal(row_sums) + (row_sums == 0)

    def to_array(self, kind: type[np.floating] = np.float64) -> np.ndarray:
        array = np.empty((self.size, self.size), kind)
        for rows, block in self._blocks():
            array[rows] = densify(block)
        np.fill_diagonal(array, self.diagonal())
        return array

    def classes(self) -> list["Chain"]:
        """The strongly connected parts of a whole chain, whose eigenvalues together are the chain's.

        A dense pattern too large for memory is left in one piece.
        """
        graph, reaches_all, reached_by_all, entries = self.graph, [], np.ones(self.size, bool), 0
        for _, block in graph._blocks():
            entries += int(np.count_nonzero(values_of(block)))
            if not sparse.issparse(block):
                reaches_all.append(block.all(axis=1))
                reached_by_all &= block.all(axis=0)
        if (
            reaches_all and (np.concatenate(reaches_all) & reached_by_all).any()
        ) or not graph._workspace.fits(22 * entries):
            return [self]
        pattern = sparse.vstack([sparse.csr_array(block > 0) for _, block in graph._blocks()], format="csr")
        membership = connected_components(pattern, connection="strong")[1]
        members = np.split(np.argsort(membership, kind="stable"), np.cumsum(np.bincount(membership))[:-1])
        return [Chain(graph, nodes) for nodes in members]

    def _blocks(self) -> Iterator[tuple[Rows, Block]]:
        graph, whole = self.graph, self.size == self.graph.size
        step = max(1, graph._workspace.block_entries // graph.size)
        for start in range(0, self.size, step):
            part = slice(start, start + step)
            block = (
                graph._matrix.block(part) if whole else graph._matrix.block(self.nodes[part])[:, self.nodes]
            )
            yield (
                part,
                scale_rows(block.astype(np.float64), reciprocal(graph._margins.row_sums[self.nodes[part]])),
            )
