"""A graph that the user gives afterwards, in any usual form, as a true/false matrix for each sample."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.support.errors import AttngraphError, UsageError, require_index
from attngraph_store.user_tables.cells import Cells
from attngraph_store.user_tables.choices import TableChoices
from attngraph_store.user_tables.edges import read_edges
from attngraph_store.user_tables.values import may_be_thousands, whole_number_in

from ..core.graph import Graph


def by_sample(truth: Any, samples: int, sample: int | None) -> dict[int, Any]:
    """The graph of each sample that has one. None stands for the sample's own input graph."""
    if sample is not None:
        sample = require_index("sample", sample, samples)
    if truth is None:
        given = dict.fromkeys(range(samples))
    elif isinstance(truth, pd.DataFrame) and "sample" in truth:
        given = dict(list(truth.groupby("sample", dropna=False)))
    elif isinstance(truth, Mapping) and not sparse.issparse(truth):
        given = dict(truth)
    elif _is_list_of_graphs(truth):
        if len(truth) != samples:
            raise UsageError(
                f"there are {len(truth)} true graphs for {samples} samples: for some of them, give a dict"
            )
        given = dict(enumerate(truth))
    elif sample is None and samples > 1:
        raise UsageError(
            f"this run holds {samples} samples: say which one the true graph is of, or give one each"
        )
    else:
        given = {sample or 0: truth}
    if truth is not None and any(graph is None for graph in given.values()):
        raise UsageError("a true graph is None: to leave a sample out, give a dict of the others")
    given = {require_index("sample", number, samples): graph for number, graph in given.items()}
    if sample is not None and sample not in given:
        raise UsageError(f"there is no true graph for sample {sample}")
    return dict(sorted(given.items())) if sample is None else {sample: given[sample]}


def _is_list_of_graphs(truth: Any) -> bool:
    """A matrix may be a list too, whose items are rows."""
    if isinstance(truth, list | tuple):
        first = truth[0] if truth else ()
        return hasattr(first, "is_directed") or np.ndim(first) > 1
    return getattr(truth, "ndim", 2) == 3


def true_edges(truth: Any, graph: Graph, sample: int) -> sparse.csr_array:
    """True at (query, key), over the nodes of `graph` that are no extra tokens."""
    is_real = ~graph.node_data.get("extra_token", np.zeros(graph.size, bool))
    edges = graph.adjacency() if truth is None else _matrix(truth, graph.size, sample)
    if edges.shape == (graph.size,) * 2:
        return edges[is_real][:, is_real]
    if edges.shape != (is_real.sum(),) * 2:
        without = "" if is_real.all() else f", or {is_real.sum()} without its extra tokens"
        raise UsageError(
            f"the true graph of sample {sample} has shape {edges.shape}, and the sample has {graph.size} "
            f"nodes{without}; give a square matrix, or a table of source and target"
        )
    return edges


def _matrix(truth: Any, size: int, sample: int) -> sparse.csr_array:
    if isinstance(truth, pd.DataFrame) and {"source", "target"} <= set(truth):
        return _from_pairs(truth[["source", "target"]].to_numpy().tolist(), size, is_directed=True)
    if hasattr(truth, "get_edgelist"):  # igraph
        return _from_pairs(truth.get_edgelist(), truth.vcount(), is_directed=truth.is_directed())
    if hasattr(truth, "is_directed"):  # networkx, whose nodes must be indices
        return _from_pairs(list(truth.edges()), size, is_directed=truth.is_directed())
    try:
        matrix = sparse.csr_array(truth if sparse.issparse(truth) else np.asarray(truth, float), dtype=float)
    except (TypeError, ValueError):
        raise UsageError(
            f"the true graph of sample {sample} is no matrix, graph, or table of source and target"
        ) from None
    if not (matrix.data >= 0).all():
        raise UsageError(f"the true graph of sample {sample} has NaN or negative entries: give 0 for no edge")
    return matrix > 0


def _from_pairs(pairs: list[Any], size: int, *, is_directed: bool) -> sparse.csr_array:
    ends = np.array([require_index("node", node, size) for pair in pairs for node in pair], int)
    edges = sparse.csr_array((np.ones(len(pairs), bool), (ends[::2], ends[1::2])), shape=(size, size))
    return edges if is_directed else edges + edges.T


def read_truth(path: Path, edge_columns: str | None = None) -> pd.DataFrame:
    """A table of node indices, `source` and `target`, and perhaps `sample`."""
    edges = read_edges(path, TableChoices.of(edge_columns=edge_columns), str.isdecimal)
    cells = edges.cells
    if not edges.has_header and cells.text.shape[1] > 2 and edge_columns is None:
        raise AttngraphError(
            f"{path} has no header, and one of its {cells.text.shape[1]} columns may be the sample: "
            "add a header, or if none is, pass --edge-columns column_1,column_2"
        )
    columns = {"source": edges.ends[0], "target": edges.ends[1], "sample": cells.find("sample")}
    table = pd.DataFrame(
        {name: _indices(cells, found) for name, found in columns.items() if found is not None}
    )
    backward = table[edges.are_undirected()].rename(columns={"source": "target", "target": "source"})
    return pd.concat([table, backward], ignore_index=True)


def _indices(cells: Cells, name: str) -> np.ndarray:
    def index_in(word: str) -> int:
        number = int(word) if re.fullmatch(r"[0-9]{1,12}", word) else whole_number_in(word)
        return -1 if number is None or not 0 <= number < 10**12 or may_be_thousands(word) else number

    indices = np.array([index_in(word) for word in cells.words(name)], int)
    cells.refuse(indices < 0, name, "is no index from 0")
    return indices
