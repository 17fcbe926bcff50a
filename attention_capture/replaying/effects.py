"""The effect of every edge on a score: the gradient by its gate, averaged as all gates go from 0 to 1."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import count, repeat

import numpy as np
import torch
from torch import Tensor

from attngraph_store.records.effects import ADDS_UP, FoundEffects, Gates, Strongest, edge_list, rounding_of
from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.progress import track

from ..devices import apart_from_caller
from ..sites import Lines, Site
from .batch import RerunBatch
from .gates import BareWeights, EdgeMessages, MeanMessages, are_alike, gated, gated_weights, hears_non_nodes
from .scores import Scored

_STEPS = (4, 12, 36)  # tried in turn, until the effects add up
_NO_GRADIENT = (
    "the score has no gradient by attention: compute it from the model's output with torch, without "
    "item(), detach(), argmax or a comparison, and see that the model does not run under torch.no_grad itself"
)


class GatedModel:
    """What `attngraph_store.records.effects.Gated` asks for."""

    def __init__(
        self,
        scored: Sequence[Scored],
        closed: str | Sequence[RerunBatch],
        heads: Sequence[int],
        bounds: np.ndarray,
        score_name: str,
        nodes: np.ndarray | None = None,
    ) -> None:
        """`closed` is "zero", "mean", or a counterpart for each batch. `bounds` are those of the samples."""
        self._scored, self._closed, self._bounds = scored, closed, bounds
        self._first_heads = np.cumsum([0, *heads])
        self._latest: _GatedPass | None = None
        self.score_name, self.nodes = score_name, nodes
        self.open_scores = np.concatenate([_by_sample(each.unchanged, each.batch) for each in scored])
        firsts = [each.batch.samples.start + np.arange(each.unchanged.size) for each in scored]
        self.score_starts, self.pass_starts = np.concatenate(firsts), np.array([each[0] for each in firsts])

    @apart_from_caller()
    def effects(self, steps: int | None, most_edges: int) -> FoundEffects:
        parts = []
        for number in track(range(len(self._scored)), "explaining"):
            parts.append(self._pass(number).effects(_STEPS if steps is None else [steps], most_edges))
        return FoundEffects(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @apart_from_caller()
    def scores(self, trials: Sequence[Gates]) -> np.ndarray:
        scores, work = np.tile(self.open_scores, (len(trials), 1)), []
        for number, batch in enumerate(each.batch for each in self._scored):
            work += [(number, row) for row, trial in enumerate(trials) if _closes_any(trial, batch)]
        for number, row in track(work, "closing edges"):
            batch = self._scored[number].batch
            scores[row, batch.samples] = _by_sample(
                self._pass(number).scores(_within(trials[row], batch)), batch
            )
        return scores

    def _pass(self, number: int) -> "_GatedPass":
        """Only one batch's closed messages are held at a time."""
        scored = self._scored[number]
        if self._latest is None or self._latest.scored is not scored:
            self._latest, samples = None, scored.batch.samples
            closed = self._closed if isinstance(self._closed, str) else self._closed[number]
            bounds = self._bounds[samples.start : samples.stop + 1] - scored.batch.nodes.start
            self._latest = _GatedPass(scored, closed, self._first_heads, bounds)
        return self._latest


def _by_sample(scores: np.ndarray, batch: RerunBatch) -> np.ndarray:
    samples = batch.samples.stop - batch.samples.start
    return scores if scores.ndim else np.full(samples, scores / samples)


def _is_inside(edges: np.ndarray, batch: RerunBatch) -> np.ndarray:
    return (batch.nodes.start <= edges["query"]) & (edges["query"] < batch.nodes.stop)


def _closes_any(gates: Gates, batch: RerunBatch) -> bool:
    return not gates.heads[batch.samples].all() or bool(_is_inside(gates.flipped, batch).any())


def _within(gates: Gates, batch: RerunBatch) -> Gates:
    return Gates(
        gates.heads[batch.samples],
        _shifted(gates.flipped[_is_inside(gates.flipped, batch)], -batch.nodes.start),
    )


def _shifted(edges: np.ndarray, by: int) -> np.ndarray:
    edges["query"] += by
    edges["key"] += by
    return edges


