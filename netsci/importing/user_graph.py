"""The user's tables of nodes and edges, laid over imported attention."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import AttngraphError
from attngraph_store.user_tables.cells import read_cells
from attngraph_store.user_tables.graph_tables import edge_columns, node_columns, require_distinct


def listed_nodes(nodes: StrPath | None) -> int | None:
    return None if nodes is None else len(read_cells(Path(nodes)).text)


def with_tables(graph: InputGraph, nodes: StrPath | None, edges: StrPath | None) -> InputGraph:
    """The tables describe all samples end to end, or one graph that every sample shares."""
    sizes = graph.sample_sizes
    one = int(sizes[0]) if (sizes == sizes[0]).all() else None
    columns, count = {}, one or graph.size
    ids, listed_in = np.arange(count).astype(str), f"0 to {count - 1}: for other ids, list them with --nodes"
    if nodes is not None:
        cells = read_cells(Path(nodes))
        columns = node_columns(cells)
        ids, listed_in, count = columns["name"], cells.source, len(cells.text)
        if count not in (graph.size, one):
            raise AttngraphError(f"{nodes} lists {count} nodes, and the attention has {graph.size}")
        numbers = np.arange(count).astype(str).tolist()
        if set(ids) == set(numbers) and ids.tolist() != numbers:
            raise AttngraphError(
                f"{nodes} has the ids 0 to {count - 1} out of order, and its rows must follow the "
                "attention's: sort it by id, or if its order is right, give the ids a prefix"
            )
        if edges is not None:
            require_distinct(cells, ids)
    copies = graph.size // count
    graph = replace(graph, node_data={name: np.tile(column, copies) for name, column in columns.items()})
    if edges is not None:
        pairs, attributes = edge_columns(read_cells(Path(edges)), ids, listed_in)
        graph = replace(
            graph,
            edges=np.concatenate([pairs + copy * count for copy in range(copies)], axis=1),
            edge_data={name: np.tile(column, copies) for name, column in attributes.items()},
        )
        graph.sample_edges(0)  # refuses an edge between two samples
    return graph
