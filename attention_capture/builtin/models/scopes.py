"""A scope is a set of query nodes with the keys that they may see. It attends, and describes the result.

Queries, keys and values are (nodes, heads, width). A last layer needs only the queries that are scored.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from attngraph_store.matrices.factored import FactoredMatrix, HopBias
from attngraph_store.matrices.matrix import Matrix, Rows, SparseMatrix, row_numbers
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior

from ...sites import Pairs
from .blocked_attention import blocked_attention
from .dropout import dropout
from .sparse_ops import Pattern

Described: TypeAlias = tuple[list[Matrix], Prior]


@dataclass(frozen=True)
class Projection:
    """A layer's keys and values, with the weights that dense scopes have computed from them so far."""

    keys: Tensor
    values: Tensor
    known_weights: dict["Scope", dict[int, Tensor]] = field(default_factory=dict)


def hop_prior(strength: Tensor, farthest: int) -> Prior:
    """With DLB's bias at 0, 1, ... `farthest` hops, and last for unreachable pairs."""
    table = strength.item() * np.array([0, *(1 / np.arange(1, farthest + 1)), -1])
    return Prior("hops", table.astype(np.float32))


def hop_bias(strength: Tensor, hops: Tensor) -> Tensor:
    return strength * (1 / hops).nan_to_num(posinf=0)


class Scope:
    """The queries `rows` of a graph. A subclass says which keys they see, and how they `attend`."""

    def __init__(self, graph: InputGraph, rows: Rows, device: torch.device) -> None:
        self.graph, self.rows = graph, row_numbers(rows, graph.size)
        self._picked = None if isinstance(rows, slice) else torch.tensor(rows, device=device)

    def pick(self, states: Tensor) -> Tensor:
        return states if self._picked is None else states.index_select(0, self._picked)

    def joined(self, mixed: list[Tensor]) -> Tensor:
        """What `attend` would give, from the mixed rows of the scope's sites."""
        return mixed[0]

    @cached_property
    def pairs(self) -> Pairs:
        """Each query with its neighbors and itself."""
        return Pairs(self.rows, np.arange(self.graph.size), *self.graph.neighborhood[self.rows].nonzero())


class ConstantScope(Scope):
    """GCN weights, 1 / sqrt(d_i d_j) over neighbors and self."""

    def __init__(self, graph: InputGraph, rows: Rows, device: torch.device) -> None:
        super().__init__(graph, rows, device)
        scale = sparse.diags_array(np.diff(graph.neighborhood.indptr) ** -0.5)
        self._weights = sparse.csr_array(scale @ graph.neighborhood @ scale, dtype=np.float32)
        self.pattern = Pattern(self._weights[rows].sorted_indices(), device)

    def attend(self, queries: Tensor, projection: Projection, rate: float) -> Tensor:
        return self.pattern.times(self.pattern.values, projection.values.flatten(1))[:, None]

    def prior(self) -> Prior:
        return Prior("own")

    def describe(self, queries: Tensor, keys: Tensor) -> Described:
        return [SparseMatrix.from_scipy(self._weights)], self.prior()


class NeighborScope(Scope):
    """A softmax over neighbors and self, computed edge by edge."""

    def __init__(self, graph: InputGraph, rows: Rows, device: torch.device, heads: int) -> None:
        super().__init__(graph, rows, device)
        # One pattern serves all heads: row i * heads + h is head h of node i.
        interleaved = sparse.kron(graph.neighborhood[rows], sparse.eye_array(heads), format="csr")
        interleaved.eliminate_zeros()
        interleaved.sort_indices()
        self.pattern, self._heads = Pattern(interleaved, device), heads

    @cached_property
    def places(self) -> Tensor:
        """(edges, heads): where each weight is among the pattern's entries."""
        return torch.argsort(self.pattern.rows % self._heads, stable=True).view(self._heads, -1).T

    def attend(self, queries: Tensor, projection: Projection, rate: float) -> Tensor:
        weights = dropout(self.weights(queries, projection.keys), rate)
        return self.pattern.times(weights, projection.values.flatten(0, 1)).view(queries.shape)

    def prior(self) -> Prior:
        return Prior("graph")

    def describe(self, queries: Tensor, keys: Tensor) -> Described:
        pattern = self.graph.neighborhood.indptr, self.graph.neighborhood.indices
        values = self.weights(queries, keys)[self.places.T.contiguous()].numpy(force=True)
        return [SparseMatrix(*pattern, values, head) for head in range(self._heads)], self.prior()

    def weights(self, queries: Tensor, keys: Tensor, kept_edges: Tensor | None = None) -> Tensor:
        """One for each entry of the pattern. `kept_edges` is (edges, 1)."""
        rows, count = self.pattern.rows, self.pattern.shape[0]
        logits = self.pattern.dot_products(queries.flatten(0, 1), keys.flatten(0, 1))
        if kept_edges is not None:
            logits = logits.index_fill(0, self.places[~kept_edges[:, 0]].flatten(), -torch.inf)
        peaks = logits.new_zeros(count).scatter_reduce_(0, rows, logits.detach(), "amax", include_self=False)
        weights = (logits - peaks.nan_to_num_().index_select(0, rows)).exp()
        totals = logits.new_zeros(count).scatter_add(0, rows, weights)
        return weights / totals.masked_fill(totals == 0, 1).index_select(0, rows)


class DenseScope(Scope):
    """A softmax over all nodes. Given a `strength`, it adds strength / hops to the logits."""

    def __init__(
        self, graph: InputGraph, rows: Rows, device: torch.device, strength: Tensor | None = None
    ) -> None:
        super().__init__(graph, rows, device)
        self.strength, self.hops = strength, None
        if strength is not None:
            self.hops = torch.from_numpy(graph.hops.rows(self.rows)).to(device)

    def attend(self, queries: Tensor, projection: Projection, rate: float) -> Tensor:
        queries, keys, values = (
            part.transpose(0, 1) for part in (queries, projection.keys, projection.values)
        )
        known = projection.known_weights.setdefault(self, {})
        return blocked_attention(queries, keys, values, rate, self.hops, self.strength, known).transpose(0, 1)

    def joined(self, mixed: list[Tensor]) -> Tensor:
        return mixed[0][0].transpose(0, 1)

    def prior(self) -> Prior:
        if self.hops is None or self.strength is None:
            return Prior("uniform")
        return hop_prior(self.strength, int(self.hops.max()))

    def describe(self, queries: Tensor, keys: Tensor) -> Described:
        prior = self.prior()
        bias = None if prior.hop_bias is None else HopBias(prior.hop_bias, self.graph.hops)
        factors = [part.transpose(0, 1).numpy(force=True) for part in (queries, keys)]
        return [FactoredMatrix(factors[0], factors[1], head, bias) for head in range(queries.shape[1])], prior
