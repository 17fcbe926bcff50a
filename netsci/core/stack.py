"""Many small dense graphs of one size, which a measure takes at once as if they were one graph.

Every array that a `Graph` gives has a first axis more here, for the graph. So a measure that indexes from the
last axis, as in `row_sums[..., rows]`, has one definition for both.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from attngraph_store.matrices.matrix import Block, Rows
from attngraph_store.support.errors import UndefinedError

from .blocks import reciprocal
from .graph import Graph, Margins, Storage
from .input_stack import InputStack
from .origin import Origin
from .undefined import NO_INPUT_GRAPH

LARGEST_STACKED = 200  # nodes; past this a graph's own work outweighs the overhead of taking it alone


@dataclass(frozen=True, eq=False)
class Matrices:
    """Distinct (count, n, n) `weights`, which several graphs may share, and the `results` on each."""

    weights: np.ndarray
    results: dict[Any, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Stack(Graph):
    matrices: Matrices
    inputs: InputStack
    parts: Sequence[Origin]  # they agree in `is_causal`, and their `run` is the whole run
    heads: Sequence[np.ndarray]  # each layer's (heads, samples, n, n), for measures that compare heads
    aggregate: str
    # For each graph, its place in `matrices`, in `inputs` and in `parts`.
    matrix_of: np.ndarray
    sample_of: np.ndarray
    part_of: np.ndarray
    # Each prior once, and each graph's place among them. None in a stack of priors.
    priors: "Stack | None" = None
    prior_of: np.ndarray | None = None
    _results: dict[Any, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.matrix_of)

    def select(self, chosen: np.ndarray) -> "Stack":
        """Some of the graphs. They keep what was computed for their matrices and samples."""
        return replace(
            self,
            matrix_of=self.matrix_of[chosen],
            sample_of=self.sample_of[chosen],
            part_of=self.part_of[chosen],
            prior_of=None if self.prior_of is None else self.prior_of[chosen],
        )

    def per_matrix(self, compute: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        """`compute(weights, *arguments)` for each graph, done once for each distinct matrix."""
        results, key = self.matrices.results, (compute, arguments)
        if key not in results:
            results[key] = compute(self.matrices.weights, *arguments)
        return results[key][self.matrix_of]

    def of_samples(self, compute: Callable[["Stack"], np.ndarray]) -> np.ndarray:
        """`compute(self)`, which has a line for each sample of `inputs`, done once for those samples."""
        if compute not in self.inputs.results:
            self.inputs.results[compute] = compute(self)
        return self.inputs.results[compute]

    # The members of a Graph that stackable measures use

    @property
    def size(self) -> int:
        return self.inputs.size

    @property
    def node_names(self) -> np.ndarray:
        return self.inputs.names[self.sample_of]

    @cached_property
    def node_data(self) -> dict[str, np.ndarray]:
        return {name: column[self.sample_of] for name, column in self.inputs.node_data.items()}

    @property
    def provenance(self) -> dict[str, Any]:
        return {"aggregate": self.aggregate, "sample": self.inputs.numbers[self.sample_of]}

    @property
    def origin(self) -> Origin:
        return self.parts[0]

    def blocks(self, *, dense: bool = False) -> Iterator[tuple[Rows, Block]]:
        yield slice(0, self.size), self._weights

    def rows(self, nodes: Any) -> Block:
        return self._weights[:, nodes]

    def diagonal(self, nodes: Any = slice(None)) -> np.ndarray:
        return self.per_matrix(np.linalg.diagonal)[:, nodes]

    @cached_property
    def margins(self) -> Margins:
        return Margins(*np.moveaxis(self.per_matrix(_margins), 1, 0))

    @property
    def storage(self) -> Storage:
        return Storage(False, np.float64, self.size**2, self.size**2, 0)

    @property
    def has_input_graph(self) -> bool:
        return self.inputs.given_adjacency is not None

    def adjacency(self, *, as_given: bool = False) -> Block:
        inputs = self._inputs_with_edges
        assert inputs.given_adjacency is not None
        return (inputs.given_adjacency if as_given else inputs.adjacency)[self.sample_of]

    def neighbors(self, rows: Any) -> Block:
        return self._inputs_with_edges.neighborhood[:, rows][self.sample_of]

    def hops(self, rows: Any) -> np.ndarray:
        return self._inputs_with_edges.hops[:, rows][self.sample_of]

    @property
    def prior(self) -> "Stack":
        return self if self.priors is None else self._prior_of_each

    @property
    def without_extra_tokens(self) -> "Stack":
        return self if len(self.inputs.real_nodes) == self.size else self._stack_on_real_nodes

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = self.matrices.weights
        return weights if np.array_equal(self.matrix_of, np.arange(len(weights))) else weights[self.matrix_of]

    @cached_property
    def _prior_of_each(self) -> "Stack":
        assert self.priors is not None and self.prior_of is not None
        return self.priors.select(self.prior_of)

    @cached_property
    def _stack_on_real_nodes(self) -> "Stack":
        real = self.inputs.real_nodes
        if not len(real):
            raise UndefinedError("every node is an extra token")
        matrices = Matrices(self.matrices.weights.take(real, axis=1).take(real, axis=2))
        inputs = self.inputs.without_extra_tokens
        return replace(self, matrices=matrices, inputs=inputs, priors=None, prior_of=None)

    @property
    def _inputs_with_edges(self) -> InputStack:
        if not self.has_input_graph:
            raise UndefinedError(NO_INPUT_GRAPH)
        return self.inputs


def _margins(weights: np.ndarray) -> np.ndarray:
    ones = np.ones(weights.shape[-1])
    row_sums = weights @ ones
    columns = np.stack([np.ones_like(row_sums), reciprocal(row_sums)], axis=1) @ weights
    return np.concatenate([row_sums[:, None], columns], axis=1)
