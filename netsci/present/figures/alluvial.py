"""Communities through the layers: a block for each in each layer, and ribbons for the nodes between."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ...core.graph import Graph
from ...layers.communities import partition_layers
from ...measures.communities import score_partition
from ...measures.cross import require_same_nodes
from ...runs.run import Run
from .native.row import GROUP_COLOURS
from .panel import Choices, Place

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GAP, _HALF_BLOCK = 0.025, 0.09  # of the nodes; of the distance between layers
_LAYER, _NARROWEST, _HEIGHT, _LEFT, _AROUND = 0.5, 3.2, 1.7, 0.75, 0.72  # inches


@dataclass(frozen=True)
class Course:
    """The communities through the layers.

    `groups` is (layers, nodes), and `modularity` that of each layer's row of it.
    """

    groups: np.ndarray
    modularity: list[float]

    @classmethod
    def of(cls, layers: Sequence[Graph], coupling: float) -> "Course":
        require_same_nodes(layers[0])
        groups, scores = partition_layers(layers, coupling, 1.0, 0), [np.nan] * len(layers)
        for depth, layer in enumerate(layers):
            with suppress(UndefinedError):
                scores[depth] = score_partition(layer, groups[depth]).modularity
        return cls(groups, scores)


@dataclass(frozen=True)
class AlluvialRow:
    layers: tuple[int, ...]
    courses: dict[str, Course]
    coupling: float

    @classmethod
    def of(cls, graph: Graph, choices: Choices) -> "AlluvialRow":
        run, numbers = cast(Run, graph.origin.run), graph.origin.layers
        if len(numbers) == 1:
            raise UndefinedError("the graph has only one layer")
        is_effect = graph.provenance["aggregate"] == "effect"
        layers = run.effect_graphs(numbers, None) if is_effect else run.layer_graphs(numbers, None)
        courses = {
            "Effect" if is_effect else "Attention": Course.of(layers, choices.coupling),
            "Prior": Course.of([layer.prior for layer in layers], choices.coupling),
        }
        return cls(numbers, courses, choices.coupling)

    @property
    def size(self) -> tuple[float, float]:
        return _LEFT + max(_NARROWEST, _LAYER * len(self.layers)), sum(self._heights) + 2 * _AROUND + 0.35

    @property
    def _heights(self) -> list[float]:
        """One community needs little room."""
        return [_HEIGHT if course.groups.any() else _HEIGHT / 3 for course in self.courses.values()]

    def draw(self, place: Place) -> None:
        for number, (title, course) in enumerate(self.courses.items()):
            top = 0.25 + sum(self._heights[:number]) + number * _AROUND
            axes = place(_LEFT, top, self.size[0] - _LEFT, self._heights[number])
            _draw_course(axes, course.groups.clip(max=len(GROUP_COLOURS) - 1))
            scores = ["-" if np.isnan(score) else f"{score:z.2f}" for score in course.modularity]
            labels = [f"{layer}\n{score}" for layer, score in zip(self.layers, scores, strict=True)]
            axes.set_xticks(range(len(self.layers)), labels, size=8)
            axes.tick_params(length=0)
            axes.set(yticks=[], frame_on=False, xlim=(-0.3, len(self.layers) - 0.7), ylim=(1, 0))
            axes.set_title(title, loc="left", pad=4)
            axes.set_ylabel(f"{course.groups.shape[1]} nodes", size=8)
            axes.annotate(
                "layer\nmodularity",
                (0, 0),
                (-4, -3.5),
                "axes fraction",
                "offset points",
                size=8,
                ha="right",
                va="top",
            )
        note = f"Communities at coupling {self.coupling:g}, with heads averaged."
        if max(course.groups.max() for course in self.courses.values()) >= len(GROUP_COLOURS):
            note += f"\nPast the {len(GROUP_COLOURS) - 1} largest they are one grey block."
        place.text(0, self.size[1] - 0.38, note, size=8, color="#444444")


def _draw_course(axes: "Axes", groups: np.ndarray) -> None:
    count = groups.max() + 1
    sizes = np.array([np.bincount(row, minlength=count) for row in groups]) / groups.shape[1]
    spans = sizes + _GAP * (sizes > 0)
    unit = 1 / (spans.sum(axis=1).max() - _GAP)
    tops = unit * (spans.cumsum(axis=1) - spans) + (1 - unit * (spans.sum(axis=1, keepdims=True) - _GAP)) / 2
    for depth, group in np.argwhere(sizes):
        top, height = tops[depth, group], unit * sizes[depth, group]
        axes.bar(depth, height, 2 * _HALF_BLOCK, top, color=GROUP_COLOURS[group], zorder=2)
    along = np.linspace(0, 1, 24)
    bend = along**2 * (3 - 2 * along)
    for depth in range(len(groups) - 1):
        moves = np.bincount(groups[depth] * count + groups[depth + 1], minlength=count**2).reshape(count, -1)
        heights = unit * moves / groups.shape[1]
        starts = tops[depth][:, None] + heights.cumsum(axis=1) - heights
        ends = tops[depth + 1] + heights.cumsum(axis=0) - heights
        x = depth + _HALF_BLOCK + along * (1 - 2 * _HALF_BLOCK)
        for move in map(tuple, np.argwhere(moves)):
            upper = starts[move] + bend * (ends[move] - starts[move])
            axes.fill_between(x, upper, upper + heights[move], color=GROUP_COLOURS[move[0]], alpha=0.4, lw=0)
