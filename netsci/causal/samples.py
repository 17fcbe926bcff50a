"""The samples of a run one at a time, and the rows of them that are measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from attngraph_store.matrices.matrix import Matrix, densify
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.progress import track

from ..core.combining import left_product
from ..core.graph import Graph
from ..core.workspace import Workspace
from ..runs.run import Run

POOLED = -1  # as a query: the mean of all rows, which is what a pooled readout sees


@dataclass(frozen=True)
class Sample:
    """One sample of a run that is being verified.

    `run` holds this sample alone, and `nodes` is its place in the whole run.

    `chain` has the layers that product, rollout and mean are taken over.
    """

    number: int
    run: Run
    nodes: slice
    chain: Sequence[int]

    @property
    def graph(self) -> InputGraph:
        return self.run.input_graph

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.run.memory, self.run.size)

    @property
    def is_extra_token(self) -> np.ndarray:
        return self.graph.node_data.get("extra_token", np.zeros(self.run.size, bool))

    def aggregate(self, how: str = "product") -> Graph:
        return self.run.graph(layer=self.chain, aggregate=how)

    def places(self, graph: Graph) -> np.ndarray:
        """The graph's nodes within the sample: all of them, or those of its layers' sequence."""
        sequence = self.run.stored_layers[graph.origin.layers[0]].sequence
        if sequence is None:
            return np.arange(self.run.size)
        return np.flatnonzero(self.graph.node_data["sequence"] == sequence)

    def rows(self, graph: Graph, queries: np.ndarray) -> np.ndarray:
        """The rows of a graph of this sample, over all its nodes. Those of other sequences are empty."""
        places, rows = self.places(graph), np.zeros((len(queries), self.run.size))
        if (queries == POOLED).any():
            rows[:, places] = graph.margins.in_strength / graph.size
        else:
            inside = np.isin(queries, places)
            rows[np.ix_(inside, places)] = densify(graph.rows(places.searchsorted(queries[inside])))
        return rows

    def matrix_rows(self, matrix: Matrix, queries: np.ndarray) -> np.ndarray:
        if (queries == POOLED).any():
            return left_product(np.full((1, matrix.size), 1 / matrix.size), matrix, self.workspace)
        return matrix.rows(queries)


class Samples:
    """A sample's attention is read when its turn comes, and let go after."""

    def __init__(self, run: Run, output_nodes: np.ndarray) -> None:
        self.run, self.chain = run, _main_chain(run, output_nodes)
        self.offsets = np.append(run.input_graph.sample_starts, run.size)

    def __getitem__(self, number: int) -> Sample:
        nodes = slice(*map(int, self.offsets[number : number + 2]))
        return Sample(number, self.run.only_sample(number), nodes, self.chain)

    @cached_property
    def default_aggregate(self) -> str:
        """That of a report without options."""
        return self.run.graph(sample=0, layer=self.chain).provenance["aggregate"]

    def each(self, work: str, numbers: Sequence[int] | None = None) -> Iterator[Sample]:
        for number in track(range(self.run.samples) if numbers is None else numbers, work):
            yield self[number]

    def of_nodes(self, nodes: np.ndarray) -> np.ndarray:
        return self.offsets.searchsorted(nodes, side="right") - 1


def _main_chain(run: Run, output_nodes: np.ndarray) -> list[int]:
    """Of the chains of self-attention among the nodes that have outputs, the longest; then the later."""

    def rank(chain: list[int]) -> tuple[bool, bool, int, int]:
        first = run.stored_layers[chain[0]]
        is_theirs = first.sequence is None or bool(
            output_nodes[run.input_graph.node_data["sequence"] == first.sequence].any()
        )
        return not first.is_cross, is_theirs, len(chain), chain[-1]

    return max(run.stacks.values(), key=rank)


@dataclass(frozen=True)
class MeasuredRows:
    """True influence. Row k is of `samples[k]`, whose node `queries[k]` it explains, or else POOLED.

    The rows are in the order of the nodes, normalised, and padded with zeros to the largest sample.
    """

    samples: np.ndarray
    queries: np.ndarray
    influence: np.ndarray

    @classmethod
    def none(cls) -> "MeasuredRows":
        return cls(np.empty(0, int), np.empty(0, int), np.empty((0, 0)))

    @property
    def sample_numbers(self) -> list[int]:
        return np.unique(self.samples).tolist()

    def of(self, sample: Sample) -> slice:
        return slice(*self.samples.searchsorted([sample.number, sample.number + 1]))
