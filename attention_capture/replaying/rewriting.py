"""Run a model with other attention weights than its own, on any layer that `record` can read.

A plan, learned from a recorded pass, numbers the layers, heads, samples and nodes as the saved run does.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.support.errors import AttngraphError

from ..finding.ends import without_features
from ..finding.found import Found, Pairs
from ..libraries import transformers
from ..recording.adapters import Options
from ..recording.saving.assembly import arrange
from ..recording.saving.layout import Layout
from ..recording.watcher import Watcher, as_given
from ..tracing.flows import Operation
from ..tracing.places import finest
from ..tracing.spaces import PADDING, is_node, plain

_PART = "attention can be changed only in a call of the whole model, not of a part of the model alone"
_CONTINUED = (
    "attention cannot be changed in a pass that continues another, as with a key-value cache or in "
    "generate(): run the model once on the whole text"
)


class Plan:
    """One recorded call of a model. `first_sample` is the number of its first sample in the run."""

    def __init__(self, layout: Layout, first_sample: int = 0) -> None:
        forward = layout.passes[-1]
        if len(layout.passes) > 1 or layout.ids.min() < forward.first_id:
            raise AttngraphError(_CONTINUED)
        if forward.arguments is None:
            raise AttngraphError(_PART)
        self.arguments, self.keywords, self.first_sample = forward.arguments, forward.keywords, first_sample
        self.sizes = tuple(layout.sizes.tolist())
        self.heads = tuple(layer.heads for layer in layout.layers)
        self.layout, self.first_id = layout, forward.first_id
        self.layer_and_head = {
            (call.name, call.earlier_calls): (number, head)
            for number, layer in enumerate(layout.layers)
            for part in layer.parts
            for head, call in enumerate(part.calls)
        }

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sample of each id, and its number within that sample. Both are -1 for padding."""
        numbers, samples = self.layout.numbers(ids), self.layout.samples
        within = np.arange(len(samples)) - samples.searchsorted(samples)
        return np.append(samples, -1)[numbers], np.append(within, -1)[numbers]


def plan_of(model: nn.Module, arguments: Any, keywords: Any, options: Options | None = None) -> Plan:
    """From one more pass, which leaves the random numbers and the model's buffers as they were."""
    if any(transformers.is_cache(value) for value in (*arguments, *keywords.values())):
        raise AttngraphError(_CONTINUED)
    watcher = Watcher(model, options or Options())
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()] if model.training else []
    with torch.no_grad(), torch.random.fork_rng():
        with watcher.watching():
            model(*map(as_given, arguments), **{name: as_given(value) for name, value in keywords.items()})
        for buffer, before in buffers:
            buffer.copy_(before)
    watcher.require_attention()
    return Plan(arrange(watcher.tracer.spaces, watcher.passes).layouts[0])


@dataclass(frozen=True, eq=False)
class Site:
    """One attention call, just before its weights are applied.

    `weights` is (lines, heads, queries, keys) or (edges, heads). `sample`, `head`, `query` and `key`
    broadcast to it. Nodes count within their sample, and padding is -1.
    """

    name: str
    layer: int
    weights: Tensor
    sample: Tensor
    head: Tensor
    query: Tensor
    key: Tensor
    _found: Found

    @cached_property
    def prior(self) -> Tensor:
        return self._found.prior().to(self.weights.dtype).expand_as(self.weights)

    def only(self, keep: Tensor) -> Tensor:
        """The weights where `keep` is true. The others' share goes to them, and to any sink."""
        weights = self.weights.double()
        kept = weights * keep
        total, remaining = self._row_sums(weights), self._row_sums(kept)
        if self._found.has_sink:
            total, remaining = torch.ones_like(total), remaining + (1 - total).clamp(min=0)
        return (kept * total / remaining.masked_fill(remaining == 0, 1)).to(self.weights.dtype)

    def _row_sums(self, weights: Tensor) -> Tensor:
        nodes = self._found.nodes
        if not isinstance(nodes, Pairs):
            return weights.sum(-1, keepdim=True)
        rows = torch.as_tensor(nodes.rows, device=weights.device)
        return weights.new_zeros(len(nodes.queries), weights.shape[1]).index_add(0, rows, weights)[rows]


@dataclass(frozen=True, eq=False)
class Step:
    """One torch operation.

    `is_gathered` if the rows of its result were picked by an index, as the ends of edges are, and `is_summed`
    if it adds such rows up at nodes again.
    """

    name: str
    operands: list[Tensor]
    outputs: list[Tensor]
    is_gathered: bool
    is_summed: bool


