"""How a measure becomes a column of the report. Each family's module ends with a list of these."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ..graph import AttentionGraph


@dataclass(frozen=True)
class ByRow:
    """A measure that is a function of sums over rows, and so can be estimated from a sample of them.

    `terms` has one line for each row of the graph. The measure is `combine` of its column totals,
    by default the first over the second, and has no value (for `reason`) where that divides by zero.
    """

    terms: Callable[[AttentionGraph], np.ndarray]
    reason: str
    combine: Callable[[np.ndarray], Any] = lambda totals: totals[0] / totals[1]

    def __call__(self, graph: AttentionGraph) -> float:
        with np.errstate(all="ignore"):
            value = float(self.combine(self.terms(graph).sum(axis=0)))
        if not np.isfinite(value):
            raise UndefinedError(self.reason)
        return value

    def interval(self, graph: AttentionGraph) -> tuple[float, float]:
        """A 95% bootstrap interval over the graph's sampled rows."""
        terms = self.terms(graph)
        draws = np.random.default_rng(0).multinomial(len(terms), np.full(len(terms), 1 / len(terms)), 2000)
        with np.errstate(all="ignore"):
            low, high = np.nanquantile(self.combine((draws @ terms).T), [0.025, 0.975])
        return float(low), float(high)


@dataclass(frozen=True)
class Column:
    """`passes` is how often the measure reads the whole matrix: 0 if margins or sampled rows will do.

    `options` names the report's options that `measure` takes as keywords. One that `identifies` something
    is not averaged: it keeps what most rows agree on. One `of_input` does not depend on attention.
    `shown` says which text reports have room for it; CSV and JSON have all.
    """

    name: str
    meaning: str
    measure: Callable[..., Any]
    _: KW_ONLY
    baseline: bool = True
    shown: Literal["always", "if defined", "for one run", "never"] = "for one run"
    passes: int = 0
    options: tuple[str, ...] = ()
    kind: type = float
    identifies: bool = False
    of_input: bool = False
