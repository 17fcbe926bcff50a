"""Dense attention within each of many small graphs. Graphs of like size are padded and attend together.

Grouping happens within a batch, so batches stay random and train as they would without it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attngraph_store.matrices.matrix import DenseMatrix
from attngraph_store.matrices.samples import by_sample
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior

from .blocked_attention import blocked_attention
from .dropout import zero_dropped
from .scopes import Described, Projection, Scope, hop_prior

_PADDING_A_GROUP = 6000  # pairs; about what the fixed cost of one more group would pay for
_LARGEST_PADDED = 1024  # nodes; a larger graph attends alone, a few rows at a time


@dataclass(frozen=True)
class Group:
    """Graphs that are padded to one size and attend together.

    `nodes` is (graphs, size), with -1 for padding. `inverse_hops` is (graphs, 1, size, size).
    """

    samples: np.ndarray
    nodes: np.ndarray
    key_mask: Tensor
    inverse_hops: Tensor | None


class PaddedScope(Scope):
    """A softmax within each graph. Given their `hops` and a `strength`, it adds strength / hops to logits."""

    def __init__(
        self,
        graph: InputGraph,
        device: torch.device,
        hops: Sequence[np.ndarray] | None = None,
        strength: Tensor | None = None,
    ) -> None:
        super().__init__(graph, slice(None), device)
        self._sizes, self._hops, self.strength = graph.sample_sizes, hops, strength
        self.groups = [self._group(samples, device) for samples in _of_like_size(self._sizes)]
        nodes = np.concatenate([group.nodes.ravel() for group in self.groups])
        self._pad = torch.tensor(nodes.clip(min=0), device=device)  # padding repeats node 0
        self._unpad = torch.tensor(np.argsort(nodes)[-graph.size :], device=device)

    def attend(self, queries: Tensor, projection: Projection, rate: float) -> Tensor:
        padded = map(self.padded, (queries, projection.keys, projection.values))
        groups = zip(self.groups, *padded, strict=True)
        return self.joined([self.attend_group(group, q, k, v, rate) for group, q, k, v in groups])

    def joined(self, mixed: list[Tensor]) -> Tensor:
        return torch.cat([part.transpose(1, 2).flatten(0, 1) for part in mixed]).index_select(0, self._unpad)

    def prior(self) -> Prior:
        if self._hops is None or self.strength is None:
            return Prior("uniform")
        return hop_prior(self.strength, max(int(hops.max()) for hops in self._hops))

    def describe(self, queries: Tensor, keys: Tensor) -> Described:
        blocks = {}
        for group, some, others in zip(self.groups, self.padded(queries), self.padded(keys), strict=True):
            weights = self._logits(group, some, others).softmax(3).numpy(force=True)
            for sample, block in zip(group.samples, weights, strict=True):
                blocks[sample] = block[:, : self._sizes[sample], : self._sizes[sample]]
        heads = by_sample(self.graph.sample_bounds, queries.shape[1], lambda h, s: DenseMatrix(blocks[s], h))
        return heads, self.prior()

    def _group(self, samples: np.ndarray, device: torch.device) -> Group:
        sizes = self._sizes[samples]
        real, inverse = np.arange(sizes.max()) < sizes[:, None], None
        if self._hops is not None:
            hops = np.zeros((len(samples), 1, sizes.max(), sizes.max()), np.float32)
            for place, (sample, size) in enumerate(zip(samples, sizes, strict=True)):
                hops[place, 0, :size, :size] = self._hops[sample]
            inverse = torch.tensor(np.divide(1, hops, out=hops, where=hops != 0), device=device)
        key_mask = torch.tensor(np.where(real, 0, -np.inf)[:, None, None], dtype=torch.float32, device=device)
        nodes = np.where(real, self.graph.sample_starts[samples, None] + np.arange(sizes.max()), -1)
        return Group(samples, nodes, key_mask, inverse)

    def padded(self, states: Tensor) -> list[Tensor]:
        """From (nodes, heads, width) to (graphs, heads, size, width) for each group."""
        parts = states.index_select(0, self._pad).split([group.nodes.size for group in self.groups])
        return [
            part.unflatten(0, group.nodes.shape).transpose(1, 2)
            for part, group in zip(parts, self.groups, strict=True)
        ]

    def attend_group(
        self, group: Group, queries: Tensor, keys: Tensor, values: Tensor, rate: float
    ) -> Tensor:
        if queries.shape[2] > _LARGEST_PADDED and group.inverse_hops is None:
            return blocked_attention(queries[0], keys[0], values[0], rate, None, None, {})[None]
        return _mix(self._logits(group, queries, keys), values, rate)

    def _logits(self, group: Group, queries: Tensor, keys: Tensor) -> Tensor:
        bias = group.key_mask
        if group.inverse_hops is not None and self.strength is not None:
            bias = bias + self.strength * group.inverse_hops
        return (queries @ keys.mT).add_(bias)


def _mix(logits: Tensor, values: Tensor, rate: float) -> Tensor:
    return _MixWithDropout.apply(logits, values.contiguous(), rate) if rate else logits.softmax(3) @ values


class _MixWithDropout(torch.autograd.Function):
    """Attention with dropout, in fewer passes over the weights than autograd would make."""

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
