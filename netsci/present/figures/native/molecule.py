"""A molecule, or any graph with coordinates, with its nodes shaded and its heaviest attention as arrows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ....core.graph import Graph
from ....core.shortcuts import nodes_of
from ....formats.numbers import percent
from ....measures.motifs import readout_token
from ....runs.naming import texts_of
from ..panel import BLUE, Choices
from .effects import effect_panels, effect_row, shows_effects
from .layouts import AROMATIC, Skeleton, skeleton_of
from .nodes import numbers_in_sample, whole_run
from .row import PanelRow, Scale, baselines, ink_on, subject, times_even
from .shading import Shading, one_node, shadings, summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TIMES_EVEN = 4  # the top of the colour scale, which is the same in every panel
_ARROWS, _LEAST_ARROW = 8, 2  # the second in times an even share
# In inches. A panel grows past the usual side where its bonds would be too short for the atoms' names.
_USUAL_SIDE, _LONGEST_SIDE, _NARROWEST, _SHORT_BOND, _LONGEST_BOND = 3.0, 4.5, 2.3, 0.22, 0.36
_RADIUS, _MARGIN, _DOUBLE = 0.3, 0.7, 0.085  # bonds
# By a bond's order, how far aside each of its lines is. An aromatic bond has a dashed one too.
_SOLID_LINES: dict[float, list[float]] = {1: [0], AROMATIC: [-1], 2: [-1, 1], 3: [-1.6, 0, 1.6]}
_SMALLEST_TEXT, _ARROW = 3.5, "#54278F"


def molecule_row(graph: Graph, choices: Choices) -> PanelRow:
    run, sample = whole_run(graph), graph.provenance["sample"] or 0
    whole = skeleton_of(run, sample, choices.coordinates)
    numbers = numbers_in_sample(graph, run.input_graph.sample(sample))
    kept = np.isin(whole.bonds, numbers).all(axis=1)
    skeleton = Skeleton(whole.places[numbers], numbers.searchsorted(whole.bonds[kept]), whole.orders[kept])
    motif = graph.node_data.get("motif", np.zeros(graph.size)) == 1
    atoms = Atoms(skeleton, texts_of(nodes_of(graph)), motif & (choices.show == "attention"))
    if shows_effects(graph, choices.show):
        panels = effect_panels(graph, None if choices.node is None else one_node(graph, choices.node))
        return effect_row(
            atoms, panels, atoms.texts, atoms.is_drawn, "node", atoms.marks(panels, "largest effects")
        )
    query = readout_token(graph) if choices.node is None else one_node(graph, choices.node)
    panels = shadings(graph, choices.show, query, _ARROWS)
    if choices.show == "attention" and (query is None or not atoms.is_drawn[query]):
        for place, each in enumerate(
            [graph] if graph.provenance["weights"] == "prior" else [graph, graph.prior]
        ):
            panels[place] = _with_arrows_between_atoms(panels[place], each, atoms.is_drawn)
        panels[2:] = [panel.without_pairs() for panel in panels[2:]]
    note = subject(choices.show, atoms.texts, panels, "node") + atoms.marks(panels, "heaviest weights")
    return PanelRow(atoms, panels, Scale("times an even share", TIMES_EVEN), note + baselines(panels))


def _with_arrows_between_atoms(panel: Shading, graph: Graph, is_atom: np.ndarray) -> Shading:
    atoms = np.flatnonzero(is_atom)
    between = summarise("", graph, atoms, atoms, _ARROWS + len(atoms))  # so many may be a node's own
    is_other = between.pairs[:, 0] != between.pairs[:, 1]
    return replace(panel, pairs=atoms[between.pairs[is_other]], pair_shares=between.pair_shares[is_other])


@dataclass(frozen=True)
class Atoms:
    skeleton: Skeleton
    texts: list[str]
    motif: np.ndarray

    @property
    def is_drawn(self) -> np.ndarray:
        return ~np.isnan(self.skeleton.places[:, 0])

    @property
    def _bond_inches(self) -> float:
        side = 2 * (np.nanmax(np.abs(self.skeleton.places)) + _MARGIN)
        return min(_LONGEST_BOND, max(_USUAL_SIDE / side, _SHORT_BOND), _LONGEST_SIDE / side)

    @property
    def size(self) -> tuple[float, float]:
        width, height = 2 * (np.nanmax(np.abs(self.skeleton.places), axis=0) + _MARGIN) * self._bond_inches
        return max(_NARROWEST, width), max(1.3, height)

    def values(self, shading: Shading) -> np.ndarray:
        return times_even(shading.shares, self.is_drawn)

    def caption(self, shading: Shading) -> str:
        if not self.motif.any():
            return ""
        share = np.nansum(self.values(shading)[self.motif]) / self.is_drawn.sum()
        return f"motif: {percent(share)}, with {percent(self.motif[self.is_drawn].mean())} of the nodes"

    def marks(self, panels: list[Shading], arrows: str) -> str:
        """Sentences for the note."""
        note = (
            f" Arrows: the {arrows} between the nodes, from query to key."
            if any(map(self.arrows, panels))
            else ""
        )
        return f"{note} Rings: the motif." if self.motif.any() else note

    def arrows(self, shading: Shading) -> list[tuple[int, int, float]]:
        """The heaviest pairs that are well above even, but for a tie at the cut."""
        pairs, shares = shading.pairs, shading.pair_shares
        kept = (pairs[:, 0] != pairs[:, 1]) & self.is_drawn[pairs].all(axis=1)
        cut = max([_LEAST_ARROW / len(self.texts), *shares[kept][-_ARROWS - 1 : -_ARROWS] * (1 + 1e-6)])
        kept &= shares > cut
        return [(query, key, share) for (query, key), share in zip(pairs[kept], shares[kept], strict=True)]

    def draw(self, axes: "Axes", shading: Shading, colours: np.ndarray) -> None:
        from matplotlib.patches import FancyArrowPatch

        places, drawn = self.skeleton.places, np.flatnonzero(self.is_drawn)
        reach = np.array(self.size) / self._bond_inches / 2
        axes.set(xlim=(-reach[0], reach[0]), ylim=(-reach[1], reach[1]))
        radius = max(1.3, 72 * self._bond_inches * _RADIUS)  # points
        self._draw_bonds(axes, min(1.0, radius / 6))
        drawn = drawn[np.argsort(shading.shares[drawn], kind="stable")]  # the darkest on top
        is_ringed = self.motif[drawn] | np.isin(drawn, shading.marked)
        x, y = places.T
        axes.scatter(
            x[drawn],
            y[drawn],
            s=(2 * radius) ** 2,
            c=colours[drawn],
            edgecolors=np.where(is_ringed, BLUE, "#888888").tolist(),
            linewidths=np.where(is_ringed, 1.4, 0.3).tolist(),
            zorder=3,
        )
        if (query := shading.query) in drawn:
            axes.scatter(x[query], y[query], s=(2 * radius + 5) ** 2, c="none", edgecolors="black", zorder=3)
        for node in drawn:
            size = radius * min(1.25, 2.4 / max(1, len(self.texts[node])))
            if size >= _SMALLEST_TEXT:
                text = axes.text(x[node], y[node], self.texts[node], size=size, color=ink_on(colours[node]))
                text.set(ha="center", va="center_baseline", zorder=5, parse_math=False)
        for query, key, share in self.arrows(shading):
            # Between neighbors it bends further, or it would hide in their bond.
            bend = 0.3 if np.hypot(*(places[query] - places[key])) > 1.3 else 0.8
            arrow = FancyArrowPatch(
                places[query],
                places[key],
                arrowstyle="-|>",
                connectionstyle=f"arc3,rad={bend}",
                mutation_scale=6,
                shrinkA=radius,
                shrinkB=radius,
                linewidth=0.5 + 2 * share,
                color=_ARROW,
                alpha=0.65,
                zorder=4,
            )
            axes.add_patch(arrow)

    def _draw_bonds(self, axes: "Axes", width: float) -> None:
        from matplotlib.collections import LineCollection

        ends, orders = self.skeleton.places[self.skeleton.bonds], self.skeleton.orders
        along = ends[:, 1] - ends[:, 0]
        aside = along[:, ::-1] * [1, -1] * _DOUBLE / np.maximum(np.hypot(*along.T), 1e-9)[:, None]
        solid = [
            line
            for order, shifts in _SOLID_LINES.items()
            for shift in shifts
            for line in (ends + shift * aside[:, None])[orders == order]
        ]
        dashed = list((ends + aside[:, None])[orders == AROMATIC])
        axes.add_collection(LineCollection(solid, colors="#333333", linewidths=width))
        axes.add_collection(
            LineCollection(dashed, colors="#333333", linewidths=width, linestyles=[(0, (2, 1.5))])
        )