class _GatedPass:
    """One batch, whose nodes count from 0. Its sites are known by the order in which they come."""

    def __init__(
        self, scored: Scored, closed: str | RerunBatch, first_heads: np.ndarray, bounds: np.ndarray
    ) -> None:
        self.scored, self._first_heads, self._bounds = scored, first_heads, bounds
        self._closed, self._has_non_nodes = list[EdgeMessages](), dict[int, bool]()
        self._is_by_weights = False
        self._counterpart = np.full(scored.unchanged.shape, np.nan)

        def keep(site: Site) -> Site:
            self._closed.append(MeanMessages(site) if closed == "mean" else EdgeMessages(site, frozen=True))
            return site

        with torch.no_grad():
            if closed == "mean":
                scored.of(scored.batch, keep)
            elif closed != "zero":
                self._counterpart = _as_array(scored.of(closed, keep))

    @torch.no_grad()
    def scores(self, gates: Gates) -> np.ndarray:
        try:
            scores = self._run(gates, lambda site, _, mixed: mixed)
        except AttngraphError:
            # A layer that applies its weights twice, or is read through an Adapter, takes only other weights.
            if self._closed or self._is_by_weights:
                raise
            self._is_by_weights = True
            return self.scores(gates)
        return _as_array(scores)

    def effects(self, steps: Sequence[int], most_edges: int) -> FoundEffects:
        """With the first number of `steps` at which they add up, or else the last."""
        unchanged, batch = self.scored.unchanged, self.scored.batch
        closed = self.scores(self._all_gates(0))
        for number in steps:
            tally = _Tally(self._bounds, self._first_heads, most_edges)
            for place, sums in enumerate(track(self._integrate(number), "summing effects")):
                for rows, effects in sums.blocks(self._closed[place] if self._closed else None):
                    tally.add(sums, rows, effects)
            totals = tally.heads.sum(axis=1) if unchanged.ndim else tally.heads.sum()
            allowed = ADDS_UP * np.abs(unchanged - closed) + rounding_of(unchanged, closed)
            if np.abs(totals - (unchanged - closed)).sum() <= allowed.sum():
                break
        return FoundEffects(
            _shifted(tally.strongest.edges(), batch.nodes.start),
            _by_sample(closed, batch),
            _by_sample(self._counterpart, batch),
            tally.heads,
            tally.sizes,
            tally.as_query,
            tally.as_key,
            np.full(len(tally.heads), number),
        )

    def _integrate(self, steps: int) -> list["_SiteSums"]:
        """By Gauss and Legendre's rule, which never takes the ends, where a norm of zeros has no gradient."""
        places, shares = np.polynomial.legendre.leggauss(steps)
        sums: list[_SiteSums] = []
        for step in track(range(steps), "taking gradients"):
            found = self._gradients((places[step] + 1) / 2)
            sums = sums or [_SiteSums(site, own, steps) for site, own, _ in found]
            if len(found) != len(sums) or not all(
                are_alike(x.nodes, y[0].nodes) for x, y in zip(sums, found, strict=True)
            ):
                raise AttngraphError(
                    "the model attends along other edges once its gates close, so they cannot be compared"
                )
            for each, (_, own, gradient) in zip(sums, found, strict=True):
                each.add(own, gradient * (shares[step] / 2))
        return sums

    def _gradients(self, gate: float) -> list[tuple[Site, EdgeMessages, Tensor]]:
        """Of the score by each site's mixed rows, with all gates at one value."""
        taps: list[tuple[Site, EdgeMessages, Tensor]] = []

        def tap(site: Site, own: EdgeMessages, mixed: Tensor) -> Tensor:
            taps.append((site, own, torch.zeros_like(mixed, requires_grad=True)))
            return mixed + taps[-1][2]

        with torch.enable_grad():
            scores = self._run(self._all_gates(gate), tap)
            if not scores.requires_grad:
                raise UsageError(_NO_GRADIENT)
            gradients = torch.autograd.grad(scores.sum(), [zeros for *_, zeros in taps], allow_unused=True)
        if all(gradient is None for gradient in gradients):
            raise UsageError(_NO_GRADIENT)
        return [
            (site, own, _precise(zeros.detach() if gradient is None else gradient))
            for (site, own, zeros), gradient in zip(taps, gradients, strict=True)
        ]

    def _all_gates(self, value: float) -> Gates:
        return Gates(np.full((len(self._bounds) - 1, self._first_heads[-1]), value))

    def _run(self, gates: Gates, finish: Callable[[Site, EdgeMessages, Tensor], Tensor]) -> Tensor:
        by_node = torch.from_numpy(np.repeat(gates.heads, np.diff(self._bounds), axis=0).astype(float))
        places, closed_messages = count(), iter(self._closed) if self._closed else repeat(None)

        def intervention(site: Site) -> Site:
            of_layer = by_node[:, self._first_heads[site.layer] :]
            if self._is_by_weights:
                bare = BareWeights(site)
                return site.with_weights(
                    finish(site, bare, gated_weights(site, bare, of_layer, gates.flipped))
                )
            place, closed, own = next(places), next(closed_messages, None), EdgeMessages(site)
            if self._closed and (closed is None or not are_alike(closed.nodes, site.nodes)):
                raise UsageError(
                    f"the counterpart has other edges or other padding in layer {site.layer}: "
                    "only the content of its nodes may differ"
                )
            if place not in self._has_non_nodes:
                self._has_non_nodes[place] = hears_non_nodes(own)
            mixed = gated(
                site, own, closed, of_layer, gates.flipped, has_non_nodes=self._has_non_nodes[place]
            )
            return site.with_mixed(finish(site, own, mixed))

        return self.scored.of(self.scored.batch, intervention)


