"""How much the input graph's edges join nodes of one class. Attention plays no part here."""

from dataclasses import dataclass

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ..core.blocks import reciprocal
from ..core.caching import cached_per_graph
from ..core.graph import Graph
from .column import Column
from .input_graph import on_input_nodes
from .labels import UNLABELLED, class_codes


@dataclass(frozen=True)
class Homophily:
    """`adjusted` is NaN if all edges lie in one class."""

    node: float
    edge: float
    adjusted: float


@cached_per_graph
def homophily(graph: Graph) -> Homophily:
    """Homophily of the edges as the data gave them, among labelled nodes. Repeated edges count once.

    Args:
        graph: Any graph of the run. Its attention plays no part.

    Returns:
        `node`, the mean share of a node's incoming neighbors in its class, which is 0 for a node with none.
        `edge`, the share of edges within a class. `adjusted`, which is (h - p) / (1 - p) on the symmetrised
        graph, h being its edge homophily and p the sum of squared class shares of degree.
    """
    graph = on_input_nodes(graph)
    codes = class_codes(graph)[1]
    labelled = np.flatnonzero(codes != UNLABELLED)
    given, codes = graph.adjacency(as_given=True)[labelled][:, labelled], codes[labelled]
    if not given.nnz:
        raise UndefinedError("no edge joins labelled nodes")
    sources, targets = given.nonzero()
    same = codes[sources] == codes[targets]
    by_node = np.bincount(targets, same) * reciprocal(np.bincount(targets))
    ends, other_ends = (codes[nodes] for nodes in (given + given.T).nonzero())
    chance = ((np.bincount(ends) / len(ends)) ** 2).sum()
    adjusted = ((ends == other_ends).mean() - chance) / (1 - chance) if chance < 1 else np.nan
    return Homophily(float(by_node.sum() / len(codes)), float(same.mean()), float(adjusted))


def _adjusted(graph: Graph) -> float:
    if np.isnan(homophily(graph).adjusted):
        raise UndefinedError("all edges lie in one class")
    return homophily(graph).adjusted


COLUMNS = [
    Column(
        "node_homophily",
        "input graph: neighbors in a node's class",
        lambda graph: homophily(graph).node,
        baseline=False,
        of_input=True,
        shown="never",
    ),
    Column(
        "edge_homophily",
        "input graph: share of edges within a class",
        lambda graph: homophily(graph).edge,
        baseline=False,
        of_input=True,
    ),
    Column(
        "adjusted_homophily", "input graph: the same beyond chance", _adjusted, baseline=False, of_input=True
    ),
]
