"""Measures that are sums over rows, and so can be estimated from a sample of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from attngraph_store.matrices.matrix import Block, Rows
from attngraph_store.support.errors import UndefinedError

from ..core.graph import Graph
from ..core.undefined import require

_BOOTSTRAP_DRAWS = 2000


def row_terms(
    graph: Graph, of_block: Callable[[Rows, Block], Sequence[np.ndarray]], *, dense: bool = False
) -> np.ndarray:
    """Several values for each row, as (values, rows). `of_block` gives them for the rows of one block."""
    parts = [np.broadcast_arrays(*of_block(rows, block)) for rows, block in graph.blocks(dense=dense)]
    return np.concatenate([np.array(part, np.float64) for part in parts], axis=-1)


@dataclass(frozen=True)
class ByRow:
    """`combine` of the totals of some `terms` over the rows: by default, the first total over the second.

    It has no value, for `reason`, where that divides by zero.
    """

    terms: Callable[[Graph], np.ndarray]
    reason: str
    combine: Callable[[np.ndarray], Any] = lambda totals: totals[0] / totals[1]

    def __call__(self, graph: Graph) -> Any:
        with np.errstate(all="ignore"):
            value = self.combine(self.terms(graph).sum(axis=-1))
        require(np.isfinite(value), self.reason)
        return value

    def interval(self, graph: Graph) -> tuple[float, float]:
        """A 95% bootstrap interval over the graph's sampled rows."""
        terms = self.terms(graph)
        rows = terms.shape[-1]
        draws = np.random.default_rng(0).multinomial(rows, np.full(rows, 1 / rows), _BOOTSTRAP_DRAWS)
        with np.errstate(all="ignore"):
            low, high = np.nanquantile(self.combine(terms @ draws.T), [0.025, 0.975])
        return float(low), float(high)


def require_all_rows(graph: Graph) -> None:
    if graph.provenance.get("readout_only"):
        raise UndefinedError("the influence on a prediction about a whole graph is one row, the readout's")
    if graph.provenance.get("sampled_rows"):
        raise UndefinedError("it needs the influence on all nodes, which verify --rows measures")
