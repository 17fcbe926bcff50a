"""Matrices as pictures, shrunk so that a single diagonal or column still shows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from attngraph_store.errors import UndefinedError

from ..graph import AttentionGraph
from ..measures.recovery import structure_recovery, tie_band
from ..measures.self_loops import NO_ATTENTION

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A panel has more pixels than this, so drawing drops no cell.
_MOST_CELLS = 260


def _cell_width(size: int) -> int:
    return -(-size // _MOST_CELLS)


def _show(axes: "Axes", cells: np.ndarray, size: int, **style: object) -> object:
    reach = len(cells) * _cell_width(size) - 0.5
    image = axes.imshow(cells, extent=(-0.5, reach, reach, -0.5), interpolation="nearest", **style)  # type: ignore[arg-type]
    margin = 0.015 * size  # keeps the frame off the first row and column
    axes.set(
        xlim=(-0.5 - margin, reach + margin),
        ylim=(reach + margin, -0.5 - margin),
        xlabel="key",
        ylabel="query",
    )
    axes.locator_params(nbins=4, integer=True)
    return image


@dataclass(frozen=True)
class EdgePanel:
    """How many edges lie in each cell. A cell with even one is clearly shaded."""

    size: int
    counts: np.ndarray
    caption: str

    @classmethod
    def of_input(cls, graph: AttentionGraph) -> "EdgePanel":
        truth = graph._structure._input.neighborhood
        size = truth.shape[0]
        return cls(
            size,
            (_pooling(size).T @ truth @ _pooling(size)).toarray(),
            f"{truth.nnz:,} edges with self-loops",
        )

    @classmethod
    def of_quasi_adjacency(cls, graph: AttentionGraph, threshold: str) -> "EdgePanel":
        """Entries that tie at the cut are all drawn."""
        recovery, graph = structure_recovery(graph, threshold=threshold), graph._structure
        pooling, least = _pooling(graph.size), tie_band(recovery.cut)[0]
        counts = np.zeros((pooling.shape[1],) * 2)
        for rows, block in graph._blocks():
            counts += (pooling[rows].T @ sparse.csr_array(block > least) @ pooling).toarray()
        drawn = int(counts.sum())
        edges = f"{drawn:,} edges" + " with ties" * (drawn > recovery.kept)
        return cls(graph.size, counts, f"{edges}, F1 {recovery.f1:.2f}")

    def draw(self, axes: "Axes") -> None:
        density = np.log(np.maximum(self.counts, 1)) / np.log(max(2, _cell_width(self.size)))
        shade = np.where(self.counts > 0, 1 if _cell_width(self.size) == 1 else 0.35 + 0.65 * density, 0)
        _show(axes, shade, self.size, cmap="Greys", vmin=0, vmax=1)
        axes.set_xlabel(f"key\n{self.caption}")


def _pooling(size: int) -> sparse.csr_array:
    nodes = np.arange(size)
    return sparse.csr_array((np.ones(size), (nodes, nodes // _cell_width(size))))


@dataclass(frozen=True)
class AttentionPanel:
    """The largest weight in each cell."""

    size: int
    largest: np.ndarray

    @classmethod
    def of(cls, graph: AttentionGraph) -> "AttentionPanel":
        width = _cell_width(graph.size)
        starts = np.arange(0, graph.size, width)
        largest = np.zeros((len(starts),) * 2)
        for rows, block in graph._dense_blocks():
            np.maximum.at(largest, graph._rows[rows] // width, np.maximum.reduceat(block, starts, axis=1))
        if not largest.any():
            raise UndefinedError(NO_ATTENTION)
        return cls(graph.size, largest)

    def draw(self, axes: "Axes") -> None:
        from matplotlib.colors import LogNorm

        high = self.largest.max()
        low = np.clip(self.largest[self.largest > 0].min(), high / 1e4, high / 10)
        image = _show(axes, self.largest, self.size, cmap="magma_r", norm=LogNorm(low, high))
        label = "weight" if _cell_width(self.size) == 1 else "largest weight in a cell"
        bar, clipped = axes.inset_axes((1.03, 0, 0.05, 1)), self.largest[self.largest > 0].min() < low
        axes.figure.colorbar(image, cax=bar, label=label, extend="min" if clipped else "neither")  # type: ignore[arg-type]
