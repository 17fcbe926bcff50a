"""Cross attention, where no node is both a query and a key."""

import numpy as np

from ..core.graph import Graph
from ..core.undefined import require

CROSS = "this is cross attention, whose queries and keys are different nodes"


def require_same_nodes(graph: Graph) -> None:
    """For measures of loops, walks and groups, which need each node at both ends of the attention."""
    require(not graph.origin.is_cross, CROSS)


def is_query(graph: Graph) -> np.ndarray:
    return graph.prior.margins.row_sums > 0


def is_key(graph: Graph) -> np.ndarray:
    return graph.prior.margins.in_strength > 0
