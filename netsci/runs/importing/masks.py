"""The mask of imported attention: the one that the user states, or the one that its zeros show.

A zero may also be a weight too small for its type, or part of a matrix written by hand. Taken for a mask,
such zeros would move into the prior the very pattern that is to be measured. So they count only with some
evidence, which docs/reference/input-files.md lists.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Matrix, SparseMatrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Record
from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import log
from attngraph_store.support.resources import require_memory
from attngraph_store.support.text import counted

from ...core.blocks import entries_at
from .summary import LayerSummary

MASKS = ("causal", "graph", "zeros", "none")
_MOST_DOUBT = 0.1  # weights that may have underflowed, as a share of the zeros or of the other weights
_MOST_SINKS = 4  # attention that goes to so few nodes is saturated: no mask hides all the others
_FEWEST_AT_EDGE = 4  # rows that reach a window's edge
_BYTES_A_PAIR = 24
_NAMES = {"causal": "causal", "graph": "the input graph's edges", "stored": "a window or another pattern"}


def with_priors(record: Record, summaries: Sequence[LayerSummary], mask: str | None) -> Record:
    """The same record, each layer with the prior of its mask."""
    layers = [
        _Zeros(layer.heads, summary, record.graph)
        for layer, summary in zip(record.layers, summaries, strict=True)
    ]
    if mask is None:
        priors = [replace(prior, assumed=True) for prior in _inferred(layers)]
        _announce(priors)
    elif mask == "zeros":
        priors = [layer.prior_of(layer.pattern) for layer in layers]
    else:
        _require_within(layers, mask)
        priors = [Prior("uniform" if mask == "none" else mask)] * len(layers)
    return replace(
        record, layers=[replace(old, prior=prior) for old, prior in zip(record.layers, priors, strict=True)]
    )


@dataclass(frozen=True)
class _Window:
    """Each query sees the keys of its sample from `behind` places before it to `ahead` places after."""

    graph: InputGraph
    behind: int
    ahead: int

    @cached_property
    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """Each query's first key, and its number of keys."""
        queries, sizes = np.arange(self.graph.size), self.graph.sample_sizes
        starts = np.repeat(self.graph.sample_starts, sizes)
        first = np.maximum(starts, queries - self.behind)
        return first, np.minimum(starts + np.repeat(sizes, sizes), queries + self.ahead + 1) - first

    @property
    def pairs(self) -> int:
        return int(self.spans[1].sum())

    def prior(self) -> Prior:
        if self.pairs == _Window(self.graph, self.graph.size, self.graph.size).pairs:
            return Prior("uniform")
        if not self.ahead and self.pairs == _Window(self.graph, self.graph.size, 0).pairs:
            return Prior("causal")
        _require_room(self.pairs)
        first, counts = self.spans
        indptr = np.append(0, counts.cumsum())
        return _even_over(indptr, np.arange(self.pairs) + np.repeat(first - indptr[:-1], counts))


