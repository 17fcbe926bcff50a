"""Attention as a weighted directed graph: all that a measure may use, built in or a user's own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import Block, Induced, Matrix, Rows, split_rows
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.node_choice import NodeChoice, chosen_nodes
from attngraph_store.support.errors import UndefinedError, UsageError

from .blocks import diagonal_of, read_only, reciprocal, row_sums_of, working_type
from .combining import Normalised
from .computed import InMemory, compute_once
from .even import Even, Formula, simplified
from .origin import Origin
from .undefined import NO_INPUT_GRAPH
from .workspace import Workspace


@dataclass(frozen=True)
class Margins:
    """The sums of a matrix, with one value a node.

    Attributes:
        row_sums: The attention that each node pays. It is 0 for an empty row.
        in_strength: The column sums of the weights as they are.
        received: The column sums once each row is normalised.
    """

    row_sums: np.ndarray
    in_strength: np.ndarray
    received: np.ndarray


@dataclass(frozen=True)
class Storage:
    """How a graph's weights are kept, for a measure that chooses its method by that.

    Attributes:
        is_sparse: Whether blocks are sparse arrays.
        dtype: The type of their values.
        entries: At most how many values all blocks hold.
        block_entries: About how many values one block holds.
        room: How many bytes of temporary arrays fit within the run's bound on memory.
    """

    is_sparse: bool
    dtype: type[np.floating]
    entries: int
    block_entries: int
    room: int


class Graph:
    """The edge i → j carries the attention that query i pays to key j.

    The weights are computed on first use and then kept. Threads may read one graph at the same time.
    """

    def __init__(
        self,
        matrix: Matrix,
        prior: Matrix | None,
        nodes: InputGraph,
        workspace: Workspace,
        origin: Origin,
        provenance: Mapping[str, Any],
    ) -> None:
        """`matrix` computes rows on demand. `prior` is None for a graph that is its own prior."""
        self._lazy, self._input = simplified(matrix), nodes
        self._lazy_prior = None if prior is None else simplified(prior)
        self._workspace, self._origin, self._provenance = workspace, origin, provenance
        workspace.require_room(nodes.size, is_sparse=matrix.is_sparse or isinstance(self._lazy, Formula))
        self._results: dict[Any, Any] = {}  # see caching.py

    @property
    def size(self) -> int:
        """The number of nodes."""
        return self._input.size

    @property
    def node_names(self) -> np.ndarray:
        """Each node's name as text, or its index where it has none."""
        return self._input.names.copy()

    @property
    def node_data(self) -> dict[str, np.ndarray]:
        """The stored attributes of the nodes, such as `label`, as read-only arrays."""
        return {name: read_only(column) for name, column in self._input.node_data.items()}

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
        entries = self._workspace.block_entries
        if dense and self._matrix.is_sparse:
            for rows in split_rows(np.full(self.size, self.size), entries):
                yield rows, self._matrix.rows(rows)
        else:
            for rows, block in self._matrix.blocks(entries):
                yield rows, _protected(block)

    def rows(self, nodes: NodeChoice | slice) -> Block:
        """Some rows of the matrix. If the whole is not computed yet, only these are.

        Args:
            nodes: A slice, indices, a true/false mask or names.

        Returns:
            A block as `blocks` gives them, with the rows in the order asked for.
        """
        rows = self._rows_of(nodes)
        matrix, kind = self._readiest, working_type(self._lazy)
        if not isinstance(rows, slice) and not len(rows):
            nothing = np.empty((0, self.size), kind)
            return sparse.csr_array(nothing) if matrix.is_sparse else nothing
        return _protected(matrix.block(rows).astype(kind, copy=False))

    def diagonal(self, nodes: NodeChoice | slice | None = None) -> np.ndarray:
        """The attention that nodes pay to themselves, as it is stored.

        Args:
            nodes: A slice, indices, a true/false mask or names. By default, all nodes.

        Returns:
            One value for each of them.
        """
        return read_only(self._diagonal[..., self._rows_of(nodes)])

    @cached_property
    def margins(self) -> Margins:
        """Each node's `row_sums`, `in_strength`, and what it `received` from the normalised rows."""
        if isinstance(self._lazy, Formula):
            return self._margins_of_formula(self._lazy)
        row_sums, column_sums = [], np.zeros(())
        for _, block in self.blocks():
            block = block.astype(np.float64, copy=False)
            sums = row_sums_of(block)
            row_sums.append(sums)
            column_sums = column_sums + np.stack([np.ones_like(sums), reciprocal(sums)], axis=-2) @ block
        parts = np.concatenate(row_sums, axis=-1), column_sums[..., 0, :], column_sums[..., 1, :]
        return Margins(*map(read_only, parts))

    @property
    def storage(self) -> Storage:
        """How the weights are kept: `is_sparse`, `dtype`, `entries`, `block_entries` and the `room` left."""
        entries = int(self._readiest.row_counts().sum()) if self._lazy.is_sparse else self.size**2
        workspace = self._workspace
        return Storage(
            self._lazy.is_sparse, working_type(self._lazy), entries, workspace.block_entries, workspace.room
        )

    # The input graph

    @property
    def has_input_graph(self) -> bool:
        """If false, `adjacency`, `neighbors` and `hops` raise `UndefinedError`."""
        return self._input.edges is not None

    def adjacency(self, *, as_given: bool = False) -> sparse.csr_array:
        """The input graph.

        Args:
            as_given: Point each edge as the data did, whatever direction the model followed.

        Returns:
            A true/false matrix that is true at (i, j) if j is a neighbor of i.
        """
        nodes = self._with_edges
        return (nodes.given_adjacency if as_given else nodes.adjacency).copy()

    def neighbors(self, rows: NodeChoice | slice) -> Block:
        """Some rows of the adjacency, with every node as its own neighbor.

        Args:
            rows: Those of a block, or any slice, indices, mask or names.

        Returns:
            A true/false block of those rows.
        """
        return self._with_edges.neighborhood[self._rows_of(rows)]

    def hops(self, rows: NodeChoice | slice) -> np.ndarray:
        """Distances in the input graph, along the direction that the model followed.

        Args:
            rows: Those of a block, or any slice, indices, mask or names.

        Returns:
            For each of those nodes, the hops to every node, or -1 where no path leads.
        """
        hops, chosen = self._with_edges.hops, self._rows_of(rows)
        if not isinstance(chosen, slice) and not len(chosen):
            return np.empty((0, self.size), np.int8)
        return read_only(hops.rows(chosen))

    # Graphs made from this one

    @property
    def prior(self) -> Self:
        """What the mask and bias alone would give, aggregated in the same way."""
        return self if self._lazy_prior is None else self._separate_prior

    def without(self, nodes: NodeChoice) -> Self:
        """The graph on the other nodes, with its rows normalised again. One sink can hide all else.

        Args:
            nodes: Indices, a true/false mask or names. A name that several nodes have means all of them.

        Returns:
            A graph whose nodes keep their names and are numbered from 0. Its prior lacks the same nodes.
        """
        removed = chosen_nodes(nodes, self._input.names)
        kept = np.setdiff1d(np.arange(self.size), removed)
        weights, prior = self._normalised_on(kept), self.prior._normalised_on(kept)
        named = replace(self._input, node_data={**self._input.node_data, "name": self._input.names})
        count = len(removed) + self._provenance.get("removed_nodes", 0)
        provenance = self.provenance | {"removed_nodes": count}
        origin = self._origin_on(kept)
        return type(self)(weights, prior, named.induced(kept), self._workspace, origin, provenance)

    @property
    def without_extra_tokens(self) -> Self:
        """The graph to set against the input graph: without tokens such as [CLS], its weights unchanged."""
        extra = self._input.node_data.get("extra_token")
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
        prior = self._lazy if self._lazy_prior is None else self._lazy_prior
        provenance = self.provenance | {"weights": "given"}
        provenance.pop("sampled_rows", None)
        return type(self)(InMemory(block), prior, self._input, self._workspace, self._origin, provenance)

    def _take_over(self, twin: "Graph") -> None:
        """Start from all that is known of a graph with the same weights and nodes, as heads' priors are."""
        computed = ("_workspace", "_matrix", "margins", "_diagonal", "_results", "_on_real_nodes")
        vars(self).update({name: value for name, value in vars(twin).items() if name in computed})

    @cached_property
    def _matrix(self) -> Matrix:
        return compute_once(self._lazy, self._workspace)

    @property
    def _readiest(self) -> Matrix:
        """The computed matrix if there is one yet, and else the one that computes rows on demand."""
        return vars(self).get("_matrix", self._lazy)

    @cached_property
    def _diagonal(self) -> np.ndarray:
        if isinstance(self._lazy, Formula):
            return self._lazy.diagonal
        parts = [diagonal_of(block, rows) for rows, block in self.blocks()]
        return np.concatenate(parts, axis=-1, dtype=np.float64)

    @property
    def _with_edges(self) -> InputGraph:
        if not self.has_input_graph:
            raise UndefinedError(NO_INPUT_GRAPH)
        return self._input

    @cached_property
    def _separate_prior(self) -> Self:
        assert self._lazy_prior is not None
        provenance = self.provenance | {"weights": "prior"}
        return type(self)(self._lazy_prior, None, self._input, self._workspace, self._origin, provenance)

    @cached_property
    def _on_real_nodes(self) -> Self:
        real = np.flatnonzero(~self._input.node_data["extra_token"])
        if not len(real):
            raise UndefinedError("every node is an extra token")
        weights: Matrix = Induced(self._matrix, real)
        if isinstance(self._lazy, Even) and not self._lazy.is_causal and self._lazy.self_weight == 0:
            weights = Even(len(real), False, total=len(real) / self.size)
        prior = None if self._lazy_prior is None else Induced(self._lazy_prior, real)
        nodes, origin = self._input.without_extra_tokens, self._origin_on(real)
        return type(self)(weights, prior, nodes, self._workspace, origin, self._provenance)

    def _margins_of_formula(self, formula: Formula) -> Margins:
        in_strength = formula.left_times(np.ones(self.size))
        sums = np.full(self.size, formula.total), in_strength, in_strength / formula.total
        return Margins(*map(read_only, sums))

    def _normalised_on(self, kept: np.ndarray) -> Matrix:
        if isinstance(self._lazy, Even) and self._lazy.self_weight == 0 and len(kept):
            return Even(len(kept), self._lazy.is_causal)
        return Normalised(Induced(self._matrix, kept))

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
        return chosen_nodes(nodes, self._input.names, keep_order=True)


def _are_indices(nodes: Any, size: int) -> bool:
    """A quick test for what solvers pass, many times over."""
    is_array = isinstance(nodes, np.ndarray) and nodes.ndim == 1 and nodes.dtype.kind == "i"
    return is_array and bool(((nodes >= 0) & (nodes < size)).all())


def _protected(block: Block) -> Block:
    """A dense block may be a view of the kept matrix. A sparse one is always a copy."""
    return read_only(block) if isinstance(block, np.ndarray) else block
