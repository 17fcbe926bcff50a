"""What the kinds of figure share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ...core.blocks import values_of
from ...core.graph import Graph
from ...core.undefined import NO_ATTENTION

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#666666"
PALETTE = (BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
STYLE: Any = {"font.size": 9, "axes.titlesize": 9, "legend.fontsize": 8}

# Lower than the default of `layer_communities`, which hides what only one layer has.
COUPLING = 0.1


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options of `plot`."""

    threshold: str = "topk"
    node: int | str | None = None
    show: str = "attention"
    image: Any = None
    coordinates: Any = None
    coupling: float = COUPLING


class Panel(Protocol):
    """Takes one square of a grid."""

    def draw(self, axes: "Axes") -> None: ...


@dataclass(frozen=True)
class Place:
    """Puts things on a figure, in inches from the corner at `left` and `top`."""

    figure: "Figure"
    left: float
    top: float

    def __call__(self, left: float, top: float, width: float, height: float) -> "Axes":
        across, down = self.figure.get_size_inches()
        return self.figure.add_axes((*self._fractions(left, top + height), width / across, height / down))

    def text(self, left: float, top: float, text: str, **style: Any) -> None:
        self.figure.text(*self._fractions(left, top), text, va="top", parse_math=False, **style)

    def _fractions(self, left: float, top: float) -> tuple[float, float]:
        across, down = self.figure.get_size_inches()
        return (self.left + left) / across, 1 - (self.top + top) / down


class Band(Protocol):
    """One graph's panels, which take the figure's width and the `size` in inches that their data needs."""

    @property
    def size(self) -> tuple[float, float]: ...

    def draw(self, place: Place) -> None: ...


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
