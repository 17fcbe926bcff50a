"""An attention graph in igraph and networkx, with what a network scientist needs attached."""

from typing import TYPE_CHECKING

import numpy as np

from ..core.blocks import entries_at
from ..core.graph import Graph
from ..measures.per_node import node_attributes
from .keep import KeptEdges

if TYPE_CHECKING:
    import igraph
    import networkx


def edge_columns(graph: Graph, kept: KeptEdges) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """(edges, 2) sources and targets, and their attributes.

    `length` is 1 / weight: igraph's shortest paths need it above 0, which -log(weight) is not at weight 1.
    """
    edges = kept.weights.tocoo()
    columns = {"weight": edges.data, "length": 1 / np.maximum(edges.data, 1e-300)}
    if graph.has_input_graph:
        pairs = edges.coords[::-1] if kept.reverse else edges.coords
        columns["in_input_graph"] = entries_at(graph.adjacency(), *pairs).astype(bool)
    return np.column_stack(edges.coords), columns


def as_igraph(graph: Graph, kept: KeptEdges) -> "igraph.Graph":
    import igraph

    edges, columns = edge_columns(graph, kept)
    return igraph.Graph(
        graph.size,
        edges,
        directed=True,
        graph_attrs=kept.describe(graph),
        vertex_attrs={name: values.tolist() for name, values in node_attributes(graph).items()},
        edge_attrs={name: values.tolist() for name, values in columns.items()},
    )


def as_networkx(graph: Graph, kept: KeptEdges) -> "networkx.DiGraph":
    import networkx

    edges, columns = edge_columns(graph, kept)
    network = networkx.DiGraph(**kept.describe(graph))
    network.add_nodes_from(enumerate(_records(node_attributes(graph))))
    network.add_edges_from(zip(*edges.T.tolist(), _records(columns), strict=True))
    return network


def _records(columns: dict[str, np.ndarray]) -> list[dict[str, object]]:
    lines = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, line, strict=True)) for line in lines]
