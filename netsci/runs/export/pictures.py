"""A matrix as a small PNG for a notebook, and the colour scales that figures and pages share with it."""

import base64
import io

import numpy as np

from ...core.graph import Graph
from .raster import Raster, largest_weights

_SIDE = 300  # pixels
_LEVELS, _LARGEST_THUMBNAIL = 48, 3000


def palette(name: str, count: int) -> np.ndarray:
    from matplotlib import colormaps

    return colormaps[name](np.linspace(0, 1, count), bytes=True)[:, :3]


def top_of_scale(largest: float, nodes: int) -> float:
    """Well above an even weight, or attention that is nearly even would be drawn solid black."""
    return max(float(largest), min(1.0, 10 / nodes))


def thumbnail(graph: Graph) -> str:
    """For a notebook. It is empty for a graph so large that showing it would keep the user waiting."""
    if graph.size > _LARGEST_THUMBNAIL:
        return ""
    [weights] = largest_weights(graph, [Raster(np.arange(graph.size))])
    low, high = 0.1 / graph.size, top_of_scale(weights.max(), graph.size)
    url = _png_url(np.log(np.where(weights > 0, weights, np.nan) / low) / np.log(high / low))
    return (
        f'<img src="{url}" alt="the matrix" width={_SIDE} style="image-rendering: pixelated">'
        "<p>rows are queries, and darker is heavier</p>"
    )


def _png_url(shades: np.ndarray) -> str:
    """For shades from 0 to 1. NaN is white."""
    from PIL import Image

    levels = np.nan_to_num(np.rint(shades.clip(0, 1) * (_LEVELS - 1)), nan=_LEVELS)
    image, file = Image.fromarray(levels.astype(np.uint8)), io.BytesIO()
    image.putpalette(palette("magma_r", _LEVELS).tobytes() + b"\xff" * 3)
    image.save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
