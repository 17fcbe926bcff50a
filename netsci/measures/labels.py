"""The classes of a graph's nodes."""

import numpy as np

from attngraph_store.records.input_graph import is_labelled
from attngraph_store.support.errors import UndefinedError

from ..graph import AttentionGraph, shared

UNLABELLED = -1


@shared
def class_codes(graph: AttentionGraph) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each node's place among them. Negative, NaN and empty labels are UNLABELLED."""
    labels = graph._input.node_data.get("label", np.full(graph.size, UNLABELLED))
    labelled = is_labelled(labels)
    if not labelled.any():
        raise UndefinedError("the nodes have no labels")
    codes = np.full(graph.size, UNLABELLED)
    classes, codes[labelled] = np.unique(labels[labelled], return_inverse=True)
    return classes, codes
