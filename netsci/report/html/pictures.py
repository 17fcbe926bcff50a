"""A matrix as a small PNG within a chart. As marks, its cells would take a hundred times the room."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...graph import AttentionGraph
from ...plots.raster import MOST_CELLS, Raster, largest_weights
from .section import Chart, layer, quantity

SIDE = 300  # pixels
_LEVELS, _LARGEST_THUMBNAIL = 48, 3000
_CELLS_A_SECTION = 1_200_000  # a cell takes up to a byte


def cells_for(pictures: int) -> int:
    """The most cells a side at which this many pictures fit in a page that can be mailed."""
    return int(np.clip((_CELLS_A_SECTION / pictures) ** 0.5, 16, MOST_CELLS))


def _colours(name: str, count: int) -> np.ndarray:
    from matplotlib import colormaps

    return colormaps[name](np.linspace(0, 1, count), bytes=True)[:, :3]


def picture(shades: np.ndarray, colours: str) -> str:
    """A data URL for shades from 0 to 1. NaN is white."""
    from PIL import Image

    levels = np.nan_to_num(np.rint(shades.clip(0, 1) * (_LEVELS - 1)), nan=_LEVELS)
    image, file = Image.fromarray(levels.astype(np.uint8)), io.BytesIO()
    image.putpalette(_colours(colours, _LEVELS).tobytes() + b"\xff" * 3)
    image.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


@dataclass(frozen=True)
class WeightScale:
    """Logarithmic, and shared by the pictures that are read side by side."""

    low: float
    high: float

    @classmethod
    def of(cls, pictures: Iterable[np.ndarray], nodes: int) -> "WeightScale":
        high = max(float(each.max()) for each in pictures) or 1.0
        return cls(min(0.1 / nodes, high / 10), high)

    def draw(self, weights: np.ndarray) -> str:
        shades = np.log(np.where(weights > 0, weights, np.nan) / self.low) / np.log(self.high / self.low)
        return picture(shades, "magma_r")

    def legend(self, title: str, length: int = SIDE) -> Chart:
        """An unseen mark that brings the colour bar with it."""
        colours = [f"#{colour.tobytes().hex()}" for colour in _colours("magma_r", 12)]
        scale = {"type": "log", "domain": [self.low, self.high], "range": colours, "interpolate": "rgb"}
        powers = range(int(np.ceil(np.log10(self.low))), int(np.floor(np.log10(self.high))) + 1)
        bar = {"values": [10.0**power for power in powers], "format": "~g", "titleOrient": "right"}
        colour = quantity(
            "weight", title, scale=scale, legend=bar | {"gradientLength": length, "titleLimit": SIDE}
        )
        return layer({"weight": [self.high]}, {"type": "point", "size": 0, "opacity": 1}, color=colour)


def thumbnail(graph: AttentionGraph) -> str:
    """For a notebook. It is empty for a graph so large that showing it would keep the user waiting."""
    if graph.size > _LARGEST_THUMBNAIL:
        return ""
    [weights] = largest_weights(graph, [Raster(np.arange(graph.size))])
    url, words = (
        WeightScale.of([weights], graph.size).draw(weights),
        "rows are queries, and darker is heavier",
    )
    return f'<img src="{url}" alt="the matrix" width={SIDE} style="image-rendering: pixelated"><p>{words}</p>'


def matrix(
    title: Any, columns: Mapping[str, Sequence[Any]], *steps: Chart, over: Sequence[Chart] = (), **axis: Any
) -> Chart:
    """`columns` has each picture's `url`, and its `reach` in nodes. The steps must leave one of them."""
    # The padding keeps the frame off the first row and column.
    scale = {"domain": [-0.5, max(columns["reach"]) - 0.5], "nice": False, "zero": False, "padding": 3}
    axis = {"grid": False, "tickMinStep": 1, "tickCount": 5} | axis
    image = layer(
        columns,
        {"type": "image", "aspect": False, "smooth": False},
        *steps,
        {"calculate": "-0.5", "as": "start"},
        {"calculate": "datum.reach - 0.5", "as": "end"},
        url={"field": "url"},
        x=quantity(
            "start", "key", scale=scale, axis=axis | {"labelAngle": -90 if "labelExpr" in axis else 0}
        ),
        y=quantity("start", "query", scale=scale | {"reverse": True}, axis=axis),
        x2={"field": "end"},
        y2={"field": "end"},
    )
    return {"title": title, "width": SIDE, "height": SIDE, "layer": [image, *over]}
