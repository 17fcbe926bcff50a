"""Attention on edges: a softmax over each node's edges, a product with the values, a sum at the targets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..devices import is_half
from ..sites import Pairs
from ..tracing.flows import Flow, Gather, as_array
from ..tracing.neighbors import Scatter, with_index
from ..tracing.places import finest
from ..tracing.spaces import NOWHERE, Spaces, is_doubted, is_node, plain, root_of, space_of
from ..tracing.tracer import Tracer
from . import reasons
from .found import Found, Mixing, agree, even_prior, probe_rows
from .reasons import UnreadableError


@dataclass(frozen=True)
class WeightedMessages:
    """The messages of a scatter, as the product of `weights` and `values`. Both have the same axes."""

    scatter: Scatter
    weights: Tensor
    values: Tensor

    @classmethod
    def of(cls, scatter: Scatter, weights: Tensor, values: Tensor) -> "WeightedMessages":
        weights = weights[(None,) * (values.ndim - weights.ndim)]
        axis, count = scatter.axis, len(scatter.index)
        if (
            weights.ndim <= axis
            or weights.shape[axis] != count
            or values.shape[: axis + 1] != scatter.messages.shape[: axis + 1]
        ):
            raise UnreadableError(reasons.NOT_APPLIED)
        return cls(scatter, weights, values)

    def by_edge(self, weights: Tensor) -> Tensor:
        """(edges, heads)"""
        moved = weights.movedim(self.scatter.axis, 0)
        return moved.reshape(len(moved), moved.shape[1:].numel())

    def as_in_model(self, by_edge: Tensor) -> Tensor:
        shape = self.weights.movedim(self.scatter.axis, 0).shape
        return by_edge.reshape(shape).movedim(0, self.scatter.axis).to(self.weights.dtype)

    def _order(self) -> list[int]:
        """The axes: that of the edges, those of the heads, and those of the features."""
        shape = self.weights.shape
        return sorted(range(len(shape)), key=lambda axis: (axis != self.scatter.axis, shape[axis] == 1))

    def values_by_edge(self) -> Tensor:
        """(edges, heads, width)"""
        values = torch.broadcast_tensors(self.values, self.weights)[0].permute(self._order())
        edges, heads = self.by_edge(self.weights).shape
        return values.reshape(edges, heads, values.shape[1:].numel() // heads)

    def as_summed(self, mixed: Tensor) -> Tensor:
        """From (targets, heads, width) to the order of the model's axes."""
        shape, order = torch.broadcast_shapes(self.values.shape, self.weights.shape), self._order()
        moved = mixed.reshape(len(mixed), *(shape[axis] for axis in order[1:]))
        return moved.permute(np.argsort(order).tolist())

    def weighted(self, weights: Tensor) -> Tensor:
        return (weights * self.values).reshape(self.scatter.messages.shape).to(self.scatter.messages.dtype)

    def summed(self, messages: Tensor, like: Tensor) -> Tensor:
        return torch.zeros_like(like).index_add(self.scatter.axis, self.scatter.index, messages)

    def row_sums(self) -> Tensor:
        by_edge, index = self.by_edge(self.weights.detach()).float(), self.scatter.index
        return torch.zeros(int(index.max()) + 1, by_edge.shape[1], device=index.device).index_add(
            0, index, by_edge
        )[index]

    def check(self, weights: Tensor, output: Tensor) -> None:
        """The weights of a few nodes' edges must give those nodes' output."""
        axis, index = self.scatter.axis, self.scatter.index
        with torch.no_grad():
            for target in index[probe_rows(len(index))].unique():
                edges = (index == target).nonzero()[:, 0]
                ours = weights.index_select(axis, edges).float() * self.values.index_select(axis, edges)
                theirs = output.select(axis, int(target))
                if not agree(ours.sum(axis).reshape(theirs.shape), theirs):
                    raise UnreadableError(reasons.OTHER_PRODUCT)


