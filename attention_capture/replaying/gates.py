"""A gate on each edge of a site. An open edge carries its own message, and a closed one another.

mixed[i] = sum over j of  gate[i, j] * own message + (1 - gate[i, j]) * closed message
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..sites import ALL, Lines, Pairs, Site

_BLOCK = 2**21  # weights


class EdgeMessages:
    """What the edges of one site carry: each weight times the value at its key.

    `rows` is a slice of the last axis but one of the weights, which runs over queries or over edges.
    """

    def __init__(self, site: Site, *, frozen: bool = False) -> None:
        """`frozen` ones are kept for other passes, as a counterpart's are."""
        self.nodes, self.weights, self.mixed = site.nodes, site.weights, site.mixed()
        self.values = site.values()
        if frozen:
            self.mixed, self.values = self.mixed.detach().clone(), self.values.detach()
        if isinstance(self.nodes, Pairs):
            self._queries = torch.as_tensor(self.nodes.rows, dtype=torch.long, device=self.mixed.device)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the weights."""
        if isinstance(self.nodes, Pairs):
            return len(self.nodes.rows), self.mixed.shape[1]
        return *self.mixed.shape[:3], self.nodes.keys.shape[1]

    def blocks(self) -> Iterator[slice]:
        if isinstance(self.nodes, Pairs):  # the model itself holds them all
            yield ALL
            return
        lines, heads, queries, keys = self.shape
        step = max(1, _BLOCK // (lines * heads * keys))
        yield from (slice(start, start + step) for start in range(0, queries, step))

    def ends(self, rows: slice) -> tuple[Tensor, Tensor]:
        """The query and the key of each weight, in shapes that broadcast to the weights."""
        queries, keys = self.nodes.ends()
        as_tensor = partial(torch.tensor, dtype=torch.long, device=self.mixed.device)
        return as_tensor(queries[..., rows, :]), as_tensor(keys)

    def dots(self, rows: slice, gradient: Tensor) -> Tensor:
        """Each message's product with the gradient of its query's mixed row."""
        values = self.values.to(gradient.dtype)
        if isinstance(self.nodes, Pairs):
            return self.weights(rows) * (gradient[self._queries] * values).sum(dim=2)
        return self.weights(rows) * (gradient[:, :, rows] @ values.mT)

    def sums(self, rows: slice, factors: Tensor) -> Tensor:
        """What the queries of these rows get if each message is scaled by a factor."""
        weights = self.weights(rows) * factors
        values = self.values.to(weights.dtype)
        return (
            self._at_queries(weights[..., None] * values)
            if isinstance(self.nodes, Pairs)
            else weights @ values
        )

    def _at_queries(self, by_edge: Tensor) -> Tensor:
        return by_edge.new_zeros(len(self.mixed), *by_edge.shape[1:]).index_add(0, self._queries, by_edge)


class MeanMessages(EdgeMessages):
    """Each edge keeps its weight, and carries its query's mean value under the prior."""

    def __init__(self, site: Site) -> None:
        super().__init__(site, frozen=True)
        self._means = site.without_content().mixed()
        ones = self.mixed.new_ones(())
        self.mixed = torch.cat([self.sums(rows, ones) for rows in self.blocks()], dim=-2)

    def dots(self, rows: slice, gradient: Tensor) -> Tensor:
        by_query = (gradient * self._means).sum(dim=-1)
        is_on_edges = isinstance(self.nodes, Pairs)
        return self.weights(rows) * (by_query[self._queries] if is_on_edges else by_query[:, :, rows, None])

    def sums(self, rows: slice, factors: Tensor) -> Tensor:
        weights = self.weights(rows) * factors
        if isinstance(self.nodes, Pairs):
            return self._at_queries(weights)[..., None] * self._means
        return weights.sum(dim=3, keepdim=True) * self._means[:, :, rows]


class BareWeights(EdgeMessages):
    """For a site whose mixed rows cannot be replaced. Its weights stand in for them."""

    def __init__(self, site: Site) -> None:
        self.nodes, self.weights = site.nodes, site.weights
        self.mixed = self.values = site.weights()

    def dots(self, rows: slice, gradient: Tensor) -> Tensor:
        return self.weights(rows) * gradient[..., rows, :]


def are_alike(one: Lines | Pairs, other: Lines | Pairs) -> bool:
    """Whether two sites have the same edges in the same places."""
    return type(one) is type(other) and all(map(np.array_equal, one.ends(), other.ends()))


