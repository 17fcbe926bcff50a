"""A graph that the user gives afterwards, in any usual form, as a true/false matrix for each sample."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.support.errors import AttngraphError, UsageError, require_index
from attngraph_store.user_tables.cells import plain_name
from attngraph_store.user_tables.choices import TableChoices
from attngraph_store.user_tables.edges import read_edges
from attngraph_store.user_tables.ids import indices_in, places_by_name

from ..core.graph import Graph

_ENDS, _INDEX_ENDS = ("source", "target"), ("source_index", "target_index")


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
    edges = graph.adjacency() if truth is None else _matrix(truth, graph, sample)
    if edges.shape == (graph.size,) * 2:
        return edges[is_real][:, is_real]
    if edges.shape != (is_real.sum(),) * 2:
        without = "" if is_real.all() else f", or {is_real.sum()} without its extra tokens"
        raise UsageError(
            f"the true graph of sample {sample} has shape {edges.shape}, and the sample has {graph.size} "
            f"nodes{without}; give a square matrix, or a table of source and target"
        )
    return edges


def _matrix(truth: Any, graph: Graph, sample: int) -> sparse.csr_array:
    if isinstance(truth, pd.DataFrame):
        for ends in (_INDEX_ENDS, _ENDS):
            if set(ends) <= set(truth):
                return _from_pairs(truth[list(ends)], graph, is_directed=True)
    if hasattr(truth, "get_edgelist"):  # igraph
        return _from_igraph(truth, graph)
    if hasattr(truth, "is_directed"):  # networkx
        table = pd.DataFrame(list(truth.edges()), columns=_ENDS)
        return _from_pairs(table, graph, is_directed=truth.is_directed())
    try:
        matrix = sparse.csr_array(truth if sparse.issparse(truth) else np.asarray(truth, float), dtype=float)
    except (TypeError, ValueError):
        raise UsageError(
            f"the true graph of sample {sample} is no matrix, graph, or table of source and target"
        ) from None
    if not (matrix.data >= 0).all():
        raise UsageError(f"the true graph of sample {sample} has NaN or negative entries: give 0 for no edge")
    return matrix > 0


def _from_igraph(network: Any, graph: Graph) -> sparse.csr_array:
    """By its vertices' names if they are the nodes', and otherwise by their order."""
    pairs, size = np.array(network.get_edgelist(), int).reshape(-1, 2), network.vcount()
    if "name" in network.vs.attributes():
        names = np.array([str(name) for name in network.vs["name"]], object)
        places = places_by_name(names, graph.node_names)
        if (places >= 0).all():
            pairs, size = places[pairs], graph.size
        elif (np.diff(places[places >= 0]) < 0).any():
            raise UsageError(
                f"the true graph is in another order, and its {names[places.argmin()]!r} names no one node"
            )
    return _edges(pairs, size, is_directed=network.is_directed())


def _from_pairs(table: pd.DataFrame, graph: Graph, *, is_directed: bool) -> sparse.csr_array:
    """The ends are ids, as in the table that gave the run its edges, or if none is an id, indices."""
    words = np.array([str(word) for word in table.to_numpy(object).ravel()], object)
    nodes, expected = indices_in(words, graph.size), f"is no index from 0 to {graph.size - 1}"
    names = graph.node_data.get("name")
    # Some tokens and atoms may be called "1", but these are no ids.
    has_ids = names is not None and "token_id" not in graph.node_data and len(set(names)) == len(names)
    if names is not None and tuple(table) == _ENDS and (has_ids or (nodes < 0).all()):
        named = places_by_name(words, names)
        if (named >= 0).any():
            nodes, expected = (
                named,
                f"is no node's id: if these are indices, head them {','.join(_INDEX_ENDS)}",
            )
        else:
            expected = f"{expected}, nor the name of one node"
    if (nodes < 0).any():
        place = int(np.argmax(nodes < 0))
        row = f"{table.index.name or 'in the true graph, row'} {table.index[place // 2]}"
        raise UsageError(f"{row}: {table.columns[place % 2]} {words[place]!r} {expected}")
    return _edges(nodes.reshape(-1, 2), graph.size, is_directed=is_directed)


def _edges(pairs: np.ndarray, size: int, *, is_directed: bool) -> sparse.csr_array:
    edges = sparse.csr_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(size, size))
    return edges if is_directed else edges + edges.T


def read_truth(path: Path, names: np.ndarray, edge_columns: str | None = None) -> pd.DataFrame:
    """The two ends of each edge as typed, and perhaps its `sample`, by line. `names` are the run's."""
    edges = read_edges(path, TableChoices.of(edge_columns=edge_columns), set(names).__contains__)
    cells = edges.cells
    if not edges.has_header and cells.text.shape[1] > 2 and edge_columns is None:
        raise AttngraphError(
            f"{path} has no header, and one of its {cells.text.shape[1]} columns may be the sample: "
            'add a header, or if none is, pass `edge_columns="column_1,column_2"`'
        )
    # An export has the indices under source and target, and the names beside them.
    is_export = tuple(edges.ends) == _ENDS and "source_name" in cells.text
    source, target = _INDEX_ENDS if is_export or plain_name(edges.ends[0]).endswith("index") else _ENDS
    table = pd.DataFrame(
        {source: cells.words(edges.ends[0]), target: cells.words(edges.ends[1])},
        cells.text.index.rename(f"{path}, line"),
    )
    if (column := cells.find("sample")) is not None:
        table["sample"] = indices_in(cells.words(column), len(names))
        cells.refuse(table["sample"].to_numpy() < 0, column, "is no sample of the run, counted from 0")
    return pd.concat([table, table[edges.are_undirected()].rename(columns={source: target, target: source})])
