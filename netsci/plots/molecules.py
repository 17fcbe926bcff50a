"""A small graph, such as a molecule, with its nodes shaded by the readout's attention."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from attngraph_store.records.input_graph import InputGraph
from attngraph_store.support.errors import UndefinedError
from attngraph_store.support.text import printable

from ..core.graph import Graph
from ..measures.input_graph import on_input_nodes
from ..measures.motifs import readout_attention
from .panel import BLUE, GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NODES = 150
TIMES_EVEN = 4  # the top of the colour scale, which is the same in every panel


def skeleton(atoms: InputGraph) -> tuple[np.ndarray, np.ndarray]:
    """Places around the origin, and each bond once."""
    import igraph

    bonded = igraph.Graph(atoms.size, np.transpose(atoms.given_adjacency.nonzero()).tolist()).simplify()
    places = np.array(bonded.layout_kamada_kawai().coords)
    return places - (places.min(axis=0) + places.max(axis=0)) / 2, np.array(
        bonded.get_edgelist(), int
    ).reshape(-1, 2)


@dataclass(frozen=True)
class MoleculePanel:
    """`weights` is attention as a multiple of an even share. Nodes of the attribute `motif` are ringed."""

    places: np.ndarray
    bonds: np.ndarray
    names: list[str]
    weights: np.ndarray
    motif: np.ndarray

    @classmethod
    def of(cls, graph: Graph) -> "MoleculePanel":
        atoms = on_input_nodes(graph)._input
        if atoms.size > MOST_NODES:
            raise UndefinedError(f"a graph of more than {MOST_NODES} nodes is too large to draw")
        weights = readout_attention(graph)
        return cls(
            *skeleton(atoms),
            [printable(name) for name in atoms.node_data.get("text", atoms.names)],
            weights[~np.isnan(weights)] * atoms.size,
            atoms.node_data.get("motif", np.zeros(atoms.size)) == 1,
        )

    def draw(self, axes: "Axes") -> None:
        from matplotlib.collections import LineCollection

        reach = max(1.0, 1.12 * np.abs(self.places).max())
        bond = (
            np.median(np.linalg.norm(np.diff(self.places[self.bonds], axis=1), axis=2))
            if len(self.bonds)
            else 1
        )
        diameter = float(np.clip(62 * bond / reach, 5, 18))  # points
        axes.add_collection(
            LineCollection(list(self.places[self.bonds]), colors=GREY, linewidths=0.8, zorder=1)
        )
        dots = axes.scatter(
            self.places[:, 0],
            self.places[:, 1],
            s=diameter**2,
            c=self.weights,
            cmap="Oranges",
            vmin=0,
            vmax=TIMES_EVEN,
            edgecolors=[BLUE if marked else GREY for marked in self.motif],
            linewidths=[1.8 if marked else 0.4 for marked in self.motif],
        )
        for (x, y), name, weight in zip(self.places, self.names, self.weights, strict=True):
            colour = "white" if weight > 0.6 * TIMES_EVEN else "black"
            axes.text(
                x,
                y,
                name,
                size=0.55 * diameter,
                color=colour,
                ha="center",
                va="center_baseline",
                parse_math=False,
            )
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", xticks=[], yticks=[])
        if self.motif.any():
            share = self.weights[self.motif].sum() / len(self.motif)
            axes.set_xlabel(f"ringed: {self.motif.mean():.0%} of nodes, {share:.0%} of attention")
        bar = axes.inset_axes((1.03, 0, 0.05, 1))
        axes.figure.colorbar(dots, cax=bar, label="attention (1 = even)", extend="max")
