"""The sites that built-in layers offer. A knock-out takes their softmax again, on the scope's own kernel."""

from abc import abstractmethod
from copy import copy
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.utils import softmax

from attngraph_store.records.priors import Prior

from ...sites import ALL, Lines, Pairs, Site, kept
from .blocked_attention import blocked_attention
from .padded import Group, PaddedScope
from .scopes import ConstantScope, NeighborScope, Projection, Scope, hop_bias


def sites_of(scope: Scope, layer: int, queries: Tensor, projection: Projection) -> list[Site]:
    """`scope.joined` puts their mixed rows together."""
    parts = queries, projection.keys, projection.values  # (nodes, heads, width)
    if isinstance(scope, ConstantScope | NeighborScope):
        kind = _ConstantSite if isinstance(scope, ConstantScope) else _NeighborSite
        return [kind(scope, scope.pairs, layer, *parts)]
    if isinstance(scope, PaddedScope):
        groups = zip(scope.groups, *map(scope.padded, parts), strict=True)
        return [_PaddedSite(scope, group, layer, *padded) for group, *padded in groups]
    nodes = Lines(scope.rows[None], np.arange(scope.graph.size)[None])
    return [_WholeGraphSite(scope, nodes, layer, *(part.transpose(0, 1)[None] for part in parts))]


class _OwnSite(Site):
    def __init__(
        self, scope: Any, nodes: Lines | Pairs, layer: int, queries: Tensor, keys: Tensor, values: Tensor
    ) -> None:
        super().__init__(scope.graph, nodes, layer, range(values.shape[1]))
        self._scope, self._queries, self._keys, self._values = scope, queries, keys, values

    def stated_prior(self) -> Prior:
        return self._scope.prior()

    def values(self) -> Tensor:
        return self._values[self.nodes.columns] if isinstance(self.nodes, Pairs) else self._values

    def prior(self) -> Tensor:
        return self.without_content().weights()


class _ConstantSite(_OwnSite):
    def weights(self, rows: slice = ALL) -> Tensor:
        return self._scope.pattern.values[rows, None]

    def mix(self, weights: Tensor) -> Tensor:
        return self._scope.pattern.times(weights[:, 0], self._values.flatten(1))[:, None]

    def without_content(self) -> Site:
        return self


class _SoftmaxSite(_OwnSite):
    _kept_keys: np.ndarray | None = None
    _kept_pairs: sparse.csr_array | None = None

    def without_content(self) -> Site:
        site = copy(self)
        site._queries = torch.zeros_like(self._queries)
        return site

    def only(self, keys: np.ndarray | None = None, pairs: sparse.csr_array | None = None) -> Site:
        if self._is_narrowed:
            return super().only(keys, pairs)
        site = copy(self)
        site._kept_keys, site._kept_pairs = keys, pairs
        return site

    @property
    def _is_narrowed(self) -> bool:
        return self._kept_keys is not None or self._kept_pairs is not None

    def _kept(self) -> Tensor:
        return torch.as_tensor(kept(self.nodes, self._kept_keys, self._kept_pairs), device=self._keys.device)


class _NeighborSite(_SoftmaxSite):
    def weights(self, rows: slice = ALL) -> Tensor:
        return self._entries()[self._scope.places[rows]]

    def mixed(self) -> Tensor:
        return self._scope.pattern.times(self._entries(), self._values.flatten(0, 1)).view_as(self._queries)

    def _entries(self) -> Tensor:
        return self._scope.weights(self._queries, self._keys, self._kept() if self._is_narrowed else None)


class _DenseSite(_SoftmaxSite):
    @abstractmethod
    def _bias(self, rows: slice) -> Tensor: ...

    def weights(self, rows: slice = ALL) -> Tensor:
        logits = self._queries[:, :, rows] @ self._keys.mT
        if self._scope.strength is not None:
            logits += self._bias(rows)
        is_kept = self._kept() & torch.as_tensor(self.nodes.ends()[1] >= 0, device=logits.device)
        is_kept = is_kept if self._kept_pairs is None else is_kept[:, :, rows]
        weights = logits.add_(torch.where(is_kept, 0, torch.finfo(logits.dtype).min)).softmax(3)
        has_keys = is_kept.any(3, keepdim=True)
        return weights if has_keys.all() else weights * has_keys

    def factors(self) -> list[Tensor]:
        is_plain = self._scope.strength is None and not self._is_narrowed and self.nodes.keys.min() >= 0
        return [self._queries, self._keys] if is_plain else []


class _PaddedSite(_DenseSite):
    def __init__(self, scope: PaddedScope, group: Group, layer: int, *parts: Tensor) -> None:
        super().__init__(scope, Lines(group.nodes, group.nodes), layer, *parts)
        self._group = group

    def mixed(self) -> Tensor:
        if self._is_narrowed:
            return super().mixed()
        return self._scope.attend_group(self._group, self._queries, self._keys, self._values, 0)

    def _bias(self, rows: slice) -> Tensor:
        assert self._group.inverse_hops is not None
        return self._scope.strength * self._group.inverse_hops[:, :, rows]


class _WholeGraphSite(_DenseSite):
    """The graph may be too large for all its weights at once, so `mixed` does without them."""

    def mixed(self) -> Tensor:
        if self._kept_pairs is not None:
            return self._along_pairs(self._kept_pairs)
        keys, values, hops = self._keys[0], self._values[0], self._scope.hops
        if self._kept_keys is not None:
            if not self._kept_keys.any():
                return torch.zeros_like(self._queries)
            keys, values = keys[:, self._kept_keys], values[:, self._kept_keys]
            hops = None if hops is None else hops[:, self._kept_keys]
        return blocked_attention(self._queries[0], keys, values, 0, hops, self._scope.strength, {})[None]

    def _along_pairs(self, pairs: sparse.csr_array) -> Tensor:
        pairs = pairs[self._scope.rows] * (1 if self._kept_keys is None else self._kept_keys)
        queries, keys, values = (
            part[0].transpose(0, 1) for part in (self._queries, self._keys, self._values)
        )
        rows, columns = torch.as_tensor(np.array(pairs.nonzero()), dtype=torch.long, device=queries.device)
        logits = (queries[rows] * keys[columns]).sum(dim=2)  # (pairs, heads)
        if self._scope.strength is not None:
            logits += hop_bias(self._scope.strength, self._scope.hops[rows, columns, None])
        messages = softmax(logits, rows, num_nodes=len(queries))[..., None] * values[columns]
        return torch.zeros_like(queries).index_add_(0, rows, messages).transpose(0, 1)[None]

    def _bias(self, rows: slice) -> Tensor:
        return hop_bias(self._scope.strength, self._scope.hops[rows])
