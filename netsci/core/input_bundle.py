"""The input graphs of several samples of one size, as arrays with a first axis for the sample."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.matrices.hops import UNREACHABLE
from attngraph_store.records.input_graph import InputGraph

_LARGEST_SEARCHED_BY_PRODUCTS = 64  # nodes; each hop costs their cube


@dataclass(frozen=True, eq=False)
class InputBundle:
    """What an `InputGraph` is to one graph. The samples have their extra tokens in the same places."""

    numbers: np.ndarray  # of the samples, in their run
    size: int
    node_data: Mapping[str, np.ndarray]  # each (samples, size)
    given_adjacency: np.ndarray | None  # (samples, size, size)
    direction: str
    results: dict[Any, np.ndarray] = field(default_factory=dict)  # of what was computed for each sample

    @classmethod
    def of(cls, whole: InputGraph, samples: np.ndarray, size: int) -> "InputBundle":
        starts = whole.sample_starts[samples]
        nodes = starts[:, None] + np.arange(size)
        node_data = {name: column[nodes] for name, column in whole.node_data.items()}
        given = None
        if whole.edges is not None:
            given = np.zeros((len(samples), size, size), bool)
            for adjacency, sample, start in zip(given, samples, starts, strict=True):
                sources, targets = whole.edges[:, whole.sample_edges(sample)] - start
                adjacency[sources, targets] = True
        return cls(samples, size, node_data, given, whole.direction)

    @property
    def samples(self) -> int:
        return len(self.numbers)

    @cached_property
    def names(self) -> np.ndarray:
        numbers = np.broadcast_to(np.arange(self.size).astype(str), (self.samples, self.size))
        return self.node_data.get("name", numbers)

    @cached_property
    def adjacency(self) -> np.ndarray:
        given = self.given_adjacency
        assert given is not None
        if self.direction == "out":
            return given
        return given.mT if self.direction == "in" else given | given.mT

    @cached_property
    def neighborhood(self) -> np.ndarray:
        return self.adjacency | np.eye(self.size, dtype=bool)

    @cached_property
    def hops(self) -> np.ndarray:
        if self.size > _LARGEST_SEARCHED_BY_PRODUCTS:
            from scipy.sparse.csgraph import dijkstra

            distances = [dijkstra(sparse.csr_array(each), unweighted=True) for each in self.adjacency]
            return np.nan_to_num(distances, posinf=UNREACHABLE).astype(np.int16)
        step = self.neighborhood.astype(np.float32)
        reached = np.broadcast_to(np.eye(self.size, dtype=bool), step.shape)
        hops = np.zeros(step.shape, np.int16)
        while True:
            hops += ~reached  # a pair gains one for each round in which it is still out of reach
            further = reached.astype(np.float32) @ step > 0
            if np.array_equal(further, reached):
                return np.where(reached, hops, UNREACHABLE)
            reached = further

    @cached_property
    def real_nodes(self) -> np.ndarray:
        """Those that are no extra token."""
        extra = self.node_data.get("extra_token")
        return np.arange(self.size) if extra is None else np.flatnonzero(~extra[0])

    @cached_property
    def without_extra_tokens(self) -> "InputBundle":
        real, given = self.real_nodes, self.given_adjacency
        node_data = {name: column[:, real] for name, column in self.node_data.items()}
        given = None if given is None else given.take(real, axis=1).take(real, axis=2)
        return InputBundle(self.numbers, len(real), node_data, given, self.direction)
