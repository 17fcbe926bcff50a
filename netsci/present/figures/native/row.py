"""One graph's panels in a figure: a heading, a panel for each shading, and the colour bar that they share."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..panel import PALETTE, Place
from .shading import Shading

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GROUP_COLOURS = (*PALETTE[:6], "#F0E442", "#BBBBBB")  # the last is for all further groups
_TITLE, _NOTE, _GAP, _BAR, _LETTER = 0.24, 0.17, 0.1, 0.75, 0.062  # inches


@dataclass(frozen=True)
class Scale:
    """Of colours, from 0 to `top`. A `power` under 1 spreads the small values."""

    label: str
    top: float
    colours: str = "Oranges"
    power: float = 1.0
    is_percent: bool = False
    is_whole: bool = True  # whether its ticks are whole numbers, if they are no percentages


class Drawing(Protocol):
    """Draws nodes in their colours. `size` is that of one panel, in inches."""

    @property
    def size(self) -> tuple[float, float]: ...

    def values(self, shading: Shading) -> np.ndarray:
        """What the scale is read by, for each node."""

    def draw(self, axes: "Axes", shading: Shading, colours: np.ndarray) -> None: ...

    def caption(self, shading: Shading) -> str:
        """A line under the panel, which may be empty."""


@dataclass(frozen=True)
class PanelRow:
    """The panels of one graph, side by side.

    `note` says how to read the panels. Wide ones, such as lines of text, go one above another.
    """

    space: Drawing
    shadings: Sequence[Shading]
    scale: Scale
    note: str
    is_stacked: bool = False

    @property
    def size(self) -> tuple[float, float]:
        across, down = (1, len(self.shadings)) if self.is_stacked else (len(self.shadings), 1)
        return across * self._step[0] + _BAR, down * self._step[1] + _NOTE * len(self._note_lines) + _GAP

    @property
    def _step(self) -> tuple[float, float]:
        width, height = self.space.size
        has_captions = any(map(self.space.caption, self.shadings))
        return width + _GAP, height + _TITLE + (_NOTE if has_captions else 0)

    @property
    def _note_lines(self) -> list[str]:
        across = 1 if self.is_stacked else len(self.shadings)
        return textwrap.wrap(self.note, int((across * self._step[0] + _BAR) / _LETTER))

    def _values(self, shading: Shading) -> np.ndarray:
        return self.space.values(shading) if shading.sizes is None else shading.sizes

    def draw(self, place: Place) -> None:
        from matplotlib.cm import ScalarMappable
        from matplotlib.colors import PowerNorm, to_rgba_array

        (width, height), scale = self.space.size, self.scale
        mapping = ScalarMappable(PowerNorm(scale.power, 0, scale.top), scale.colours)
        for number, shading in enumerate(self.shadings):
            left, top = (0, number * self._step[1]) if self.is_stacked else (number * self._step[0], 0)
            axes = place(left, top + _TITLE, width, height)
            if shading.groups is None:
                colours = mapping.to_rgba(self._values(shading))
            else:
                colours = to_rgba_array(GROUP_COLOURS)[shading.groups.clip(max=len(GROUP_COLOURS) - 1)]
            self.space.draw(axes, shading, np.asarray(colours))
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_title(shading.title, loc="left" if self.is_stacked else "center", pad=4)
            axes.set_xlabel(self.space.caption(shading), size=8, labelpad=3, parse_math=False)
        notes = _NOTE * len(self._note_lines)
        place.text(0, self.size[1] - notes - _GAP / 2, "\n".join(self._note_lines), size=8, color="#444444")
        if self.shadings[0].groups is None:
            length = min(2.0, self.size[1] - notes - _TITLE - _GAP) if self.is_stacked else height
            self._colour_bar(place(self.size[0] - _BAR, _TITLE, 0.11, length), mapping)

    def _colour_bar(self, axes: "Axes", mapping: Any) -> None:
        from matplotlib.ticker import PercentFormatter

        is_cut = max(np.nanmax(self._values(each), initial=0) for each in self.shadings) > self.scale.top
        bar = axes.figure.colorbar(mapping, cax=axes, extend="max" if is_cut else "neither")
        bar.set_label(self.scale.label, size=8)
        bar.outline.set_linewidth(0.4)
        axes.tick_params(labelsize=7, width=0.4, length=2)
        if self.scale.is_percent:
            bar.set_ticks([tick for tick in (0, 0.05, 0.1, 0.25, 0.5, 0.75, 1) if tick <= self.scale.top])
            axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        else:
            axes.locator_params(axis="y", nbins=5, integer=self.scale.is_whole)


def times_even(shares: np.ndarray, is_drawn: np.ndarray) -> np.ndarray:
    """Among the drawn nodes, and NaN for the others."""
    return np.where(is_drawn, shares * is_drawn.sum() / (shares[is_drawn].sum() or 1), np.nan)


def ink_on(colour: np.ndarray) -> str:
    """The colour of text that can be read on this one."""
    return "white" if np.dot(colour[:3], (0.3, 0.59, 0.11)) < 0.5 and colour[3] else "black"


def subject(show: str, texts: Sequence[str], shadings: Sequence[Shading], noun: str) -> str:
    """The first sentence of a note."""
    query = shadings[0].query
    if show == "communities":
        is_lumped = any(
            each.groups is not None and each.groups.max() >= len(GROUP_COLOURS) for each in shadings
        )
        rest = f" Past the {len(GROUP_COLOURS) - 1} largest they are grey." if is_lumped else ""
        return f"Colours are communities.{rest}"
    if query is None:
        marks = " Reference nodes are marked." if show == "references" else ""
        return f"Shade: the attention that each {noun} receives, as a mean over the queries.{marks}"
    return f"Shade: what {query_name(query, texts, noun)} attends to."


def query_name(query: int, texts: Sequence[str], noun: str) -> str:
    return f"{noun} {query}" if texts[query] == str(query) else f"“{texts[query]}” (node {query})"


def baselines(shadings: Sequence[Shading]) -> str:
    """The last sentences of a note."""
    return f" The prior is what the mask and bias alone would give. {shadings[-1].remark}"
