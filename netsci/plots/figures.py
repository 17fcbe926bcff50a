"""Panels laid out as figures: a row for each dataset, a panel for each run."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from attngraph_store.support.atomic import atomic_file
from attngraph_store.support.errors import UndefinedError, UsageError, require_choice
from attngraph_store.support.text import printable

from ..catalog import THRESHOLDS
from ..core.graph import Graph
from ..run import Run
from .matrices import AttentionPanel, EdgePanel
from .molecules import MoleculePanel
from .pairs import PairPanel
from .panel import Panel
from .weights import HopPanel, NeighborPanel

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Titled = tuple[str, Panel]

# kind: (title, its panel for a graph and a threshold rule)
KINDS: dict[str, tuple[str, Callable[[Graph, str], Panel]]] = {
    "attention": ("Attention", lambda graph, _: AttentionPanel.of(graph)),
    "matrices": ("Adjacency and quasi-adjacency", EdgePanel.of_quasi_adjacency),
    "neighbors": ("Attention to neighbors and non-neighbors", lambda graph, _: NeighborPanel.of(graph)),
    "hops": ("Attention by hop distance", lambda graph, _: HopPanel.of(graph)),
    "heads": ("Head against head", lambda graph, _: PairPanel.of_heads(graph)),
    "layers": ("Layer against layer", lambda graph, _: PairPanel.of_layers(graph)),
    "molecule": ("The readout's attention", lambda graph, _: MoleculePanel.of(graph)),
}
_WITH_COLOUR_BARS = ("attention", "heads", "layers", "molecule")
_MOST_ACROSS, _TITLE_WIDTH = 6, 40
_PANEL_INCHES, _DOTS_AN_INCH = 3.1, 150


def plot(kind: str, graphs: Graph | Iterable[Graph], *, threshold: str = "topk") -> "Figure":
    """Draw one kind of figure.

    Args:
        kind: "attention", "matrices", "neighbors", "hops", "heads", "layers" or "molecule". "heads" sets the
            first two heads of the graph's first layer against each other, and "layers" its first and last.
        graphs: One graph or several. Each gets a panel, and those on one dataset share a row.
        threshold: How "matrices" cuts the quasi-adjacency: "topk" or "grid".

    Returns:
        A matplotlib figure.
    """
    sheet = Sheet([kind], threshold)
    for graph in [graphs] if isinstance(graphs, Graph) else graphs:
        sheet.add(graph)
    return sheet.figure(kind)


class Sheet:
    """Collects the panels of several kinds, so that only one graph needs to be in memory at a time."""

    def __init__(self, kinds: Sequence[str], threshold: str) -> None:
        for kind in kinds:
            require_choice("kind of figure", kind, KINDS)
        require_choice("threshold", threshold, THRESHOLDS)
        self.kinds, self._threshold = kinds, threshold
        self._rows: dict[str, dict[Any, list[Titled]]] = {kind: {} for kind in kinds}
        self._reasons: dict[str, str] = {}
        self.left_out: dict[str, list[str]] = {kind: [] for kind in kinds}

    def __bool__(self) -> bool:
        """Whether any graph was added."""
        return bool(self._reasons) or any(self._rows.values())

    def add(self, graph: Graph) -> None:
        made, nodes = graph.provenance, graph._input
        same_input = (
            made["dataset"],
            made["sample"],
            graph.size - np.count_nonzero(nodes.node_data.get("extra_token", 0)),
            nodes.direction,
            nodes.edges is None or nodes.edges.tobytes(),
        )
        for kind, rows in self._rows.items():
            try:
                panel = KINDS[kind][1](graph, self._threshold)
            except UndefinedError as reason:
                self._reasons[kind] = str(reason)
                self.left_out[kind].append(_title(graph))
                continue
            if same_input not in rows and kind == "matrices":
                rows[same_input] = [(f"{made['dataset'] or 'input'} adjacency", EdgePanel.of_input(graph))]
            rows.setdefault(same_input, []).append((_title(graph), panel))

    def extend(self, other: "Sheet") -> None:
        self._reasons |= other._reasons
        for kind, rows in other._rows.items():
            for same_input, panels in rows.items():
                if kind == "matrices" and same_input in self._rows[kind]:
                    panels = panels[1:]  # the first is the adjacency, which the row has already
                self._rows[kind].setdefault(same_input, []).extend(panels)

    def figure(self, kind: str) -> "Figure":
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        rows = [
            row[i : i + _MOST_ACROSS]
            for row in self._rows[kind].values()
            for i in range(0, len(row), _MOST_ACROSS)
        ]
        if not rows:
            raise (
                UndefinedError(self._reasons[kind])
                if kind in self._reasons
                else UsageError("no graph was given")
            )
        across = max(map(len, rows))
        colour_bar = 1.0 if kind in _WITH_COLOUR_BARS else 0
        caption = 0.3 if kind == "matrices" else 0
        width, height = across * (_PANEL_INCHES + colour_bar), len(rows) * (_PANEL_INCHES + caption)
        height += 0.3  # for the title
        with rc_context({"font.size": 9, "axes.titlesize": 9, "legend.fontsize": 8}):
            figure = Figure((width, height), _DOTS_AN_INCH, layout="constrained")
            figure.suptitle(KINDS[kind][0])
            grid = figure.add_gridspec(len(rows), across)
            for down, row in enumerate(rows):
                for right, (title, panel) in enumerate(row):
                    axes = figure.add_subplot(grid[down, right])
                    panel.draw(axes)
                    axes.set_title(textwrap.fill(printable(title), _TITLE_WIDTH), parse_math=False)
        return figure


def save_figure(figure: "Figure", path: Path, *, overwrite: bool) -> None:
    with atomic_file(path, overwrite=overwrite) as file:
        figure.savefig(file, format=path.suffix[1:])


def _title(graph: Graph) -> str:
    origin, made = graph.origin, graph.provenance
    run = cast(Run, origin.run)._identity()
    name = made["dataset"] or (made["file"] and Path(made["file"]).stem)
    words = [name, (made["variant"] or "").upper(), f"{run['layers']}L{run['heads']}H"]
    if run["k"] is not None:
        words.append(f"k={run['k']}")
    parts = [" ".join(filter(None, words))]
    if run["runs"] > 1:
        parts.append(f"mean of {run['runs']}")
    elif made["seed"] is not None:
        parts.append(f"seed {made['seed']}")
    if made["sample"] is not None:
        parts.append(f"sample {made['sample']}")
    if len(origin.layers) < run["layers"]:
        parts.append(f"layer {made['layer']}")
    if origin.head is not None:
        parts.append(f"head {origin.head}")
    if made["aggregate"] != "product":
        parts.append(made["aggregate"])
    if made["weights"] == "prior":
        parts.append("prior")
    return ", ".join(parts)
