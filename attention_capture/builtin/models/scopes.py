"""A scope is a set of query nodes with the keys that they may see. It attends, and describes the result.

Queries, keys and values are (nodes, heads, width). A last layer needs only the queries that are scored.
"""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from attngraph_store.matrices.factored import FactoredMatrix, HopBias
from attngraph_store.matrices.matrix import Matrix, Rows, SparseMatrix, row_numbers
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior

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


def hop_bias_table(strength: Tensor, farthest: int) -> np.ndarray:
    """DLB's bias at 0, 1, ... `farthest` hops, and last for unreachable pairs."""
    return (strength.item() * np.array([0, *(1 / np.arange(1, farthest + 1)), -1])).astype(np.float32)


class Scope:
    def __init__(self, graph: InputGraph, rows: Rows, device: torch.device) -> None:
        self.graph = graph
        self._rows = None if isinstance(rows, slice) else torch.tensor(rows, device=device)

    def pick(self, states: Tensor) -> Tensor:
        return states if self._rows is None else states.index_select(0, self._rows)


class ConstantScope(Scope):
    """GCN weights, 1 / sqrt(d_i d_j) over neighbors and self."""

    def __init__(self, graph: InputGraph, rows: Rows, device: torch.device) -> None:
        super().__init__(graph, rows, device)
        scale = sparse.diags_array(np.diff(graph.neighborhood.indptr) ** -0.5)
        self.weights = sparse.csr_array(scale @ graph.neighborhood @ scale, dtype=np.float32)
        self._pattern = Pattern(self.weights[rows], device)

    def mix(self, values: Tensor) -> Tensor:
        return self._pattern.times(self._pattern.values, values)

    def describe(self) -> Described:
        return [SparseMatrix.from_scipy(self.weights)], Prior("own")


class NeighborScope(Scope):
    """A softmax over neighbors and self, computed edge by edge."""

    def __init__(self, graph: InputGraph, rows: Rows, device: torch.device, heads: int) -> None:
        super().__init__(graph, rows, device)
        # One pattern serves all heads: row i * heads + h is head h of node i.
        interleaved = sparse.kron(graph.neighborhood[rows], sparse.eye_array(heads), format="csr")
        interleaved.eliminate_zeros()
        interleaved.sort_indices()
        self._pattern = Pattern(interleaved, device)

    def attend(self, queries: Tensor, projection: Projection, rate: float) -> Tensor:
        weights = dropout(self._weights(queries, projection.keys), rate)
        return self._pattern.times(weights, projection.values.flatten(0, 1)).view(queries.shape)

    def describe(self, queries: Tensor, keys: Tensor) -> Described:
        heads, allowed = queries.shape[1], self.graph.neighborhood
        by_head = torch.argsort(self._pattern.rows % heads, stable=True)
        values = self._weights(queries, keys)[by_head].view(heads, -1).numpy(force=True)
        return [SparseMatrix(allowed.indptr, allowed.indices, values, h) for h in range(heads)], Prior(
            "graph"
        )

    def _weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        rows, count = self._pattern.rows, self._pattern.shape[0]
        logits = self._pattern.dot_products(queries.flatten(0, 1), keys.flatten(0, 1))
        peaks = logits.new_zeros(count).scatter_reduce_(0, rows, logits.detach(), "amax", include_self=False)
        weights = (logits - peaks.index_select(0, rows)).exp()
        return weights / logits.new_zeros(count).scatter_add(0, rows, weights).index_select(0, rows)


class DenseScope(Scope):
    """A softmax over all nodes. Given a `strength`, it adds strength / hops to the logits."""

    def __init__(
        self, graph: InputGraph, rows: Rows, device: torch.device, strength: Tensor | None = None
    ) -> None:
        super().__init__(graph, rows, device)
        self.strength, self.hops = strength, None
        if strength is not None:
            self.hops = torch.from_numpy(graph.hops.rows(row_numbers(rows, graph.size))).to(device)

    def attend(self, queries: Tensor, projection: Projection, rate: float) -> Tensor:
        queries, keys, values = (
            part.transpose(0, 1) for part in (queries, projection.keys, projection.values)
        )
        known = projection.known_weights.setdefault(self, {})
        return blocked_attention(queries, keys, values, rate, self.hops, self.strength, known).transpose(0, 1)

    def describe(self, queries: Tensor, keys: Tensor) -> Described:
        bias, prior = None, Prior("uniform")
        if self.hops is not None and self.strength is not None:
            table = hop_bias_table(self.strength, int(self.hops.max()))
            bias, prior = HopBias(table, self.graph.hops), Prior("hops", table)
        factors = [part.transpose(0, 1).numpy(force=True) for part in (queries, keys)]
        return [FactoredMatrix(factors[0], factors[1], head, bias) for head in range(queries.shape[1])], prior
