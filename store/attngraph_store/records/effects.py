"""What `explain` asks of a model whose edges have gates, in plain arrays.

`attention_capture` answers and `netsci` asks. Nodes are numbered over the whole run. Where an array has a
column for each head, those of all layers lie side by side.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from .reruns import Task

CLOSED_STATES = ("zero", "mean")
EDGE = np.dtype([("layer", "i4"), ("head", "i4"), ("query", "i4"), ("key", "i4"), ("value", "f4")])

ADDS_UP = 0.1  # effects add up if their total is within this share of the gap in score
_ROUNDING = 1e-4  # of a score


def edge_list(layer: Any = (), head: Any = (), query: Any = (), key: Any = (), value: Any = 0) -> np.ndarray:
    """An array of `EDGE`, as long as `query`."""
    edges = np.empty(len(query), EDGE)
    for name, column in zip(EDGE.names or (), (layer, head, query, key, value), strict=True):
        edges[name] = column
    return edges


def strongest_first(edges: np.ndarray) -> np.ndarray:
    return edges[np.argsort(-np.abs(edges["value"]), kind="stable")]


def rounding_of(*scores: np.ndarray) -> np.ndarray:
    """The gap between these scores that could be rounding alone."""
    return _ROUNDING * np.abs(scores).max(axis=0)


class Strongest:
    """Of all the edges that it is given, it keeps the `most` with the largest absolute value in each sample.

    An edge that is no larger than its sample's `floors` need not be given.
    """

    def __init__(self, sample_bounds: np.ndarray, most: int) -> None:
        self._bounds, self._most = sample_bounds, most
        self.floors = np.zeros(len(sample_bounds) - 1, np.float32)
        self._parts, self._count = [edge_list()], 0

    def add(self, edges: np.ndarray) -> None:
        self._parts.append(edges)
        self._count += len(edges)
        if self._count > 2 * self._most * len(self.floors):
            self.edges()

    def edges(self) -> np.ndarray:
        edges = np.concatenate(self._parts)
        samples = self._bounds.searchsorted(edges["query"], side="right") - 1
        counts = np.bincount(samples, minlength=len(self.floors))
        if counts.max() > self._most:
            order, ends = np.argsort(samples, kind="stable"), counts.cumsum()
            sizes, is_kept = np.abs(edges["value"]), np.ones(len(edges), bool)
            for sample in np.flatnonzero(counts > self._most):
                own = order[ends[sample] - counts[sample] : ends[sample]]
                ranked = own[np.argpartition(sizes[own], -self._most)]
                is_kept[ranked[: -self._most]] = False
                self.floors[sample] = sizes[ranked[-self._most]]
            edges = edges[is_kept]
        self._parts, self._count = [edges], len(edges)
        return edges


@dataclass(frozen=True)
class Question:
    """What is explained. The fields are the keywords of `netsci.explain`."""

    against: Any = None
    target: int | str | None = None
    nodes: Any = None
    closed: str = "zero"


@dataclass(frozen=True)
class Gates:
    """`heads` is (samples, heads), and true where a head's edges are open, but for the `flipped` ones."""

    heads: np.ndarray
    flipped: np.ndarray = field(default_factory=edge_list)


@dataclass(frozen=True)
class FoundEffects:
    """The strongest `edges`, and totals over all edges.

    `closed` is each sample's score with all gates closed, and `counterpart` that of its counterpart, or NaN.
    `heads` and `sizes` are (samples, heads): the sums of the effects, and of their absolute values.
    `as_query` and `as_key` have an entry for each node, and `steps` one for each sample.
    """

    edges: np.ndarray
    closed: np.ndarray
    counterpart: np.ndarray
    heads: np.ndarray
    sizes: np.ndarray
    as_query: np.ndarray
    as_key: np.ndarray
    steps: np.ndarray


class Gated(Protocol):
    """A model and a score, with a gate on each edge.

    `open_scores` has one for each sample. Where a pass gives one number for several samples, they have equal
    parts of it, and `score_starts` holds only the first of them. `pass_starts` has the first sample of each
    pass. `score_name` says in words what the score is, and `nodes` is true for those chosen, or None.
    """

    open_scores: np.ndarray
    score_starts: np.ndarray
    pass_starts: np.ndarray
    score_name: str
    nodes: np.ndarray | None

    def effects(self, steps: int | None, most_edges: int) -> FoundEffects: ...

    def scores(self, trials: Sequence[Gates]) -> np.ndarray:
        """(trials, samples). Passes in which a trial leaves all gates open are not run for it."""


@runtime_checkable
class Explainable(Protocol):
    """What `attention_capture.rebuild` and `Recording.replay` give. `digest` is that of the run's file."""

    digest: str
    task: Task

    def gated(self, question: Question) -> Gated: ...