def _precise(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _as_array(scores: Tensor) -> np.ndarray:
    array = scores.numpy(force=True) if scores.dtype == torch.float64 else scores.float().numpy(force=True)
    if not np.isfinite(array).all():
        raise AttngraphError("the score is not a finite number once gates are closed")
    return array.astype(np.float64)


class _SiteSums:
    """One site's effects, summed over the steps.

    Each step's are added up at once, unless that table would be larger than the steps' queries, keys, values
    and gradients. Then those are kept, and the effects are made from them by blocks of rows.
    """

    def __init__(self, site: Site, own: EdgeMessages, steps: int) -> None:
        self.layer, self.heads, self.nodes = site.layer, site.heads, site.nodes
        is_long = isinstance(site.nodes, Lines) and own.shape[-1] > 4 * steps * own.values.shape[-1]
        self._keeps_steps = is_long and not site.holds_weights
        self._steps: list[tuple[EdgeMessages, Tensor]] = []
        self._tables: dict[int, Tensor] = {}
        self._gradient = own.mixed.new_zeros(())

    @torch.no_grad()
    def add(self, own: EdgeMessages, gradient: Tensor) -> None:
        self.messages, self._gradient = own, self._gradient + gradient
        if self._keeps_steps:
            self._steps.append((own, gradient))
            return
        for number, rows in enumerate(own.blocks()):
            self._tables[number] = self._tables.get(number, 0) + own.dots(rows, gradient)

    @torch.no_grad()
    def blocks(self, closed: EdgeMessages | None) -> Iterator[tuple[slice, Tensor]]:
        for number, rows in enumerate(self.messages.blocks()):
            if not self._gradient[..., rows, :].any():  # the score does not hear these queries
                continue
            parts = (own.dots(rows, gradient) for own, gradient in self._steps)
            effects = reduce(torch.add, parts) if self._keeps_steps else self._tables.pop(number)
            yield rows, effects if closed is None else effects - closed.dots(rows, self._gradient)


class _Tally:
    """Exact totals over the blocks of effects of one batch, and the strongest edges among them."""

    def __init__(self, bounds: np.ndarray, first_heads: np.ndarray, most_edges: int) -> None:
        self._first_heads, self.strongest = first_heads, Strongest(bounds, most_edges)
        self._samples = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
        self.heads, self.sizes = np.zeros((2, len(bounds) - 1, first_heads[-1]))
        self.as_query, self.as_key = np.zeros((2, bounds[-1]))

    @torch.no_grad()
    def add(self, site: _SiteSums, rows: slice, effects: Tensor) -> None:
        queries, keys = site.messages.ends(rows)
        if effects.ndim == 2:  # each edge as a line of one query and one key
            effects, queries, keys = (each[..., None, None] for each in (effects, queries, keys))
        effects = effects.masked_fill((queries < 0) | (keys < 0), 0)
        queries, keys, sizes = queries[:, 0, :, 0].clamp(min=0), keys[:, 0, 0].clamp(min=0), effects.abs()
        by_query, sizes_by_query = (
            each.sum(dim=3).transpose(1, 2).numpy(force=True) for each in (effects, sizes)
        )
        if not np.isfinite(sizes_by_query).all():
            raise AttngraphError(f"the gradient of the score is not finite in layer {site.layer}")
        query_numbers, first = queries.numpy(force=True), self._first_heads[site.layer] + site.heads.start
        samples, columns = self._samples[query_numbers], slice(first, first + len(site.heads))
        np.add.at(self.heads[:, columns], samples, by_query)
        np.add.at(self.sizes[:, columns], samples, sizes_by_query)
        np.add.at(self.as_query, query_numbers, by_query.sum(axis=2))
        np.add.at(self.as_key, keys.numpy(force=True), effects.sum(dim=(1, 2)).numpy(force=True))

        floors = torch.as_tensor(self.strongest.floors[samples], device=sizes.device)
        line, head, row, column = (sizes > floors[:, None, :, None]).nonzero(as_tuple=True)
        found = (
            head + site.heads.start,
            queries[line, row],
            keys[line, column],
            effects[line, head, row, column],
        )
        self.strongest.add(edge_list(site.layer, *(each.numpy(force=True) for each in found)))