@dataclass(frozen=True)
class _Zeros:
    """What one layer's zeros say."""

    heads: Sequence[Matrix]
    summary: LayerSummary
    graph: InputGraph

    @cached_property
    def pattern(self) -> sparse.csr_array:
        """True where some head has a weight."""
        _require_room(self.summary.fullest.weights)
        union = sparse.csr_array(self.heads[0].shape, dtype=bool)
        for head in self.heads:
            union += sparse.vstack([sparse.csr_array(block > 0) for _, block in head.blocks()], format="csr")
        union.sort_indices()
        return union

    @cached_property
    def window(self) -> _Window:
        """The narrowest that holds every weight."""
        return _Window(self.graph, int(self.summary.behind.max()), int(self.summary.ahead.max()))

    @property
    def is_saturated(self) -> bool:
        """Each query has a single key, or all have the same few."""
        keys = np.count_nonzero(self.summary.is_attended)
        if keys <= min(_MOST_SINKS, self.graph.size / 2):
            return True
        fullest = self.summary.fullest
        return fullest.weights == fullest.queries and np.diff(self.pattern.indptr).max() <= 1

    def lies_within(self, mask: str, least: float = 0) -> bool:
        """Whether the mask allows every weight above `least`."""
        for head in self.heads:
            for rows, block in head.blocks():
                queries, keys = (block > least).nonzero()
                queries = queries + rows.start
                if mask == "causal":
                    is_allowed = keys <= queries
                else:
                    is_allowed = entries_at(self.graph.neighborhood, queries, keys)
                if not is_allowed.all():
                    return False
        return True

    def prior_of(self, pattern: sparse.csr_array) -> Prior:
        if pattern.nnz == self.window.pairs:
            return self.window.prior()
        return _even_over(pattern.indptr, pattern.indices)

    def prior(self, *, recurs: bool) -> Prior:
        """`recurs` is true if another layer's fullest head has the same zeros as this one's."""
        fullest = self.summary.fullest
        everything = _Window(self.graph, self.graph.size, self.graph.size)
        if fullest.weights == everything.pairs:
            return Prior("uniform")
        neighbors = 0 if self.graph.edges is None else self.graph.neighborhood.nnz
        is_on_graph = fullest.weights <= neighbors and self.lies_within("graph")
        if is_on_graph and fullest.weights == neighbors:
            return Prior("graph")
        if self._is_confirmed(recurs):
            if fullest.weights == self.window.pairs:
                return self.window.prior()
            # With underflow, heads lose different weights, and keep some that are nearly as small.
            most_doubt = _MOST_DOUBT * min(fullest.weights, self.window.pairs - fullest.weights)
            if (
                fullest.faint <= most_doubt
                and fullest.faint + self.pattern.nnz - fullest.weights <= most_doubt
            ):
                return self.prior_of(self.pattern)
        if is_on_graph:
            return Prior("graph")
        behind, ahead = (self._edge(reach) for reach in (self.summary.behind, self.summary.ahead))
        return _Window(self.graph, behind, ahead if self.window.ahead else 0).prior()

    def _is_confirmed(self, recurs: bool) -> bool:
        """Whether anything suggests that the fullest head's zeros are not its own choice."""
        fullest, *others = self.summary.by_fullness
        if others and (2 * others[0].weights > fullest.weights or others[0].faint):
            return True
        if fullest.weights == self.window.pairs:
            return True
        if fullest.faint or fullest.is_even:  # as blocks written by hand are, and a graph's random walk
            return False
        return recurs or (bool(self.pattern.diagonal().all()) and not (self.pattern != self.pattern.T).nnz)

    def _edge(self, reach: np.ndarray) -> int:
        """Underflow frays a window's inside, but many rows still end right at its edge, and none beyond."""
        farthest = int(reach.max())
        could_reach = np.maximum(0, self.graph.sample_sizes - farthest).sum()
        is_sharp = np.count_nonzero(reach == farthest) >= max(_FEWEST_AT_EDGE, could_reach / 4)
        return farthest if is_sharp and self.summary.fullest.faint else self.graph.size


def _inferred(layers: Sequence[_Zeros]) -> list[Prior]:
    outlines = Counter(layer.summary.fullest.outline for layer in layers)
    priors = [
        None if layer.is_saturated else layer.prior(recurs=outlines[layer.summary.fullest.outline] > 1)
        for layer in layers
    ]
    # A saturated layer shows no mask, so it takes the model's, if the others agree on one that it obeys.
    kinds = {prior.kind for prior in priors if prior is not None}
    if "stored" in kinds and not any(layer.window.ahead for layer in layers):
        kinds = {"causal"}
    shared = kinds.pop() if kinds in ({"causal"}, {"graph"}) else "uniform"
    return [
        prior or Prior(shared if shared != "uniform" and layer.lies_within(shared) else "uniform")
        for layer, prior in zip(layers, priors, strict=True)
    ]


def _announce(priors: Sequence[Prior]) -> None:
    layers = defaultdict(list)
    for number, prior in enumerate(priors):
        if prior.kind != "uniform":
            layers[_NAMES[prior.kind]].append(number)
    if layers:
        found = "; ".join(f"{name} in {counted(len(own), 'layer')}" for name, own in layers.items())
        log.info('the zeros show a mask: %s. If the model had none, pass `mask="none"`', found)


def _require_within(layers: Sequence[_Zeros], mask: str) -> None:
    """A wrong mask would give wrong baselines without any other sign."""
    for number, layer in enumerate(layers):
        if mask != "none" and not layer.lies_within(mask, 1e-6):
            suspects = "the mask, the direction of the edges" if mask == "graph" else "the mask"
            raise UsageError(
                f"layer {number} attends to pairs that the {mask} mask forbids: check {suspects}, "
                "that rows are queries, and that padding is named or removed"
            )


def _require_room(pairs: int) -> None:
    require_memory(_BYTES_A_PAIR * pairs, "reading a mask from the zeros", "state it with `mask=`")


def _even_over(indptr: np.ndarray, keys: np.ndarray) -> Prior:
    counts = np.diff(indptr)
    shares = np.repeat((1 / np.maximum(counts, 1)).astype(np.float32), counts)
    return Prior("stored", heads=[SparseMatrix(indptr, keys.astype(np.int32), shares[None], 0)])
