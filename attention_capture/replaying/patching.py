"""Patches, as functions on the sites of any model: closed edges, a counterpart's messages and means."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.support.errors import UsageError

from ..recording.adapters import Options
from ..sites import Site
from .choices import chosen_heads
from .chosen_edges import Chosen, Numbering
from .engine import intervening
from .rerun import Rerun

Head = tuple[int, int]  # with its layer


class Patches:
    """The intervention that `closed=`, `patched=` and `averaged=` of `intervene` ask for, in that order."""

    def __init__(self, closed: Any, patched: Any, averaged: Any) -> None:
        self._closed = Chosen("closed", closed, takes_heads=False)
        self._patched = Chosen("patched", patched)
        self._averaged = Chosen("averaged", averaged, takes_edges=False)
        self._messages, self._means = Messages(self._patched), Means(self._averaged.all_heads)
        self._numbering = Numbering()

    def __call__(self, site: Site) -> Site:
        self._numbering.samples(site.graph)  # also of a call that has none of the edges
        site = close_edges(site, self._closed, self._numbering)
        if self._patched.all_heads:
            site = take_messages(site, self._patched, self._messages, self._numbering)
        return put_means(site, self._means)

    def learn(self, model: nn.Module, against: Any, options: Options) -> None:
        """Run the other inputs once, and keep what the patches take from them."""
        if (against is None) != (not self._patched.all_heads | self._averaged.all_heads):
            raise UsageError(
                "`against=` gives the inputs that `patched=` and `averaged=` take from: give both"
            )
        if against is None:
            return
        if isinstance(against, Rerun):
            model, against = against.module, against.run_unchanged
        if not callable(against) or isinstance(against, nn.Module):
            raise UsageError(
                "`against=` must be a function that runs the model, as in lambda: model(other), or a replay, "
                f"and not a {type(against).__name__}"
            )
        has_run = False

        def note(site: Site) -> Site:
            nonlocal has_run
            if not has_run:
                self.require_heads(engine.heads)
            has_run = True
            self._messages.note(site)
            self._means.note(site)
            return site

        with torch.no_grad(), intervening(model, note, options=options) as engine:
            against()
        if not has_run:
            raise UsageError("the function in `against=` did not call the model")
        if self._patched.all_heads:
            self._numbering.period = len(self._messages.sizes)

    def require_heads(self, heads_by_layer: Sequence[int]) -> None:
        for chosen in (self._closed, self._patched, self._averaged):
            chosen_heads(chosen.all_heads, heads_by_layer)

    def require_all_met(self) -> None:
        self._closed.require_all_met()
        self._patched.require_all_met()
        if self._patched.all_heads:
            self._messages.require_all_used(self._numbering)


def close_edges(site: Site, edges: Chosen, numbering: Numbering) -> Site:
    """The messages of the single edges are dropped. The other weights of a row stay as they are."""
    index = edges.in_site(site, numbering)
    if index is None:
        return site
    weights = site.weights().clone()
    weights[index] = 0
    return site.with_weights(weights)


def put_means(site: Site, means: "Means") -> Site:
    return _with_heads(site, means.heads, lambda head, own: means.of(head).to(own).expand_as(own))


def take_messages(site: Site, patched: Chosen, theirs: "Messages", numbering: Numbering) -> Site:
    """A query that the counterpart lacks, such as a generated token, keeps its own."""
    theirs.require_sizes(numbering, site)

    def rows(head: Head, rest: Tensor) -> Tensor:
        given, is_given = theirs.to_queries(head, *numbering.of(site.graph, site.nodes.queries), like=rest)
        own = site.mixed()[:, head[1] - site.heads.start]
        return torch.where(is_given, given if head in patched.heads else rest + given, own)

    return _with_heads(close_edges(site, patched, numbering), patched.all_heads, rows)


def _with_heads(site: Site, heads: set[Head], rows: Callable[[Head, Tensor], Tensor]) -> Site:
    """The site with `rows(head, its mixed rows)` in the place of each of these heads."""
    if not (chosen := _columns(site, heads)):
        return site
    mixed = list(site.mixed().unbind(1))
    for column, head in chosen:
        mixed[column] = rows(head, mixed[column])
    return site.with_mixed(torch.stack(mixed, 1))


def _columns(site: Site, heads: set[Head]) -> list[tuple[int, Head]]:
    """Those of the heads that the site has, each with its place on the site's axis of heads."""
    return [(column, (site.layer, h)) for column, h in enumerate(site.heads) if (site.layer, h) in heads]


class Means:
    """The mean output of some heads, over all queries of the sites that it is shown."""

    def __init__(self, heads: set[Head]) -> None:
        self.heads, self._sums, self._counts = heads, dict[Head, Tensor](), defaultdict[Head, int](int)

    def note(self, site: Site) -> None:
        if chosen := _columns(site, self.heads):
            mixed, is_node = site.mixed().cpu(), torch.from_numpy(site.nodes.queries >= 0)
            for column, head in chosen:
                self._sums[head] = self._sums.get(head, 0) + mixed[:, column][is_node].double().sum(0)
                self._counts[head] += int(is_node.sum())

    def of(self, head: Head) -> Tensor:
        return (self._sums[head] / self._counts[head]).float()


class Messages:
    """What the chosen heads and edges of a counterpart bring to each query, by its sample and position."""

    def __init__(self, chosen: Chosen) -> None:
        self._chosen, self._numbering = chosen, Numbering()
        self._rows = defaultdict[Head, dict[tuple[int, int], Tensor]](dict)

    @property
    def sizes(self) -> list[int]:
        return self._numbering.sizes

    def note(self, site: Site) -> None:
        samples, places = self._numbering.of(site.graph, site.nodes.queries)
        if not (chosen := _columns(site, self._chosen.all_heads)):
            return
        whole = site.mixed()
        of_edges = torch.zeros_like(whole)
        if (index := self._chosen.in_site(site, self._numbering)) is not None:
            own = site.weights()
            weights = torch.zeros_like(own)
            weights[index] = own[index]
            of_edges = site.mix(weights)
        queries = list(zip(samples[samples >= 0].tolist(), places[samples >= 0].tolist(), strict=True))
        for column, head in chosen:
            rows = (whole if head in self._chosen.heads else of_edges)[:, column]
            self._rows[head].update(zip(queries, rows.cpu()[torch.from_numpy(samples >= 0)], strict=True))

    def to_queries(
        self, head: Head, samples: np.ndarray, places: np.ndarray, like: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A row for each query, and whether the counterpart has one."""
        queries = zip(samples.ravel().tolist(), places.ravel().tolist(), strict=True)
        found = [self._rows[head].get(query) for query in queries]
        nothing = like.new_zeros(like.shape[-1], device="cpu")
        rows = torch.stack([nothing if row is None else row for row in found]).to(like).view(like.shape)
        is_given = torch.tensor([row is not None for row in found], device=like.device)
        return rows, is_given.view(*samples.shape, 1)

    def require_sizes(self, numbering: Numbering, site: Site) -> None:
        for sample in numbering.samples(site.graph):
            own, other = numbering.sizes[sample], self.sizes[sample % len(self.sizes)]
            if own != other:
                raise UsageError(
                    f"sample {sample} has {own} nodes, and its counterpart in `against=` has {other}"
                )

    def require_all_used(self, numbering: Numbering) -> None:
        own, theirs = len(numbering.sizes), len(self.sizes)
        if own % theirs:
            raise UsageError(f"the model ran on {own} samples, and `against=` has {theirs} counterparts")
