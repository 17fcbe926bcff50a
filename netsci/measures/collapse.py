"""Whether the queries differ in what they attend to. In a product of many layers they seldom do."""

import numpy as np

from attngraph_store.matrices.matrix import Block, Rows

from ..core.blocks import reciprocal, row_sums_of, scale_rows, with_values
from ..core.graph import Graph
from ..core.shortcuts import even_rows
from ..core.undefined import NO_ATTENTION
from .by_row import ByRow, row_terms
from .column import Column


def _terms(graph: Graph) -> np.ndarray:
    """The mass by which a row exceeds the mean row, which is their total variation."""
    if (even := even_rows(graph)) and not even.is_causal:  # rows differ only in where their diagonal is
        excess = even.self_weight / even.total * (1 - 1 / graph.size)
        return np.stack([np.full(graph.size, excess), np.ones(graph.size)])
    received = graph.margins.received
    mean_row = received * reciprocal(received.sum(axis=-1, keepdims=True))

    def of_block(rows: Rows, block: Block) -> list[np.ndarray]:
        row_sums = graph.margins.row_sums[..., rows]
        shares = scale_rows(block, reciprocal(row_sums))
        if isinstance(shares, np.ndarray):
            shares -= mean_row[..., None, :].astype(shares.dtype)
            excess = np.maximum(shares, 0, out=shares)
        else:
            excess = with_values(shares, np.maximum(shares.data - mean_row[shares.indices], 0))
        return [row_sums_of(excess), row_sums > 0]

    return row_terms(graph, of_block)


ROW_DIVERSITY = Column(
    "row_diversity",
    "how far rows are from their mean (0 = all alike)",
    ByRow(_terms, NO_ATTENTION),
    bundles=True,
)
COLUMNS = [ROW_DIVERSITY]
