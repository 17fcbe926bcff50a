"""Attention, reference nodes or communities over the picture that the model saw."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from attngraph_store.support.progress import log

from ....core.graph import Graph
from ....core.shortcuts import nodes_of
from ....formats.numbers import percent
from ....measures.motifs import readout_token
from ....runs.naming import texts_of
from ..panel import Choices
from .effects import effect_panels, effect_row, shows_effects
from .nodes import whole_run
from .photos import Grid, photo_of
from .row import PanelRow, Scale, baselines, subject, times_even
from .shading import Shading, one_node, shadings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE = 1.9  # inches
_INPUT, _MARK = "Input", "#00E5FF"
_TINT, _GROUP_TINT = 0.72, 0.55
# The scale ends at this quantile, or a few sinks would leave all other patches black.
_BRIGHTEST, _LEAST_TOP = 0.98, 3.0


def image_row(graph: Graph, choices: Choices) -> PanelRow:
    grid, texts = Grid.of(nodes_of(graph)), texts_of(nodes_of(graph))
    query = None if choices.node is None else one_node(graph, choices.node)
    if is_signed := shows_effects(graph, choices.show):
        panels = effect_panels(graph, query)
    else:
        panels = shadings(graph, choices.show, readout_token(graph) if query is None else query, 0)
    photo = photo_of(whole_run(graph), graph.provenance["sample"] or 0, grid, choices.image)
    if photo is None:
        log.warning("no image was saved with the run, so the patches are drawn alone: `image=` gives one")
    patches = Patches(grid, None if photo is None else np.asarray(photo))
    top = max(_LEAST_TOP, *(np.nanquantile(patches.values(panel), _BRIGHTEST) for panel in panels))
    note = subject(choices.show, texts, panels, "patch") + baselines(panels)
    if photo is not None:
        panels.insert(
            0, Shading(_INPUT, np.zeros(graph.size), query=panels[0].query, groups=panels[0].groups)
        )
    if is_signed:
        row = effect_row(patches, panels, texts, grid.is_patch, "patch")
        return replace(row, scale=replace(row.scale, colours="inferno"))
    return PanelRow(patches, panels, Scale("times an even share", top, "inferno"), note)


@dataclass(frozen=True)
class Patches:
    grid: Grid
    pixels: np.ndarray | None

    @property
    def size(self) -> tuple[float, float]:
        rows, columns = self.grid.shape
        return _SIDE * max(1, columns / rows), _SIDE * max(1, rows / columns)

    def values(self, shading: Shading) -> np.ndarray:
        return times_even(shading.shares, self.grid.is_patch)

    def caption(self, shading: Shading) -> str:
        share = shading.shares[self.grid.is_patch].sum()
        return f"{percent(share)} is on the patches" if shading.shares.any() and share < 0.995 else ""

    def draw(self, axes: "Axes", shading: Shading, colours: np.ndarray) -> None:
        from matplotlib.patches import Rectangle

        (rows, columns), is_patch = self.grid.shape, self.grid.is_patch
        extent = (0, columns, rows, 0)
        cells = np.zeros((rows, columns, 4))
        cells[tuple(self.grid.places[is_patch].T)] = colours[is_patch]
        if self.pixels is not None and shading.title == _INPUT:
            axes.imshow(self.pixels, extent=extent)
        else:
            if self.pixels is not None:
                axes.imshow(self.pixels.mean(axis=2), cmap="gray", extent=extent)
                cells[..., 3] *= _TINT if shading.groups is None else _GROUP_TINT
            axes.imshow(cells, extent=extent, interpolation="nearest")
        for node in shading.marked if shading.query is None else [shading.query]:
            if is_patch[node]:
                row, column = self.grid.places[node]
                axes.add_patch(
                    Rectangle((column, row), 1, 1, fill=False, edgecolor=_MARK, lw=1.2, clip_on=False)
                )
