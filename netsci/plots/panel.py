"""What the kinds of figure share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ..core.blocks import values_of
from ..core.graph import Graph
from ..core.undefined import NO_ATTENTION

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"
PALETTE = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


class Panel(Protocol):
    def draw(self, axes: "Axes") -> None: ...


def log_edges(graphs: Iterable[Graph], bins: int) -> np.ndarray:
    """Evenly spaced log10 weights that span the positive weights of the graphs."""
    low, high = np.inf, 0.0
    for graph in graphs:
        for _, block in graph.blocks():
            weights = values_of(block)
            low, high = (
                min(low, weights.min(where=weights > 0, initial=np.inf)),
                max(high, weights.max(initial=0)),
            )
    if high == 0:
        raise UndefinedError(NO_ATTENTION)
    return np.linspace(np.log10(low) - 0.1, np.log10(high) + 0.1, bins + 1)


def bin_of(weights: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Bins count from 1, and a weight of 0 goes to bin 0."""
    with np.errstate(divide="ignore"):
        position = (np.log10(weights) - edges[0]) / (edges[1] - edges[0])
    return np.clip(position + 1, 0, len(edges) - 1).astype(np.intp)
