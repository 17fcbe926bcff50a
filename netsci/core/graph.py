"""Attention as a weighted directed graph: all that a measure may use, built in or a user's own."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Matrix, Rows
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.node_choice import NodeChoice, chosen_nodes
from attngraph_store.support.errors import UndefinedError, UsageError

from .blocks import read_only
from .computed import InMemory
from .origin import Origin
from .source import Margins, MatrixSource, Source, Storage
from .undefined import NO_INPUT_GRAPH
from .workspace import Workspace


class Graph:
    """The edge i → j carries the attention that query i pays to key j.

    The weights are computed on first use and then kept. Threads may read one graph at the same time.
    """

    def __init__(
        self,
        source: Source,
        prior: Callable[[], Source] | None,
        origin: Origin,
        provenance: Mapping[str, Any],
    ) -> None:
        """`prior` gives the prior's source once that is needed. It is None if the graph is its own prior."""
        self._source, self._prior_source, self._origin, self._provenance = source, prior, origin, provenance

    @classmethod
    def _of(
        cls,
        matrix: Matrix,
        prior: Matrix | None,
        nodes: InputGraph,
        workspace: Workspace,
        origin: Origin,
        provenance: Mapping[str, Any],
    ) -> Self:
        """The graph of a matrix that computes its rows on demand."""
        prior_source = None if prior is None else partial(MatrixSource, prior, nodes, workspace)
        return cls(MatrixSource(matrix, nodes, workspace), prior_source, origin, provenance)

    @property
    def size(self) -> int:
        """The number of nodes."""
        return self._source.size

    @property
    def node_names(self) -> np.ndarray:
        """Each node's name as text, or its index where it has none."""
        return self._source.names.copy()

    @property
    def node_data(self) -> dict[str, np.ndarray]:
        """The stored attributes of the nodes, such as `label`, as read-only arrays."""
        return {name: read_only(column) for name, column in self._source.node_data.items()}

    @property
    def provenance(self) -> dict[str, Any]:
        """The run, and the choices that made this graph from it."""
        return dict(self._provenance)

    @property
    def origin(self) -> Origin:
        """The `run` that the graph comes from, with its `layers` and `head`."""
        return self._origin

    # The weights

    def blocks(self, *, dense: bool = False) -> Iterator[tuple[Rows, Block]]:
        """The matrix from top to bottom, in pieces that fit in memory.

        Args:
            dense: Give NumPy arrays even if the graph is sparse.

        Returns:
            Pairs of `rows`, which index the matrix, and a block of those rows: a NumPy array or a SciPy
            `csr_array`. Copy a block before you change it.
        """
        return self._source.blocks(dense)

    def rows(self, nodes: NodeChoice | slice) -> Block:
        """Some rows of the matrix. If the whole is not computed yet, only these are.

        Args:
            nodes: A slice, indices, a true/false mask or names.

        Returns:
            A block as `blocks` gives them, with the rows in the order asked for.
        """
        return self._source.rows(self._rows_of(nodes))

    def diagonal(self, nodes: NodeChoice | slice | None = None) -> np.ndarray:
        """The attention that nodes pay to themselves, as it is stored.

        Args:
            nodes: A slice, indices, a true/false mask or names. By default, all nodes.

        Returns:
            One value for each of them.
        """
        return read_only(self._source.diagonal(self._rows_of(nodes)))

    @property
    def margins(self) -> Margins:
        """Each node's `row_sums`, `in_strength`, and what it `received` from the normalised rows."""
        return self._source.margins()

    @property
    def storage(self) -> Storage:
        """The weights' `is_sparse`, `dtype`, `entries`, `block_entries` and the `room` left."""
        return self._source.storage()

    # The input graph

    @property
    def has_input_graph(self) -> bool:
        """If false, `adjacency`, `neighbors` and `hops` raise `UndefinedError`."""
        return self._source.has_input_graph

    def adjacency(self, *, as_given: bool = False) -> sparse.csr_array:
        """The input graph.

        Args:
            as_given: Point each edge as the data did, whatever direction the model followed.

        Returns:
            A true/false matrix that is true at (i, j) if j is a neighbor of i.
        """
        return self._with_edges.adjacency(as_given)

    def neighbors(self, rows: NodeChoice | slice) -> Block:
        """Some rows of the adjacency, with every node as its own neighbor.

        Args:
            rows: Those of a block, or any slice, indices, mask or names.

        Returns:
            A true/false block of those rows.
        """
        return self._with_edges.neighbors(self._rows_of(rows))

    def hops(self, rows: NodeChoice | slice) -> np.ndarray:
        """Distances in the input graph, along the direction that the model followed.

        Args:
            rows: Those of a block, or any slice, indices, mask or names.

        Returns:
            For each of those nodes, the hops to every node, or -1 where no path leads.
        """
        return self._with_edges.hops(self._rows_of(rows))

    # Graphs made from this one

    @property
    def prior(self) -> Self:
        """What the mask and bias alone would give, aggregated in the same way."""
        return self if self._prior_source is None else self._separate_prior

    def without(self, nodes: NodeChoice) -> Self:
        """The graph on the other nodes, with its rows normalised again. One sink can hide all else.

        Args:
            nodes: Indices, a true/false mask or names. A name that several nodes have means all of them.

        Returns:
            A graph whose nodes keep their names and are numbered from 0. Its prior lacks the same nodes.
        """
        source = self._one_matrix
        removed = chosen_nodes(nodes, source.names)
        kept = np.setdiff1d(np.arange(self.size), removed)
        weights, prior = source.normalised_on(kept), self.prior._one_matrix.normalised_on(kept)
        named = replace(source.nodes, node_data={**source.node_data, "name": source.names})
        count = len(removed) + self._provenance.get("removed_nodes", 0)
        provenance = self.provenance | {"removed_nodes": count}
        return self._of(
            weights, prior, named.induced(kept), source.workspace, self._origin_on(kept), provenance
        )

    @property
    def without_extra_tokens(self) -> Self:
        """The graph without tokens such as [CLS], its weights unchanged, to set against the input graph."""
        extra = self._source.node_data.get("extra_token")
        return self._on_real_nodes if extra is not None and extra.any() else self

    def with_weights(self, weights: Any) -> Self:
        """The same nodes, input graph and prior with other weights, as for a null model.

        Args:
            weights: A square NumPy array or SciPy sparse array, of finite weights from 0 up.

        Returns:
            A graph that every measure takes.
        """
        if sparse.issparse(weights):
            block = sparse.csr_array(weights, copy=True)
            block.sum_duplicates()
        else:
            block = np.array(weights)
        if block.shape != (self.size, self.size):
            raise UsageError(f"the weights have shape {block.shape}, and the graph has {self.size} nodes")
        if not 0 <= block.min() <= block.max() < np.inf:
            raise UsageError("the weights must be finite, and none below 0")
        source, prior = self._one_matrix, self.prior._source
        provenance = self.provenance | {"weights": "given"}
        for name in ("sampled_rows", "null", "null_seed"):
            provenance.pop(name, None)
        given = MatrixSource(InMemory(block), source.nodes, source.workspace)
        return type(self)(given, lambda: prior, self._origin, provenance)

    @property
    def _one_matrix(self) -> MatrixSource:
        assert isinstance(self._source, MatrixSource), "a bundle holds many"
        return self._source

    @property
    def _with_edges(self) -> Source:
        if not self.has_input_graph:
            raise UndefinedError(NO_INPUT_GRAPH)
        return self._source

    @cached_property
    def _separate_prior(self) -> Self:
        assert self._prior_source is not None
        return type(self)(self._prior_source(), None, self._origin, self.provenance | {"weights": "prior"})

    @cached_property
    def _on_real_nodes(self) -> Self:
        extra = self._source.node_data["extra_token"].reshape(-1, self.size)[0]  # alike within a bundle
        source, prior = self._source.without_extra_tokens, self.prior._source
        real_prior = None if self._prior_source is None else lambda: prior.without_extra_tokens
        return type(self)(source, real_prior, self._origin_on(np.flatnonzero(~extra)), self._provenance)

    def _origin_on(self, kept: np.ndarray) -> Origin:
        numbers = self._origin.nodes
        return replace(self._origin, nodes=kept if numbers is None else numbers[kept])

    def _rows_of(self, nodes: NodeChoice | slice | None) -> Rows:
        """A slice of consecutive rows, or else an array of indices."""
        if nodes is None:
            return slice(0, self.size)
        if isinstance(nodes, slice):
            span = range(self.size)[nodes]
            return slice(span.start, span.stop) if span and span.step == 1 else np.array(span, int)
        if _are_indices(nodes, self.size):
            return np.asarray(nodes)
        return chosen_nodes(nodes, self._source.names, keep_order=True)


def _are_indices(nodes: Any, size: int) -> bool:
    """A quick test for what solvers pass, many times over."""
    is_array = isinstance(nodes, np.ndarray) and nodes.ndim == 1 and nodes.dtype.kind == "i"
    return is_array and bool(((nodes >= 0) & (nodes < size)).all())
