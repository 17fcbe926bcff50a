"""A matrix as a small PNG, for a notebook or a page."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..core.graph import Graph
from .raster import Raster, largest_weights

SIDE = 300  # pixels
_LEVELS, _LARGEST_THUMBNAIL = 48, 3000


def palette(name: str, count: int) -> np.ndarray:
    from matplotlib import colormaps

    return colormaps[name](np.linspace(0, 1, count), bytes=True)[:, :3]


def picture(shades: np.ndarray, colours: str) -> str:
    """A data URL for shades from 0 to 1. NaN is white."""
    from PIL import Image

    levels = np.nan_to_num(np.rint(shades.clip(0, 1) * (_LEVELS - 1)), nan=_LEVELS)
    image, file = Image.fromarray(levels.astype(np.uint8)), io.BytesIO()
    image.putpalette(palette(colours, _LEVELS).tobytes() + b"\xff" * 3)
    image.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def top_of_scale(largest: float, nodes: int) -> float:
    """Well above an even weight, or attention that is nearly even would be drawn solid black."""
    return max(float(largest), min(1.0, 10 / nodes))


@dataclass(frozen=True)
class WeightScale:
    """Logarithmic, and shared by the pictures that are read side by side."""

    low: float
    high: float

    @classmethod
    def of(cls, pictures: Iterable[np.ndarray], nodes: int) -> "WeightScale":
        high = top_of_scale(max(each.max() for each in pictures), nodes)
        return cls(min(0.1 / nodes, high / 10), high)

    def draw(self, weights: np.ndarray) -> str:
        shades = np.log(np.where(weights > 0, weights, np.nan) / self.low) / np.log(self.high / self.low)
        return picture(shades, "magma_r")


def thumbnail(graph: Graph) -> str:
    """For a notebook. It is empty for a graph so large that showing it would keep the user waiting."""
    if graph.size > _LARGEST_THUMBNAIL:
        return ""
    [weights] = largest_weights(graph, [Raster(np.arange(graph.size))])
    url, words = (
        WeightScale.of([weights], graph.size).draw(weights),
        "rows are queries, and darker is heavier",
    )
    return f'<img src="{url}" alt="the matrix" width={SIDE} style="image-rendering: pixelated"><p>{words}</p>'
