"""What a run keeps only for its pictures: the images that a model saw, and attributes of edges."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from attngraph_store.records.input_graph import label_column
from attngraph_store.records.schema import Record
from attngraph_store.support.arrays import as_array
from attngraph_store.support.errors import UsageError

_LONGEST_SIDE = 512  # pixels
_CHANNELS = (1, 3)


def with_images(run: Record, images: Any) -> Record:
    """All get the first one's size, since a picture is always drawn over the whole grid of patches."""
    if images is None:
        return run
    if "patch_row" not in run.graph.node_data:
        raise UsageError("images are drawn under a grid of patches, and this recording has none")
    pictures = _pictures(images)
    if len(pictures) != run.graph.samples:
        raise UsageError(
            f"images needs one picture for each of the {run.graph.samples} samples, and has {len(pictures)}"
        )
    pictures[0].thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    pixels = np.array([picture.resize(pictures[0].size) for picture in pictures])
    return replace(run, arrays={**run.arrays, "images": pixels})


def _pictures(images: Any) -> list[Image.Image]:
    if isinstance(images, Image.Image):
        return [images.convert("RGB")]
    if isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4:
        return [picture for item in images for picture in _pictures(item)]
    pixels = as_array(images)
    if pixels.ndim == 3 and pixels.shape[-1] not in _CHANNELS:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim != 3 or pixels.shape[-1] not in _CHANNELS or not np.isfinite(pixels).all():
        raise UsageError(
            "images takes the model's pixel values, or PIL images: arrays of finite numbers with 1 or 3 "
            f"channels, not a {type(images).__name__} of shape {tuple(np.shape(images))}"
        )
    if pixels.dtype != np.uint8:  # the model's normalisation is unknown, so they are spread over 0 to 255
        pixels = np.rint(255.0 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)).astype(np.uint8)
    return [Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))]


def with_edge_data(run: Record, edge_data: Mapping[str, Any] | None) -> Record:
    if edge_data is None:
        return run
    if run.graph.edges is None:
        raise UsageError("edge_data needs an input graph: give edge_index too")
    count, columns = run.graph.edges.shape[1], {}
    for name, values in edge_data.items():
        by_pass = values if isinstance(values, list | tuple) else [values]
        columns[name] = label_column(np.hstack([as_array(part).ravel() for part in by_pass or [[]]]))
        if len(columns[name]) != count:
            raise UsageError(
                f"edge_data[{name!r}] needs a value for each of {count} edges, and has {len(columns[name])}"
            )
    return replace(run, graph=replace(run.graph, edge_data=columns))
