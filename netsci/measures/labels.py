"""The classes of a graph's nodes."""

import numpy as np

from attngraph_store.records.input_graph import is_labelled
from attngraph_store.support.errors import UndefinedError

from ..core.caching import cached_per_graph
from ..core.graph import Graph
from ..core.undefined import require

UNLABELLED = -1
_NO_LABELS = "the nodes have no labels"


@cached_per_graph
def class_codes(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each node's place among them. Negative, NaN and empty labels are UNLABELLED."""
    labels = graph.node_data.get("label")
    if labels is None:
        raise UndefinedError(_NO_LABELS)
    labelled = is_labelled(labels)
    require(labelled.any(axis=-1), _NO_LABELS)
    codes = np.full(labels.shape, UNLABELLED)
    classes, codes[labelled] = np.unique(labels[labelled], return_inverse=True)
    return classes, codes
