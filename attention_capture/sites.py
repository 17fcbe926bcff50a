"""A site is a place where attention weights meet their values. Every intervention is a function on sites.

Built-in layers offer their sites themselves, and the tracer finds them in any other model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior

ALL = slice(None)


@dataclass(frozen=True)
class Lines:
    """The nodes of dense attention. A line is a sentence, a graph of a padded batch or a window.

    `queries` and `keys` hold a row of nodes for each line.
    """

    queries: np.ndarray
    keys: np.ndarray

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The query and the key of each weight, in shapes that broadcast to the weights."""
        return self.queries[:, None, :, None], self.keys[:, None, None]


@dataclass(frozen=True)
class Pairs:
    """The nodes of attention on edges.

    `queries` and `keys` hold all nodes at either end, and `rows` and `columns` pick each edge's.
    """

    queries: np.ndarray
    keys: np.ndarray
    rows: np.ndarray
    columns: np.ndarray

    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        return self.queries[self.rows, None], self.keys[self.columns, None]


class Site(ABC):
    """One product of weights with values. Nothing is computed until it is asked for.

    |           | on `Lines`                     | on `Pairs`              |
    | `weights` | (lines, heads, queries, keys)  | (edges, heads)          |
    | `values`  | (lines, heads, keys, width)    | (edges, heads, width)   |
    | `mixed`   | (lines, heads, queries, width) | (queries, heads, width) |

    `nodes` are numbered as in `graph`, which holds the samples of the running pass, and padding is -1.
    `heads` has the numbers of the site's heads in its `layer`. A layer may have several sites, each with some
    of its heads or samples. A site is never changed: the methods from `with_weights` on give a new one.
    """

    has_sink = False  # part of each row went to columns that are not among the keys
    holds_weights = False  # they are all in memory anyway, so asking for them by rows saves nothing
    is_patched = False  # `mixed` is no longer the product of `weights` and `values`

    def __init__(self, graph: InputGraph, nodes: Lines | Pairs, layer: int, heads: range) -> None:
        self.graph, self.nodes, self.layer, self.heads = graph, nodes, layer, heads

    @abstractmethod
    def weights(self, rows: slice = ALL) -> Tensor:
        """Those of some queries of each line, or of some edges."""

    @abstractmethod
    def prior(self) -> Tensor:
        """The weights with the content logits at zero. They need only broadcast to the weights' shape."""

    @abstractmethod
    def values(self) -> Tensor: ...

    def mixed(self) -> Tensor:
        """What each query gets. The model goes on with this."""
        return self.mix(self.weights())

    def mix(self, weights: Tensor) -> Tensor:
        """What each query would get under these weights."""
        values = self.values().to(weights.dtype)
        return weights @ values if isinstance(self.nodes, Lines) else self._sums(weights[..., None] * values)

    def factors(self) -> list[Tensor]:
        """Scaled queries and keys, if the weights are the softmax of their product with no mask or bias."""
        return []

    def stated_prior(self) -> Prior | None:
        """The prior as a run file describes it, if the layer itself knows that."""
        return None

    def with_weights(self, weights: Tensor) -> "Site":
        return _Changed(self, lambda rows: weights[..., rows, :], lambda: self.mix(weights), False)

    def with_mixed(self, mixed: Tensor) -> "Site":
        return _Changed(self, self.weights, lambda: mixed, True)

    def without_content(self) -> "Site":
        own = self.weights()
        return self.with_weights(self.prior().to(own.dtype).expand_as(own))

    def only(self, keys: np.ndarray | None = None, pairs: sparse.csr_array | None = None) -> "Site":
        """With attention shared out again among the keys and pairs that are true, and any sink."""
        if (is_kept := kept(self.nodes, keys, pairs)).all():
            return self
        own = self.weights()
        precise = own.to(torch.promote_types(own.dtype, torch.float32))
        weights = precise * torch.as_tensor(is_kept, device=own.device)
        total, remaining = self._row_sums(precise), self._row_sums(weights)
        if self.has_sink:
            total, remaining = torch.ones_like(total), remaining + (1 - total).clamp(min=0)
        return self.with_weights((weights / remaining.masked_fill(remaining == 0, 1) * total).to(own.dtype))

    def scaled(self, factors: Tensor) -> "Site":
        """With each head's output times a factor: one for each head of the layer, or (nodes, heads)."""
        factors = factors[..., self.heads.start : self.heads.stop]
        if factors.ndim == 1:
            by_query = factors.expand(*self.nodes.queries.shape, -1)
        else:
            by_query = F.pad(factors, (0, 0, 0, 1), value=1)[self.nodes.queries]  # the last is for padding
        if isinstance(self.nodes, Lines):
            on_weights = on_mixed = by_query.transpose(1, 2)[..., None]
        else:
            on_weights, on_mixed = by_query[self.nodes.rows], by_query[..., None]
        return _Changed(
            self,
            lambda rows: _times(self.weights(rows), on_weights[..., rows, :]),
            lambda: _times(self.mixed(), on_mixed),
            self.is_patched,
        )

    def _row_sums(self, weights: Tensor) -> Tensor:
        if isinstance(self.nodes, Lines):
            return weights.sum(-1, keepdim=True)
        return self._sums(weights)[self.nodes.rows]

    def _sums(self, by_edge: Tensor) -> Tensor:
        """Over the edges of each query."""
        assert isinstance(self.nodes, Pairs)
        rows = torch.as_tensor(self.nodes.rows, dtype=torch.long, device=by_edge.device)
        rows = rows.view(-1, *[1] * (by_edge.ndim - 1)).expand_as(by_edge)
        return by_edge.new_zeros(len(self.nodes.queries), *by_edge.shape[1:]).scatter_add(0, rows, by_edge)


