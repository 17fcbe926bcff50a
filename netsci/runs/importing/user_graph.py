"""The user's tables of nodes and edges, laid over imported attention."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.progress import log
from attngraph_store.user_tables.cells import read_cells
from attngraph_store.user_tables.choices import TableChoices
from attngraph_store.user_tables.edges import read_edges
from attngraph_store.user_tables.labels import describe_labels
from attngraph_store.user_tables.nodes import NodeTable
from attngraph_store.user_tables.values import whole_number_in


def read_nodes(nodes: StrPath | None, edges: StrPath | None, choices: TableChoices) -> NodeTable | None:
    if edges is None and choices.edge_columns is not None:
        raise UsageError("`edge_columns=` does not apply: there is no table of `edges=`")
    if nodes is None:
        choices.refuse_all_but(["edge_columns", "decimal"], "there is no table of `nodes=`")
        return None
    return NodeTable.of(read_cells(Path(nodes)), choices)


def with_tables(
    graph: InputGraph, nodes: NodeTable | None, edges: StrPath | None, choices: TableChoices
) -> InputGraph:
    """The tables describe all samples end to end, or one graph that every sample shares."""
    sizes = graph.sample_sizes
    one = int(sizes[0]) if (sizes == sizes[0]).all() else None
    columns, count = {}, one or graph.size
    ids, listed_in = np.arange(count).astype(str), f"0 to {count - 1}: for other ids, list them with `nodes=`"
    if nodes is not None:
        columns = nodes.columns() | nodes.renamed({name: nodes.attribute(name) for name in nodes.others})
        ids, listed_in, count = nodes.ids, nodes.cells.source, len(nodes.ids)
        if count not in (graph.size, one):
            raise AttngraphError(f"{listed_in} lists {count} nodes, and the attention has {graph.size}")
        numbers = [whole_number_in(word) for word in ids]
        if set(numbers) == set(range(count)) and numbers != list(range(count)):
            raise AttngraphError(
                f"{listed_in} has the ids 0 to {count - 1} out of order, and its rows must follow the "
                "attention's: sort it by id, or if its order is right, give the ids a prefix"
            )
        if nodes.label is not None:
            log.info("the label is the column %r, with %s", nodes.label, describe_labels(columns["label"]))
        if edges is not None:
            nodes.require_distinct()
    copies = graph.size // count
    graph = replace(graph, node_data={name: np.tile(column, copies) for name, column in columns.items()})
    if edges is not None:
        table = read_edges(Path(edges), choices, set(ids).__contains__)
        pairs, attributes = table.among(ids, listed_in, choices.decimal)
        graph = replace(
            graph,
            edges=np.concatenate([pairs + copy * count for copy in range(copies)], axis=1),
            edge_data={name: np.tile(column, copies) for name, column in attributes.items()},
        )
        graph.sample_edges(0)  # refuses an edge between two samples
    return graph
