"""Attention as a weighted directed graph."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from scipy import sparse

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.matrices.matrix import Block, DenseMatrix, Induced, Matrix, Rows, split_rows
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import UndefinedError, require_index
from attngraph_store.support.resources import require_memory

from .aggregation import Normalised
from .blocks import diagonal_of, reciprocal, working_type
from .held import hold
from .report.formats import Page
from .workspace import Workspace

if TYPE_CHECKING:
    import igraph
    import networkx

    from .export.keep import Kept
    from .run import Run

Options = ParamSpec("Options")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Origin:
    """Which part of which run a graph shows."""

    run: "Run"
    layers: tuple[int, ...]
    head: int | None
    description: Mapping[str, Any]
    nodes: np.ndarray | None = None  # their numbers in the run, if some were removed


@dataclass(frozen=True)
class Margins:
    """`received` sums each column after the rows are normalised; `in_strength` sums it as it is."""

    row_sums: np.ndarray
    in_strength: np.ndarray
    received: np.ndarray


class AttentionGraph:
    """The edge i → j carries the attention that query i pays to key j. `Run.graph` makes one.

    The weights are computed on first use and then kept, as are the measures taken on them.
    """

    def __init__(
        self, matrix: Matrix, prior: Matrix | None, nodes: InputGraph, workspace: Workspace, origin: Origin
    ) -> None:
        self._lazy, self._lazy_prior, self._input = matrix, prior, nodes
        self._workspace, self._origin = workspace, origin
        self._results: dict[Any, Any] = {}

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}={value}" for name, value in self.provenance.items() if value is not None)
        return f"<AttentionGraph of {self.size} nodes: {parts}>"

    def _repr_html_(self) -> str:
        from .report.html.pictures import thumbnail

        rows = [[name, str(value)] for name, value in self.provenance.items() if value is not None]
        return Page(["AttentionGraph", f"{self.size} nodes"], rows).html() + thumbnail(self)

    @property
    def size(self) -> int:
        return self._input.size

    @property
    def node_names(self) -> np.ndarray:
        return self._input.names.copy()

    @property
    def provenance(self) -> dict[str, Any]:
        """The run, and the choices that made this graph from it."""
        return dict(self._origin.description)

    @property
    def prior(self) -> "AttentionGraph":
        """What the mask and bias alone would give, aggregated in the same way."""
        return self if self._lazy_prior is None else self._separate_prior

    def without(self, nodes: Iterable[int]) -> "AttentionGraph":
        """The graph on the other nodes, with its rows normalised again. One sink can hide all else."""
        removed = {int(node) for node in nodes}
        for node in removed:
            require_index("node", node, self.size)
        kept = np.setdiff1d(np.arange(self.size), list(removed))
        weights, prior = (Normalised(Induced(graph._matrix, kept)) for graph in (self, self.prior))
        named = replace(self._input, node_data={**self._input.node_data, "name": self._input.names})
        numbers = kept if self._origin.nodes is None else self._origin.nodes[kept]
        count = len(removed) + self._origin.description.get("removed_nodes", 0)
        origin = replace(self._origin, description=self.provenance | {"removed_nodes": count}, nodes=numbers)
        return AttentionGraph(weights, prior, named.induced(kept), self._workspace, origin)

    def to_numpy(self) -> np.ndarray:
        require_memory(8 * self.size**2, "a dense array", "use to_scipy(keep='top:32')")
        weights = np.empty((self.size, self.size), working_type(self._lazy))
        for rows, block in self._dense_blocks():
            weights[rows] = block
        return weights

    def to_scipy(self, *, keep: str = "all", reverse: bool = False) -> sparse.csr_array:
        """`keep` is all, top:K (a row), mass:SHARE (of each row), min:WEIGHT or quasi (the quasi-adjacency).

        `reverse` points the edges from key to query, the way that information flows.
        """
        return self._kept(keep, reverse, "sparse").weights

    def to_igraph(self, *, keep: str = "all", reverse: bool = False) -> "igraph.Graph":
        """A directed graph with node, edge and graph attributes. The options are those of `to_scipy`."""
        from .export.networks import as_igraph

        return as_igraph(self, self._kept(keep, reverse, "igraph"))

    def to_networkx(self, *, keep: str = "all", reverse: bool = False) -> "networkx.DiGraph":
        """As `to_igraph`, with nodes numbered from 0."""
        from .export.networks import as_networkx

        return as_networkx(self, self._kept(keep, reverse, "networkx"))

    def export(
        self, path: StrPath, *, keep: str = "all", reverse: bool = False, overwrite: bool = False
    ) -> float:
        """Write .graphml, .gexf, .csv, .npy or .npz, and return the share of the mass that was kept."""
        from .export.files import write_graph

        return write_graph(self, path, keep, reverse, overwrite)

    # What follows is for the measures, and is not public.

    def _require_all_rows(self) -> None:
        if self._origin.description.get("sampled_rows"):
            raise UndefinedError("it needs the influence on all nodes, which verify --rows measures")

    def _kept(self, keep: str, reverse: bool, target: str) -> "Kept":
        from .export.keep import keep_edges

        return keep_edges(self, keep, reverse, target)

    @cached_property
    def _separate_prior(self) -> "AttentionGraph":
        assert self._lazy_prior is not None
        description = {**self._origin.description, "weights": "prior"}
        origin = replace(self._origin, description=description)
        return type(self)(self._lazy_prior, None, self._input, self._workspace, origin)

    @cached_property
    def _matrix(self) -> Matrix:
        return hold(self._lazy, self._workspace)

    @property
    def _rows(self) -> np.ndarray:
        """The rows that `_blocks` covers."""
        return np.arange(self.size)

    def _blocks(self) -> Iterator[tuple[Rows, Block]]:
        return self._matrix.blocks(self._workspace.block_entries)

    def _dense_blocks(self) -> Iterator[tuple[Rows, np.ndarray]]:
        for rows in split_rows(np.full(self.size, self.size), self._workspace.block_entries):
            yield rows, self._matrix.rows(rows)

    def _diagonal(self, nodes: np.ndarray) -> np.ndarray:
        return self._whole_diagonal[nodes]

    @cached_property
    def _whole_diagonal(self) -> np.ndarray:
        return np.concatenate([diagonal_of(block, rows) for rows, block in self._blocks()], dtype=np.float64)

    @cached_property
    def _margins(self) -> Margins:
        row_sums, columns = np.empty(self.size), np.zeros((2, self.size))
        for rows, block in self._blocks():
            block = block.astype(np.float64, copy=False)
            row_sums[rows] = block.sum(axis=1)
            columns += np.stack([np.ones(block.shape[0]), reciprocal(row_sums[rows])]) @ block
        return Margins(row_sums, *columns)

    @property
    def _structure(self) -> "AttentionGraph":
        """The graph to set against the input graph: this one, less extra tokens such as [CLS]."""
        if self._input.edges is None:
            raise UndefinedError("the run has no input graph")
        extra = self._input.node_data.get("extra_token")
        return self._without_extra_tokens if extra is not None and extra.any() else self

    @cached_property
    def _without_extra_tokens(self) -> "AttentionGraph":
        nodes = np.flatnonzero(~self._input.node_data["extra_token"])
        if not len(nodes):
            raise UndefinedError("every node is an extra token")
        matrix = DenseMatrix(self._matrix.rows(nodes)[None, :, nodes], 0)
        return AttentionGraph(matrix, None, self._input.without_extra_tokens, self._workspace, self._origin)


def shared(
    measure: Callable[Concatenate[AttentionGraph, Options], Result],
) -> Callable[Concatenate[AttentionGraph, Options], Result]:
    """Compute a measure once for each graph and options. Callers get copies, which they may change."""

    @wraps(measure)
    def remembering(graph: AttentionGraph, /, *arguments: Options.args, **options: Options.kwargs) -> Result:
        key = (measure, arguments, tuple(sorted({**(measure.__kwdefaults__ or {}), **options}.items())))
        if key not in graph._results:
            try:
                graph._results[key] = measure(graph, *arguments, **options)
            except UndefinedError as error:
                graph._results[key] = UndefinedError(str(error))  # a traceback would keep the graph alive
        result = _copied(graph._results[key])
        if isinstance(result, UndefinedError):
            raise UndefinedError(str(result))
        return result

    return remembering


def _copied(result: Any) -> Any:
    """Results are arrays, or tuples and records of them. On small graphs `deepcopy` would dominate."""
    if isinstance(result, np.ndarray | dict):
        return result.copy()
    if isinstance(result, tuple):
        return tuple(map(_copied, result))
    kind: Any = type(result)
    return kind(*map(_copied, vars(result).values())) if is_dataclass(result) else result
