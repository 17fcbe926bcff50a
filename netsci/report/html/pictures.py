"""A matrix as a small PNG within a chart. As marks, its cells would take a hundred times the room."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...export.pictures import SIDE, WeightScale, palette
from ...export.raster import MOST_CELLS
from .section import Chart, layer, quantity

_CELLS_A_SECTION = 1_200_000  # a cell takes up to a byte


def cells_for(pictures: int) -> int:
    """The most cells a side at which this many pictures fit in a page that can be mailed."""
    return int(np.clip((_CELLS_A_SECTION / pictures) ** 0.5, 16, MOST_CELLS))


def colour_bar(weights: WeightScale, title: str, length: int = SIDE) -> Chart:
    """An unseen mark that brings the colour bar with it."""
    colours = [f"#{colour.tobytes().hex()}" for colour in palette("magma_r", 12)]
    scale = {"type": "log", "domain": [weights.low, weights.high], "range": colours, "interpolate": "rgb"}
    powers = range(int(np.ceil(np.log10(weights.low))), int(np.floor(np.log10(weights.high))) + 1)
    bar = {"values": [10.0**power for power in powers], "format": "~g", "titleOrient": "right"}
    colour = quantity(
        "weight", title, scale=scale, legend=bar | {"gradientLength": length, "titleLimit": SIDE}
    )
    return layer({"weight": [weights.high]}, {"type": "point", "size": 0, "opacity": 1}, color=colour)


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