class Session(Watcher):
    """`plan` is that of the running pass, or of the one that has just ended.

    If `keeps_ending` is set, `since_attention` holds the operations from the latest attention call on.
    """

    def __init__(
        self, model: nn.Module, rewrite: Callable[[Site], Tensor | None], plan: Plan | None, options: Options
    ) -> None:
        super().__init__(model, options)
        self.plan, self._given_plan, self._rewrite, self._shift = plan, plan, rewrite, 0
        self.keeps_ending, self.since_attention = False, list[Step]()

    def followed(self, operation: Operation) -> None:
        if self.keeps_ending:
            is_gathered = any(self.tracer.flow(tensor).gathers for tensor in operation.outputs)
            is_summed = not is_gathered and any(flow.gathers for flow in operation.flows)
            self.since_attention.append(
                Step(operation.name, operation.operands, operation.outputs, is_gathered, is_summed)
            )

    def begin(self, positional: Any, keywords: Any) -> None:
        super().begin(positional, keywords)
        self.passes.clear()
        self.plan = self._given_plan or plan_of(self.model, positional, keywords, self.options)
        self._shift = self.plan.first_id - self.current.first_id  # every pass makes its ids in the same order

    def attend(self, found: Found, name: str, earlier_calls: int, ancestry: int, bit: int) -> Tensor | None:
        if self.current.arguments is None or self.plan is None:
            raise AttngraphError(_PART)
        if (name, earlier_calls) not in self.plan.layer_and_head:
            return None
        del self.since_attention[:-1]
        layer, first_head = self.plan.layer_and_head[name, earlier_calls]
        nodes, weights = found.nodes, found.weights()
        (samples, queries), (_, keys) = self.locate(nodes.queries), self.locate(nodes.keys)
        heads = first_head + np.arange(found.heads)
        if isinstance(nodes, Pairs):
            rows, columns = nodes.rows[:, None], nodes.columns[:, None]
            indices = samples[rows], heads[None], queries[rows], keys[columns]
        else:
            indices = (
                samples[:, None, :, None],
                heads[None, :, None, None],
                queries[:, None, :, None],
                keys[:, None, None],
            )
        sample, head, query, key = (torch.as_tensor(each, device=weights.device) for each in indices)
        new = self._rewrite(Site(name, layer, weights, sample, head, query, key, found))
        if new is not None and found.redo is None:
            raise AttngraphError(f"to change the attention of {name}, its Adapter needs an output function")
        return None if new is None else new.to(weights.dtype).expand_as(weights)

    def nodes_of(self, tensor: Tensor) -> tuple[Tensor, Tensor] | None:
        """The sample and node of each row of (..., features), or None if the rows are no nodes."""
        located = [(ids, self.locate(ids)) for ids in self._row_ids(tensor)]
        best = finest(ids for ids, (samples, _) in located if samples.max() >= 0)
        for ids, arrays in located:
            if ids is best:
                samples, nodes = (torch.as_tensor(each).expand(tensor.shape[:-1]) for each in arrays)
                return samples, nodes
        return None

    def samples_of(self, tensor: Tensor) -> Tensor | None:
        """The sample of each row, also where rows were pooled from nodes. None if that cannot be told."""
        if (found := self.nodes_of(tensor)) is not None:
            return found[0]
        spaces = self.tracer.spaces
        for ids in sorted(self._row_ids(tensor), key=lambda each: -each.size):
            while is_node(ids).any() and (space := spaces.of(int(ids.min()))).parents is not None:
                ids = space.parents.take(ids - space.first, mode="clip")
                if (samples := self.locate(ids)[0]).min() >= 0:
                    return torch.as_tensor(samples).expand(tensor.shape[:-1])
        return None

    def _row_ids(self, tensor: Tensor) -> list[np.ndarray]:
        with self.paused():
            places = without_features(self.tracer.spaces, self.tracer.flow(tensor).places, [tensor.ndim - 1])
        return [plain(ids[..., 0]) for ids in places]

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`Plan.locate`, for the ids of the running pass."""
        assert self.plan is not None
        known = is_node(ids)
        return self.plan.locate(np.where(known, ids + known * self._shift, PADDING))


@contextmanager
def rewriting(
    model: nn.Module,
    rewrite: Callable[[Site], Tensor | None],
    plan: Plan | None = None,
    options: Options | None = None,
) -> Iterator[Session]:
    """Inside, `rewrite` gets every attention call of the model, and gives its new weights or None.

    Without a `plan`, each call of the model is first run once more to learn its own.
    """
    session = Session(model, rewrite, plan, options or Options())
    with session.watching():
        yield session