def edge_application(
    tracer: Tracer,
    messages: WeightedMessages,
    flows: tuple[Flow, Flow],
    weights: Tensor,
    count: int,
    redo: Callable[[Tensor], Tensor],
) -> Found:
    """`flows` are those of the weights and the values, and `count` is the number of targets."""
    spaces, index, axis = tracer.spaces, messages.scatter.index, messages.scatter.axis
    sources = _sources(flows[0], flows[1], index)
    queries, keys = _targets(spaces, flows, index, sources, count), sources.nodes
    doubts = []
    if is_doubted(queries) or is_doubted(keys):
        doubts.append(reasons.lost_in(flows[0].doubt or flows[1].doubt or "an operation"))
    queries, keys = (_with_tokens(spaces, plain(ids)) for ids in (queries, keys))
    if len(np.unique(queries)) < len(queries):
        raise UnreadableError(reasons.REPEATED_QUERIES)
    by_edge = messages.by_edge(weights)
    shape = [count if each == axis else 1 for each in range(messages.scatter.messages.ndim)]

    def put(mixed: Tensor) -> Tensor:
        result = redo(torch.zeros_like(weights))  # what the target held before, if anything
        return result.add_(messages.as_summed(mixed[:count]).reshape(result.shape))

    share = _share(by_edge.detach(), index)
    return Found(
        Pairs(queries, keys, as_array(index).copy(), as_array(sources.index).copy()),
        by_edge.shape[1],
        weights=lambda: by_edge,
        prior=lambda: even_prior(index) if share is None else even_prior(index) * share,
        redo=lambda new: redo(messages.as_in_model(new)),
        mixing=Mixing(messages.values_by_edge, put),
        places=(queries[:count].reshape(shape),),
        doubts=doubts,
        plain_prior="even" if share is None else None,
    )


def _share(weights: Tensor, index: Tensor) -> Tensor | None:
    """(1, heads): what every row sums to, if the softmax was scaled. SAN so favors bonds over other pairs."""
    if not len(index):
        return None
    tolerance = 2e-2 if is_half(weights) else 1e-3
    first = weights[index == index[0]].float().sum(0, keepdim=True)
    if ((first - 1).abs() < tolerance).all():
        return None
    sums = first.new_zeros(int(index.max()) + 1, weights.shape[1]).index_add(0, index, weights.float())
    return first if ((sums[index] - first).abs() <= tolerance * first).all() else None


def _sources(weights: Flow, values: Flow, index: Tensor) -> Gather:
    """The values say whose messages these are."""
    gathers = tuple(each for each in values.gathers if len(each.index) == len(index))
    at_targets = with_index(gathers, index)
    others = [each for each in reversed(gathers) if each not in at_targets]
    if others:
        also_scored = [each for each in others if with_index(weights.gathers, each.index)]
        ends = with_index(gathers, (also_scored or others)[0].index)
        return min(ends, key=lambda each: each.nodes.min())
    own = finest(values.places)
    for each in at_targets:  # every edge is a loop, or joins two nodes of the same number
        if (
            own is not None
            and own.size in (1, len(index))
            and (own.ravel() == each.nodes[as_array(each.index)]).all()
        ):
            return each
    raise UnreadableError(reasons.POOLING)


def _targets(
    spaces: Spaces, flows: tuple[Flow, Flow], index: Tensor, sources: Gather, count: int
) -> np.ndarray:
    gathers = with_index(flows[0].gathers + flows[1].gathers, index)
    tables = [each.nodes for each in gathers if len(each.nodes) >= count]
    apart = [nodes for nodes in tables if not np.array_equal(plain(nodes), plain(sources.nodes))]
    if apart and index.equal(sources.index):
        tables = apart
    if not tables and len(sources.nodes) == count:
        return sources.nodes
    if not tables:
        raise UnreadableError(reasons.POOLING)
    scored = [each.nodes for each in with_index(flows[0].gathers, sources.index)]
    if not index.equal(sources.index) and len(sources.nodes) == count and _share_a_table(scored, tables):
        return sources.nodes  # both ends are scored from one table, so they are the same nodes
    nodes = min(tables, key=lambda table: table.min(initial=NOWHERE))
    known = nodes[is_node(nodes)]
    if len(known) and spaces.of(int(known[0])).kind == "merged":
        first = int(known[0])
        is_apart = space_of(first) not in space_of(sources.nodes)
        if is_apart and root_of(first) in root_of(sources.nodes):
            raise UnreadableError(reasons.POOLING)
    return nodes


def _share_a_table(some: list[np.ndarray], others: list[np.ndarray]) -> bool:
    return any(np.array_equal(one, other) for one in some for other in others)


def _with_tokens(spaces: Spaces, nodes: np.ndarray) -> np.ndarray:
    """Rows that the model wrote in among the nodes are tokens."""
    unnamed = ~is_node(nodes)
    if unnamed.any():
        tokens = spaces.once(("tokens", nodes.tobytes()), lambda: spaces.new((int(unnamed.sum()),), "token"))
        nodes[unnamed] = tokens.ids()
    return nodes
