"""The sizes of the effects that `explain` found, added up over heads and layers.

A score reads some queries and not others, whatever they attend to. So the prior keeps each head's total for
each query, and shares it among the keys as the mask and bias alone would.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Matrix, Rows, SparseMatrix, densify
from attngraph_store.support.errors import UsageError

from ...core.blocks import scale_rows
from ...core.combining import Normalised
from ..results.channels import priors_of
from .selection import Aggregated, Selection


def build(selection: Selection) -> Aggregated:
    if selection.combine_heads != "mean":
        raise UsageError("effects add up over the heads: choose no other way to combine them")
    size = selection.nodes.size
    sizes, totals = sparse.csr_array((size, size)), defaultdict[Matrix, np.ndarray](lambda: np.zeros(size))
    for number, layer in zip(selection.numbers, selection.layers, strict=True):
        heads = list(zip(selection.effects(number), priors_of(layer, selection.nodes), strict=True))
        for effects, prior in heads if selection.head is None else [heads[selection.head]]:
            own = abs(sparse.csr_array(effects.block(slice(0, size))))
            sizes += own
            totals[prior] += own.sum(axis=1)
    return Aggregated(SparseMatrix.from_scipy(sizes), _SharedOut(totals))


class _SharedOut(Matrix):
    """The sum of some priors, each with its rows scaled to given totals."""

    def __init__(self, totals: Mapping[Matrix, np.ndarray]) -> None:
        self._parts = [(Normalised(prior), rows) for prior, rows in totals.items()]
        self.size, self.is_sparse = self._parts[0][0].size, all(prior.is_sparse for prior in totals)

    def row_counts(self) -> np.ndarray:
        return np.minimum(self.size, sum(prior.row_counts().astype(np.int64) for prior, _ in self._parts))

    def block(self, rows: Rows) -> Block:
        blocks = (scale_rows(prior.block(rows), totals[rows]) for prior, totals in self._parts)
        return sum(blocks if self.is_sparse else map(densify, blocks))
