"""Dense attention within each of many small graphs. Graphs of like size are padded and attend together.

Grouping happens within a batch, so batches stay random and train as they would without it.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from attngraph_store.matrices.matrix import DenseMatrix
from attngraph_store.matrices.samples import by_sample
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior

from .blocked_attention import blocked_attention
from .dropout import zero_dropped
from .scopes import Described, Projection, Scope, hop_bias_table

_PADDING_A_GROUP = 6000  # pairs; about what the fixed cost of one more group would pay for
_LARGEST_PADDED = 1024  # nodes; a larger graph attends alone, a few rows at a time


@dataclass(frozen=True)
class _Group:
    """`real` is (graphs, size), false at padding. `inverse_hops` is (graphs, 1, size, size)."""

    samples: np.ndarray
    real: np.ndarray
    key_mask: Tensor
    inverse_hops: Tensor | None


class PaddedScope(Scope):
    """Given each graph's hop distances and a `strength`, it adds strength / hops to the logits."""

    def __init__(
        self,
        graph: InputGraph,
        device: torch.device,
        hops: Sequence[np.ndarray] | None = None,
        strength: Tensor | None = None,
    ) -> None:
        super().__init__(graph, slice(None), device)
        assert graph.offsets is not None
        self._sizes, self._hops, self._strength = np.diff(graph.offsets), hops, strength
        self._groups = [self._group(samples, device) for samples in _of_like_size(self._sizes)]
        real = np.concatenate([group.real.ravel() for group in self._groups])
        places = [graph.offsets[g.samples, None] + np.arange(g.real.shape[1]) for g in self._groups]
        nodes = np.concatenate([place.ravel() for place in places]) * real  # padding repeats node 0
        self._pad = torch.tensor(nodes, device=device)
        self._unpad = torch.tensor(np.flatnonzero(real)[np.argsort(nodes[real])], device=device)

    def attend(self, queries: Tensor, projection: Projection, rate: float) -> Tensor:
        padded = [self._padded(states) for states in (queries, projection.keys, projection.values)]
        mixed = [
            self._attend_group(group, some, keys, values, rate).transpose(1, 2).flatten(0, 1)
            for group, some, keys, values in zip(self._groups, *padded, strict=True)
        ]
        return torch.cat(mixed).index_select(0, self._unpad)

    def attend_within(
        self,
        queries: Tensor,
        projection: Projection,
        kept_keys: np.ndarray | None,
        kept_pairs: sparse.csr_array | None,
    ) -> Tensor:
        """Attend to the kept keys and pairs alone. A query that has none left gets zeros."""
        narrowed, sees_any = copy(self), []
        narrowed._groups = []
        by_group = self._pad.cpu().split([group.real.size for group in self._groups])
        for group, flat in zip(self._groups, by_group, strict=True):
            nodes = flat.numpy().reshape(group.real.shape)
            rows, columns = np.broadcast_arrays(nodes[:, :, None], nodes[:, None])
            allowed = np.broadcast_to(group.real[:, None], rows.shape)  # (graphs, size, size)
            if kept_keys is not None:
                allowed = allowed & kept_keys[columns]
            if kept_pairs is not None:
                allowed = allowed & (kept_pairs[rows.ravel(), columns.ravel()] != 0).reshape(rows.shape)
            mask = torch.tensor(np.where(allowed, 0, -np.inf)[:, None]).to(group.key_mask)
            narrowed._groups.append(replace(group, key_mask=mask))
            sees_any.append(allowed.any(axis=2).ravel())
        has_keys = torch.tensor(np.concatenate(sees_any), device=queries.device)[self._unpad]
        return torch.where(has_keys[:, None, None], narrowed.attend(queries, projection, 0), 0)

    def describe(self, queries: Tensor, keys: Tensor) -> Described:
        blocks = {}
        for group, some, others in zip(self._groups, self._padded(queries), self._padded(keys), strict=True):
            weights = self._logits(group, some, others).softmax(3).numpy(force=True)
            for sample, block in zip(group.samples, weights, strict=True):
                blocks[sample] = block[:, : self._sizes[sample], : self._sizes[sample]]
        heads = by_sample(self.graph.sample_bounds, queries.shape[1], lambda h, s: DenseMatrix(blocks[s], h))
        prior = Prior("uniform")
        if self._hops is not None and self._strength is not None:
            prior = Prior("hops", hop_bias_table(self._strength, max(int(hops.max()) for hops in self._hops)))
        return heads, prior

    def _group(self, samples: np.ndarray, device: torch.device) -> _Group:
        sizes = self._sizes[samples]
        real, inverse = np.arange(sizes.max()) < sizes[:, None], None
        if self._hops is not None:
            hops = np.zeros((len(samples), 1, sizes.max(), sizes.max()), np.float32)
            for place, (sample, size) in enumerate(zip(samples, sizes, strict=True)):
                hops[place, 0, :size, :size] = self._hops[sample]
            inverse = torch.tensor(np.divide(1, hops, out=hops, where=hops != 0), device=device)
        key_mask = torch.tensor(np.where(real, 0, -np.inf)[:, None, None], dtype=torch.float32, device=device)
        return _Group(samples, real, key_mask, inverse)

    def _padded(self, states: Tensor) -> list[Tensor]:
        """From (nodes, heads, width) to (graphs, heads, size, width) for each group."""
        parts = states.index_select(0, self._pad).split([group.real.size for group in self._groups])
        return [
            part.unflatten(0, group.real.shape).transpose(1, 2)
            for part, group in zip(parts, self._groups, strict=True)
        ]

    def _attend_group(
        self, group: _Group, queries: Tensor, keys: Tensor, values: Tensor, rate: float
    ) -> Tensor:
        has_bias = group.inverse_hops is not None or group.key_mask.shape[2] > 1  # by hops, or by a knock-out
        if queries.shape[2] > _LARGEST_PADDED and not has_bias:
            return blocked_attention(queries[0], keys[0], values[0], rate, None, None, {})[None]
        return _mix(self._logits(group, queries, keys), values, rate)

    def _logits(self, group: _Group, queries: Tensor, keys: Tensor) -> Tensor:
        bias = group.key_mask
        if group.inverse_hops is not None and self._strength is not None:
            bias = bias + self._strength * group.inverse_hops
        return (queries @ keys.mT).add_(bias)


