"""The picture under a grid of patches: the user's own, or the one that was saved with the run."""

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import log

from ....runs.run import Run
from .nodes import sequences_of

if TYPE_CHECKING:
    from PIL.Image import Image

_LONGEST_SIDE = 672  # pixels
_SAME_SHAPE = 0.05  # relative


@dataclass(frozen=True)
class Grid:
    """The patches of one image.

    `places` has each node's row and column, and -1 for one that is no patch of this grid.
    """

    places: np.ndarray

    @classmethod
    def of(cls, nodes: InputGraph) -> "Grid":
        """Of several grids, as where a model merges patches, it is the first."""
        if not (nodes.node_data.get("patch_row", np.array(-1)) >= 0).any():
            raise UndefinedError("the nodes are no patches of an image")
        places = np.column_stack([nodes.node_data["patch_row"], nodes.node_data["patch_column"]]).astype(int)
        sequences = sequences_of(nodes)
        places[sequences != sequences[np.argmax(places[:, 0] >= 0)]] = -1
        return cls(places)

    @property
    def is_patch(self) -> np.ndarray:
        return self.places[:, 0] >= 0

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.places.max(axis=0) + 1
        return int(rows), int(columns)


def photo_of(run: Run, sample: int, grid: Grid, given: Any) -> "Image | None":
    """`given` is a file, a PIL image, an array of bytes or None."""
    from PIL import Image

    if given is None:
        saved = run.arrays.get("images")
        return None if saved is None else Image.fromarray(saved[sample : sample + 1][0])
    photo, (rows, columns) = _opened(given), grid.shape
    if abs(photo.width * rows / (photo.height * columns) - 1) > _SAME_SHAPE:
        log.warning(
            "the image is %d by %d pixels, and is stretched over a grid of %d by %d patches: "
            "if the model saw a crop of it, give that crop",
            *(photo.width, photo.height, columns, rows),
        )
    photo.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return photo


def _opened(given: Any) -> "Image":
    from PIL import Image, ImageOps

    try:
        if isinstance(given, str | PathLike):
            with Image.open(given) as file:
                return ImageOps.exif_transpose(file).convert("RGB")
        return (given if isinstance(given, Image.Image) else Image.fromarray(np.asarray(given))).convert(
            "RGB"
        )
    except (OSError, TypeError, Image.DecompressionBombError) as error:
        raise UsageError(f"the image must be a picture's file, a PIL image or its bytes: {error}") from None
