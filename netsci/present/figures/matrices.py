"""The adjacency, the quasi-adjacency and attention as pictures."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from attngraph_store.support.errors import UndefinedError

from ...core.graph import Graph
from ...core.shortcuts import nodes_of
from ...core.undefined import NO_ATTENTION
from ...measures.input_graph import on_input_nodes
from ...measures.recovery import quasi_adjacency_blocks, structure_recovery
from ...runs.export.pictures import top_of_scale
from ...runs.export.raster import Raster, largest_weights
from ...runs.naming import texts_of
from .native.nodes import is_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 28


def _show(axes: "Axes", cells: np.ndarray, raster: Raster, **style: Any) -> Any:
    reach = raster.reach - 0.5
    image = axes.imshow(cells, extent=(-0.5, reach, reach, -0.5), interpolation="nearest", **style)
    margin = 0.015 * raster.size  # keeps the frame off the first row and column
    limits = (-0.5 - margin, reach + margin)
    axes.set(xlim=limits, ylim=limits[::-1], xlabel="key", ylabel="query")
    axes.locator_params(nbins=4, integer=True)
    return image


@dataclass(frozen=True)
class EdgePanel:
    """How many edges lie in each cell."""

    raster: Raster
    counts: np.ndarray
    caption: str

    @classmethod
    def of_input(cls, graph: Graph) -> "EdgePanel":
        truth: sparse.csr_array = on_input_nodes(graph).neighbors(slice(None))
        raster = Raster(np.arange(truth.shape[0]))
        return cls(raster, raster.count(truth), f"{truth.nnz:,} edges with self-loops")

    @classmethod
    def of_quasi_adjacency(cls, graph: Graph, threshold: str) -> "EdgePanel":
        recovery, graph = structure_recovery(graph, threshold=threshold), on_input_nodes(graph)
        raster, blocks = Raster(np.arange(graph.size)), quasi_adjacency_blocks(graph, recovery)
        counts = np.zeros((raster.cells,) * 2, int)
        for rows, edges in blocks:
            counts += raster.count(edges, raster.order[rows])
        drawn = f"{counts.sum():,} edges"
        if counts.sum() > recovery.kept:
            drawn += " with ties"
        return cls(raster, counts, f"{drawn}, F1 {recovery.f1:.2f}")

    def draw(self, axes: "Axes") -> None:
        _show(axes, self.raster.shade(self.counts), self.raster, cmap="Greys", vmin=0, vmax=1)
        axes.set_xlabel(f"key\n{self.caption}")


@dataclass(frozen=True)
class AttentionPanel:
    """The largest weight in each cell."""

    raster: Raster
    largest: np.ndarray
    names: list[str]  # empty unless the nodes are tokens

    @classmethod
    def of(cls, graph: Graph) -> "AttentionPanel":
        [largest] = largest_weights(graph, [raster := Raster(np.arange(graph.size))])
        if not largest.any():
            raise UndefinedError(NO_ATTENTION)
        is_named = is_text(nodes_of(graph)) and "name" in graph.node_data and raster.width == 1
        return cls(raster, largest, texts_of(nodes_of(graph)) if is_named else [])

    def draw(self, axes: "Axes") -> None:
        from matplotlib.colors import LogNorm

        least, high = self.largest[self.largest > 0].min(), top_of_scale(self.largest.max(), self.raster.size)
        low = np.clip(least, high / 1e4, high / 100)
        image = _show(axes, self.largest, self.raster, cmap="magma_r", norm=LogNorm(low, high))
        if self.names:
            named = range(0, len(self.names), -(-len(self.names) // _MOST_NAMES))
            names = [self.names[node] for node in named]
            axes.set_xticks(named, names, size=6, parse_math=False, rotation=90)
            axes.set_yticks(named, names, size=6, parse_math=False)
        label = "weight" if self.raster.width == 1 else "largest weight in a cell"
        bar = axes.inset_axes((1.03, 0, 0.05, 1))
        axes.figure.colorbar(image, cax=bar, label=label, extend="min" if least < low else "neither")