def _mix(logits: Tensor, values: Tensor, rate: float) -> Tensor:
    return _MixWithDropout.apply(logits, values.contiguous(), rate) if rate else logits.softmax(3) @ values


class _MixWithDropout(torch.autograd.Function):
    """`dropout(softmax(logits)) @ values`, in fewer passes over the weights than autograd would make."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, values: Tensor, rate: float) -> Tensor:
        weights = logits.softmax(3)
        kept, ctx.scale = zero_dropped(weights, rate), 1 / (1 - rate)
        ctx.save_for_backward(weights, kept, values)
        return (kept @ values).mul_(ctx.scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        weights, kept, values = ctx.saved_tensors
        gradient = gradient.contiguous() * ctx.scale
        for_logits = (gradient @ values.mT).mul_(kept)
        for_logits.addcmul_(weights, for_logits.sum(3, keepdim=True), value=-1)
        return for_logits, kept.mT @ gradient, None


def _of_like_size(sizes: np.ndarray) -> Iterator[np.ndarray]:
    remaining = np.argsort(-sizes, kind="stable")
    while len(remaining):
        padding = np.cumsum(sizes[remaining[0]] ** 2 - sizes[remaining] ** 2)
        count = int(np.searchsorted(padding, _PADDING_A_GROUP, side="right"))
        if sizes[remaining[0]] > _LARGEST_PADDED:
            count = 1
        yield remaining[:count]
        remaining = remaining[count:]