class _Changed(Site):
    """A site with other weights, or another result."""

    def __init__(
        self, site: Site, weights: Callable[[slice], Tensor], mixed: Callable[[], Tensor], is_patched: bool
    ) -> None:
        super().__init__(site.graph, site.nodes, site.layer, site.heads)
        self._site, self._weights, self._mixed = site, weights, cache(mixed)
        self.has_sink, self.is_patched = site.has_sink, is_patched

    def weights(self, rows: slice = ALL) -> Tensor:
        return self._weights(rows)

    def prior(self) -> Tensor:
        return self._site.prior()

    def values(self) -> Tensor:
        return self._site.values()

    def mixed(self) -> Tensor:
        return self._mixed()

    def stated_prior(self) -> Prior | None:
        return self._site.stated_prior()


def _times(tensor: Tensor, factors: Tensor) -> Tensor:
    return tensor * factors.to(tensor)


def kept(nodes: Lines | Pairs, keys: np.ndarray | None, pairs: sparse.csr_array | None) -> np.ndarray:
    """True for each weight whose key and pair are both true. What is no node, such as padding, is kept."""
    queries, own_keys = nodes.ends()
    is_kept = np.ones(own_keys.shape, bool) if keys is None else keys[own_keys]
    if pairs is not None:
        rows, columns = np.broadcast_arrays(queries.clip(0), own_keys.clip(0))
        is_kept = is_kept & ((pairs[rows.ravel(), columns.ravel()].reshape(rows.shape) != 0) | (queries < 0))
    return is_kept | (own_keys < 0)


Intervention = Callable[[Site], Site]


class OffersSites(nn.Module):
    """An attention layer that hands its own sites to `interventions`, so that it need not be traced."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads, self.number, self.interventions = heads, 0, list[Intervention]()


def offering_layers(model: nn.Module) -> list[OffersSites]:
    return [module for module in model.modules() if isinstance(module, OffersSites)]


@contextmanager
def offered_to(intervention: Intervention, model: nn.Module) -> Iterator[None]:
    with ExitStack() as undo:
        for number, layer in enumerate(offering_layers(model)):
            layer.number = number
            layer.interventions.append(intervention)
            undo.callback(layer.interventions.remove, intervention)
        yield