@torch.no_grad()
def hears_non_nodes(messages: EdgeMessages) -> bool:
    """Whether a node gives weight to a key that is none, as with the `bias_k` of `nn.MultiheadAttention`."""
    if messages.nodes.keys.min(initial=0) >= 0:
        return False
    return any(
        bool((messages.weights(rows) * _from_non_nodes(messages, rows) > 0).any())
        for rows in messages.blocks()
    )


def _from_non_nodes(messages: EdgeMessages, rows: slice) -> Tensor:
    queries, keys = messages.ends(rows)
    return (queries >= 0) & (keys < 0)


def gated(
    site: Site,
    own: EdgeMessages,
    closed: EdgeMessages | None,
    gates: Tensor,
    flipped: np.ndarray | None = None,
    *,
    has_non_nodes: bool = False,
) -> Tensor:
    """What the site's queries get. With no `closed` messages, a closed edge carries nothing.

    `gates` is (nodes, heads of the layer), and holds for all edges of that query but the `flipped` ones: an
    array of `EDGE`, whose gates are 1 less that. What is no edge between nodes is always open.
    """
    mixed = own.mixed
    gate = _by_query(site, gates, mixed)
    result = mixed * gate if closed is None else torch.lerp(closed.mixed.to(mixed), mixed, gate)

    def opened(chosen: Callable[[slice], Tensor | None]) -> Tensor:
        """What the queries gain as these edges go from closed to open."""
        parts = []
        for rows in own.blocks():
            if (factors := chosen(rows)) is None:
                parts.append(torch.zeros_like(mixed[..., rows, :]))
            else:
                parts.append(own.sums(rows, factors) - (0 if closed is None else closed.sums(rows, factors)))
        return torch.cat(parts, dim=-2).to(mixed)

    if has_non_nodes:
        result = result + (1 - gate) * opened(lambda rows: _from_non_nodes(own, rows))
    if flipped is not None and (listed := _Listed(site, own, flipped)).count:
        result = result + (1 - 2 * gate) * opened(listed.among)
    return result


def gated_weights(site: Site, own: BareWeights, gates: Tensor, flipped: np.ndarray) -> Tensor:
    """The weights under the gates of `gated`, where a closed edge carries nothing."""
    gate = _by_query(site, gates, own.mixed)
    gate = gate if isinstance(site.nodes, Lines) else gate[site.nodes.rows, :, 0]
    if (is_listed := _Listed(site, own, flipped).among(ALL)) is not None:
        gate = torch.where(is_listed, 1 - gate, gate)
    return own.mixed * torch.where(_from_non_nodes(own, ALL), 1, gate)


def _by_query(site: Site, gates: Tensor, like: Tensor) -> Tensor:
    """In a shape that broadcasts to the mixed rows. Padding takes an added last row, which is open."""
    by_node = F.pad(gates[:, site.heads.start : site.heads.stop].to(like), (0, 0, 0, 1), value=1)
    gate = by_node[torch.tensor(site.nodes.queries, device=like.device)]
    return (gate.transpose(1, 2) if isinstance(site.nodes, Lines) else gate)[..., None]


class _Listed:
    """Those edges of a list that belong to a site's layer and heads."""

    def __init__(self, site: Site, messages: EdgeMessages, edges: np.ndarray) -> None:
        heads = edges["head"] - site.heads.start
        is_own = (edges["layer"] == site.layer) & (heads >= 0) & (heads < len(site.heads))
        edges, self._messages, self._size = edges[is_own], messages, site.graph.size
        pairs, places = np.unique(
            edges["query"].astype(np.int64) * self._size + edges["key"], return_inverse=True
        )
        table = np.zeros((len(pairs), len(site.heads)), bool)
        table[places, heads[is_own]] = True
        self.count, self._queries = len(edges), np.unique(edges["query"])
        self._pairs, self._heads = (
            torch.as_tensor(part, device=messages.mixed.device) for part in (pairs, table)
        )

    def among(self, rows: slice) -> Tensor | None:
        """True for each weight of these rows that is listed. None if their queries have no listed edge."""
        if not np.isin(self._messages.nodes.ends()[0][..., rows, :], self._queries).any():
            return None
        queries, keys = self._messages.ends(rows)
        pairs = torch.where((queries >= 0) & (keys >= 0), queries * self._size + keys, -1).squeeze(1)
        places = torch.searchsorted(self._pairs, pairs).clamp(max=len(self._pairs) - 1)
        return (self._heads[places] & (self._pairs[places] == pairs)[..., None]).movedim(-1, 1)
