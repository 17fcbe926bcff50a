"""The edges that a base GNN passes messages along: those of a graph, or of each node's k-hop subgraph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from attngraph_store.records.input_graph import InputGraph


@dataclass(frozen=True)
class Messages:
    """PyG's `edge_index`, neighbor above receiver, and the input edge that each message follows."""

    edge_index: Tensor
    edges: Tensor


@dataclass(frozen=True)
class Subgraphs:
    """All k-hop subgraphs side by side. Their node s copies `members[s]` for the centre `centres[s]`."""

    centres: Tensor
    members: Tensor
    messages: Messages


class Structure:
    def __init__(self, graph: InputGraph, k: int, device: torch.device) -> None:
        self.graph, self._k, self._device = graph, k, device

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
        """Each node with each of its neighbors, once, and the input edge that joins them."""
        given = self.graph.edges
        assert given is not None
        ways = {"out": [given], "in": [given[::-1]], "both": [given, given[::-1]]}[self.graph.direction]
        receivers, neighbors = np.hstack(ways).astype(np.int64)
        first = np.unique(receivers * self.graph.size + neighbors, return_index=True)[1]
        return receivers[first], neighbors[first], first % max(1, given.shape[1])

    def _tensor(self, values: object) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=torch.long, device=self._device)
