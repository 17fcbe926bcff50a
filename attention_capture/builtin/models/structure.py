"""The edges that a base GNN passes messages along: those of a graph, or of each node's k-hop subgraph."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from attngraph_store.records.input_graph import InputGraph

from .sparse_ops import Pattern


@dataclass(frozen=True)
class Messages:
    """PyG's `edge_index`, neighbor above receiver, and the row of edge states that each message carries."""

    edge_index: Tensor
    edges: Tensor
    _slots: dict[tuple[int, int], "Slots"] = field(default_factory=dict)

    def slots(self, nodes: int, edge_rows: int) -> "Slots":
        if (nodes, edge_rows) not in self._slots:
            self._slots[nodes, edge_rows] = Slots(self, nodes, edge_rows)
        return self._slots[nodes, edge_rows]


class Slots:
    """Messages in the order of every node's first, then every node's second, and so on.

    Nodes are renumbered by falling degree: `order` lists them so, and `places` is its inverse. A slot then
    holds a message for each of the first `sizes[slot]` nodes, and slots combine row by row without padding.

    `terms` adds up each message from a table that has a row for each node as receiver, then for each node as
    neighbor, then `edge_rows` for the edges. If that is one row, all edges share it.
    """

    def __init__(self, messages: Messages, nodes: int, edge_rows: int) -> None:
        device, ends = messages.edges.device, messages.edge_index.numpy(force=True)
        degrees = np.bincount(ends[1], minlength=nodes)
        order = np.argsort(-degrees, kind="stable")
        places, degrees = np.argsort(order), degrees[order]
        neighbors, receivers = places[ends]
        slot = np.arange(len(receivers)) - np.repeat(np.cumsum(degrees) - degrees, degrees)
        sequence = np.argsort(receivers, kind="stable")[np.argsort(slot, kind="stable")]
        edges = messages.edges.numpy(force=True) if edge_rows > 1 else np.zeros_like(receivers)
        rows = np.column_stack([receivers, nodes + neighbors, 2 * nodes + edges])[sequence].ravel()
        terms = (np.ones(len(rows)), rows, np.arange(0, len(rows) + 1, 3))
        self.terms = Pattern(sparse.csr_array(terms, (len(receivers), 2 * nodes + edge_rows)), device)
        self.sizes: list[int] = np.bincount(slot, minlength=1).tolist()
        self.order, self.places = torch.tensor(order, device=device), torch.tensor(places, device=device)
        self.inverse_degrees = 1 / torch.tensor(degrees[:, None], device=device).clamp_min(1)


@dataclass(frozen=True)
class Subgraphs:
    """All k-hop subgraphs side by side. Their node s copies `members[s]` for the centre `centres[s]`."""

    centres: Tensor
    members: Tensor
    messages: Messages


class Structure:
    """A graph as the base GNN needs it. `edge_rows` gives each edge's row of the edge states."""

    def __init__(
        self, graph: InputGraph, k: int, device: torch.device, edge_rows: np.ndarray | None = None
    ) -> None:
        self.graph, self._k, self._device, self._edge_rows = graph, k, device, edge_rows

    @cached_property
    def messages(self) -> Messages:
        receivers, neighbors, edges = self._pairs
        return Messages(self._tensor([neighbors, receivers]), self._tensor(edges))

    @cached_property
    def degree_scale(self) -> Tensor:
        degrees = np.bincount(self._pairs[0], minlength=self.graph.size)
        return (1 + self._tensor(degrees)[:, None]).float().rsqrt()

    @cached_property
    def subgraphs(self) -> Subgraphs:
        reach = self.graph.neighborhood
        for _ in range(self._k - 1):
            reach = reach @ self.graph.neighborhood
        # Each (centre, member) holds its number in the subgraphs, from 1 as a 0 would not be stored.
        numbers = sparse.csr_array((np.arange(1, reach.nnz + 1), reach.indices, reach.indptr), reach.shape)
        by_member = sparse.csr_array(numbers.T)
        receivers, neighbors, edges = self._pairs
        # A message lies in the subgraphs that hold both of its ends. These are (messages, centres).
        at_receiver, at_neighbor = by_member[receivers], by_member[neighbors]
        sources, targets = at_neighbor * (at_receiver > 0), at_receiver * (at_neighbor > 0)
        copies = Messages(
            self._tensor([sources.sorted_indices().data - 1, targets.sorted_indices().data - 1]),
            self._tensor(np.repeat(edges, np.diff(sources.indptr))),
        )
        centres = np.repeat(np.arange(self.graph.size), np.diff(reach.indptr))
        return Subgraphs(self._tensor(centres), self._tensor(reach.indices), copies)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each node with each of its neighbors, once, and the row of the edge that joins them."""
        given = self.graph.edges
        assert given is not None
        ways = {"out": [given], "in": [given[::-1]], "both": [given, given[::-1]]}[self.graph.direction]
        receivers, neighbors = np.hstack(ways).astype(np.int64)
        first = np.unique(receivers * self.graph.size + neighbors, return_index=True)[1]
        edges = first % max(1, given.shape[1])
        rows = edges if self._edge_rows is None else self._edge_rows[edges]
        return receivers[first], neighbors[first], rows

    def _tensor(self, values: object) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=torch.long, device=self._device)
