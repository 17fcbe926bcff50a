"""Put the weights of an attention call on disk."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..finding import reasons
from ..finding.found import Found
from ..finding.reasons import UnreadableError
from ..finding.shared_tokens import as_pairs
from ..sites import Lines, Pairs
from ..spool import Spool, Spooled
from .passes import SHORTEST_FACTORED, Attention, Factors, SpooledPairs


class Keeper:
    """Spools attention calls. Layers mostly share their nodes and their prior, which are then kept once."""

    def __init__(self) -> None:
        self.spool = Spool()
        self._last_lines: Lines | None = None
        self._last_prior: tuple[Tensor, Spooled] | None = None

    def keep(self, found: Found) -> Attention:
        nodes = found.nodes
        if isinstance(nodes, Pairs):
            return self._on_edges(found, nodes)
        if found.shares_tokens:
            on_edges = as_pairs(found)
            assert isinstance(on_edges.nodes, Pairs)
            return self._on_edges(on_edges, on_edges.nodes, nodes.queries)
        prior: Spooled | str | None = found.plain_prior
        masks_padding = True
        if prior is None:
            values = found.prior()
            prior = self._prior(values)
            masks_padding = bool(values.sum((1, 2)).all()) or found.masks_padding()
        lines, (dense, is_broken) = self._lines(nodes), self._dense(found, nodes)
        attention = Attention(
            lines, found.heads, dense, prior, found.is_prior_assumed, found.padding, masks_padding
        )
        broken = None if is_broken is None else lines.queries[is_broken]
        return replace(attention, has_sink=found.has_sink, not_finite=broken)

    def _on_edges(self, found: Found, pairs: Pairs, lines: np.ndarray | None = None) -> Attention:
        nodes = SpooledPairs(
            pairs.queries, pairs.keys, self.spool.put(np.stack([pairs.rows, pairs.columns])), lines
        )
        weights, is_broken = _finite(found.weights(), (1,))
        broken = None if is_broken is None else pairs.queries[pairs.rows[is_broken]]
        prior = "even" if found.plain_prior else self._prior(found.prior().T[None])
        return Attention(
            nodes, found.heads, self._put(weights.T), prior, found.is_prior_assumed, not_finite=broken
        )

    def added(self, one: Attention, other: Attention) -> Attention | None:
        """Two softmaxes as one attention, if they run over other edges between the same nodes."""
        first, second = one.nodes, other.nodes
        if not (
            isinstance(first, SpooledPairs) and isinstance(second, SpooledPairs) and one.heads == other.heads
        ):
            return None
        edges = [first.edges.read(), second.edges.read()]
        are_alike = np.array_equal(first.queries, second.queries) and np.array_equal(first.keys, second.keys)
        if not are_alike or np.array_equal(edges[0], edges[1]):
            return None
        priors = [one.prior_on_edges(), other.prior_on_edges()]
        broken = [each.not_finite for each in (one, other) if each.not_finite is not None]
        heads = max(map(len, priors))
        prior = np.hstack([np.broadcast_to(each, (heads, each.shape[1])) for each in priors])
        return Attention(
            replace(first, edges=self.spool.put(np.hstack(edges))),
            one.heads,
            self.spool.put(np.hstack([one.weights_on_edges(), other.weights_on_edges()])),
            self.spool.put(prior[None]),
            one.is_prior_assumed or other.is_prior_assumed,
            not_finite=np.concatenate(broken) if broken else None,
        )

    def _dense(self, found: Found, lines: Lines) -> tuple[Spooled | Factors, np.ndarray | None]:
        factors = found.factors() if lines.keys.shape[1] >= SHORTEST_FACTORED else []
        if factors and all(each.sum().isfinite() for each in factors):
            return Factors(*map(self._put, factors)), None
        weights = found.weights()
        if not weights.min() >= 0:  # a query that may see no key has a row of NaN in some models
            weights = weights.masked_fill(weights.isnan() & ~(found.prior() > 0).any(-1, keepdim=True), 0)
        weights, is_broken = _finite(weights, (1, 3))
        return self._put(weights), is_broken

    def _put(self, tensor: Tensor) -> Spooled:
        return self.spool.put(tensor.float().numpy(force=True))

    def _lines(self, lines: Lines) -> Lines:
        last = self._last_lines
        if last is None or not (
            np.array_equal(last.queries, lines.queries) and np.array_equal(last.keys, lines.keys)
        ):
            is_self = np.array_equal(lines.queries, lines.keys)
            last = self._last_lines = Lines(lines.queries, lines.queries if is_self else lines.keys)
        return last

    def _prior(self, prior: Tensor) -> Spooled:
        for axis in (1, 0):
            first = prior.narrow(axis, 0, 1)
            if prior.shape[axis] > 1 and torch.equal(prior, first.expand_as(prior)):
                prior = first.clone()
        last = self._last_prior
        if last is None or last[0].device != prior.device or not torch.equal(last[0], prior):
            last = self._last_prior = prior, self._put(prior)
        return last[1]


def _finite(weights: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, np.ndarray | None]:
    """With zeros for what is not finite, and if anything is not, where that is along the other axes."""
    if not weights.numel() or (weights.min() >= 0 and weights.max().isfinite()):
        return weights, None
    is_finite = weights.isfinite()
    if (weights := weights.masked_fill(~is_finite, 0)).min() < 0:
        raise UnreadableError(reasons.NEGATIVE)
    return weights, (~is_finite).any(axes).numpy(force=True)
