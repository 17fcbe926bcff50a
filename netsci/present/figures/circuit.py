"""A circuit as a figure: positions across, layers upward, and beside it what it restores."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from attngraph_store.support.errors import UsageError, require_count
from attngraph_store.support.text import counted, printable

from ...causal.circuit import Circuit
from ...formats.numbers import number, percent
from ...runs.naming import texts_of
from .panel import BLUE, GREY, ORANGE, STYLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# By whether an edge helps: its name, colour, line and tip.
_KINDS: dict[bool, tuple[str, str, Any, str]] = {
    True: ("helps", BLUE, "solid", "^"),
    False: ("hurts", ORANGE, (0, (2.5, 1.2)), "_"),
}
_RANKINGS = {"effect": ("black", "solid"), "attention": (GREY, "dashed"), "chance": (GREY, "dotted")}
_ALL_NODES, _ALL_LAYERS = 24, 16  # of more than these, only those of the drawn edges are shown
_COLUMN, _ROW, _CURVE = 0.38, 0.4, 2.2  # inches
_LEAST_SIZE, _WIDEST = (4.6, 3.4), 4.0  # inches, points
_TITLE_LETTERS_AN_INCH = 13
_LABELS, _HEADS_A_LABEL, _LETTER, _LINE = 20, 4, 0.055, 0.12


def plot_circuit(circuit: Circuit, *, most_edges: int = 40, curve: bool = True) -> "Figure":
    """Draw a circuit. Edges rise from key to query, as wide as their effect, and are named as layer.head.

    Those that help are solid and end in an arrow. Those that hurt are dashed and end in a bar.

    Args:
        circuit: From `find_circuit`.
        most_edges: How many of its strongest edges are drawn. The title says what was left out.
        curve: Draw beside it how much is restored by edges that are ranked by effect, attention and chance.

    Returns:
        A matplotlib figure.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    if not isinstance(circuit, Circuit):
        raise UsageError(f"give what find_circuit returns, not a {type(circuit).__name__}")
    edges, texts = circuit.edges.head(require_count("most_edges", most_edges)), texts_of(circuit.nodes)
    nodes = np.arange(len(texts)) if len(texts) <= _ALL_NODES else np.union1d(edges["query"], edges["key"])
    layers = circuit.run.in_running_order(range(circuit.run.layers))
    if len(layers) > _ALL_LAYERS:
        layers = tuple(layer for layer in layers if layer in edges["layer"].to_numpy())
    is_named = (
        len(nodes) == len(texts) and circuit.nodes.edges is None
    )  # else the numbers tell which is which
    names = [
        texts[n].strip() if is_named or texts[n] == str(n) else f"{texts[n].strip()} ({n})" for n in nodes
    ]
    width, height = np.maximum(_LEAST_SIZE, (_COLUMN * len(nodes), _ROW * len(layers)))
    with rc_context(STYLE):
        figure = Figure((width + 0.6 + curve * (_CURVE + 0.6), height + 1.5), 200, layout="constrained")
        grid = figure.add_gridspec(1, 1 + curve, width_ratios=[width, _CURVE][: 1 + curve])
        axes = figure.add_subplot(grid[0])
        _draw_frame(axes, names, layers)
        lines = _lines(edges, nodes, layers)
        _draw_lines(axes, lines)
        _label_lines(axes, lines, np.array([width / len(nodes), height / len(layers)]))
        _draw_legend(figure, lines["effect"].abs().max())
        title = textwrap.fill(_title(circuit, edges), int(_TITLE_LETTERS_AN_INCH * figure.get_figwidth()))
        figure.suptitle(title, size=9, parse_math=False)
        if curve:
            _draw_curve(figure.add_subplot(grid[1], box_aspect=1), circuit)
    return figure


def _title(circuit: Circuit, drawn: pd.DataFrame) -> str:
    title, score = circuit.summary, circuit.run.explanation.score_name
    if score != "your score":
        title += f" The score is {printable(score)}."
    if len(drawn) < len(circuit.edges):
        share = percent(drawn["effect"].abs().sum() / circuit.edges["effect"].abs().sum())
        title += f" Drawn: the strongest {counted(len(drawn), 'edge')}, with {share} of its effects by size."
    return title


def _lines(edges: pd.DataFrame, nodes: np.ndarray, layers: tuple[int, ...]) -> pd.DataFrame:
    """Heads of one layer that join the same nodes with the same sign share a line. The strongest is first."""
    places = {
        "start": nodes.searchsorted(edges["key"]),
        "end": nodes.searchsorted(edges["query"]),
        "row": pd.Index(layers).get_indexer(edges["layer"]),
        "helps": edges["effect"] > 0,
    }
    named = edges.assign(**places, heads=edges["layer"].astype(str) + "." + edges["head"].astype(str))
    lines = named.groupby(list(places), as_index=False).agg(effect=("effect", "sum"), heads=("heads", tuple))
    return lines.sort_values("effect", key=abs, ascending=False, kind="stable", ignore_index=True)


def _course(line: Any, along: np.ndarray) -> np.ndarray:
    """Points on a line, which leaves its key and meets its query upright. Hurting ones run a little aside."""
    aside = 0 if line.helps else 0.16 * np.sqrt(along)
    across = line.start + aside + (line.end - line.start) * along**2 * (3 - 2 * along)
    return np.column_stack([across, line.row + 0.88 * along])


def _draw_frame(axes: "Axes", names: list[str], layers: tuple[int, ...]) -> None:
    axes.set(xlim=(-0.6, len(names) - 0.4), ylim=(-0.1, len(layers) + 0.1), ylabel="layer", frame_on=False)
    axes.set_xticks(
        range(len(names)), names, parse_math=False, rotation=50, ha="right", rotation_mode="anchor"
    )
    axes.set_yticks(np.arange(len(layers)) + 0.5, map(str, layers))
    axes.tick_params(length=0, labelsize=8)
    for row in range(0, len(layers), 2):
        axes.axhspan(row, row + 1, color="#F3F3F3", linewidth=0, zorder=0)


def _draw_lines(axes: "Axes", lines: pd.DataFrame) -> None:
    touched = np.vstack(
        [lines[["start", "row"]].to_numpy(), lines[["end", "row"]].to_numpy() + np.array([0, 1])]
    )
    for column in np.unique(touched[:, 0]):
        top = touched[touched[:, 0] == column, 1].max()
        axes.plot([column, column], [0, top], color="#BBBBBB", linewidth=0.8, zorder=1)
    columns, rows = np.unique(touched, axis=0).T
    axes.scatter(columns, rows, s=9, color="#333333", linewidths=0, zorder=4)
    widths = 0.5 + (_WIDEST - 0.5) * lines["effect"].abs() / lines["effect"].abs().max()
    for line, width in zip(lines.itertuples(), widths, strict=True):
        _, colour, dashes, tip = _KINDS[bool(line.helps)]
        points = _course(line, np.linspace(0, 1, 60))
        axes.plot(
            *points.T, color=colour, linestyle=dashes, linewidth=width, solid_capstyle="butt", alpha=0.85
        )
        thickness = 0 if line.helps else 1.5
        axes.plot(
            *points[-1], marker=tip, color=colour, markersize=4 + width, markeredgewidth=thickness, zorder=3
        )


def _label_lines(axes: "Axes", lines: pd.DataFrame, inches: np.ndarray) -> None:
    """At a free place near the key, as lines meet at the query. `inches` measure a column and a row."""
    taken: list[tuple[np.ndarray, np.ndarray]] = []

    def free_places(line: Any, size: np.ndarray) -> Iterator[np.ndarray]:
        for point in _course(line, np.array([0.3, 0.45, 0.6, 0.2])):
            if not any(
                (np.abs(point * inches - middle) < (size + other) / 2).all() for middle, other in taken
            ):
                yield point

    is_repeat = lines.duplicated(["heads", "helps"])
    for line in pd.concat([lines[~is_repeat], lines[is_repeat]]).head(_LABELS).itertuples():
        heads: Any = line.heads
        text = " ".join(heads[:_HEADS_A_LABEL]) + "…" * (len(heads) > _HEADS_A_LABEL)
        size = np.array([_LETTER * (len(text) + 1), _LINE])
        if (point := next(free_places(line, size), None)) is not None:
            taken.append((point * inches, size))
            colour = _KINDS[bool(line.helps)][1]
            box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colour, "linewidth": 0.4}
            axes.text(point[0], point[1], text, size=6.5, ha="center", va="center", bbox=box, zorder=5)


def _draw_legend(figure: "Figure", strongest: float) -> None:
    from matplotlib.lines import Line2D

    samples = [
        Line2D([], [], label=name, color=colour, linestyle=dashes, marker=">" if helps else "|", markersize=6)
        for helps, (name, colour, dashes, _) in _KINDS.items()
    ]
    samples.append(
        Line2D([], [], label=f"effect of {number(float(strongest))}", color=GREY, linewidth=_WIDEST)
    )
    samples.append(Line2D([], [], label="residual stream", color="#BBBBBB", linewidth=0.8))
    title = "A line sums the heads that its label names, as layer.head"
    figure.legend(
        handles=samples,
        title=title,
        title_fontsize=8,
        loc="outside lower center",
        ncols=4,
        frameon=False,
        columnspacing=1.2,
    )


def _draw_curve(axes: "Axes", circuit: Circuit) -> None:
    from matplotlib.ticker import FuncFormatter, NullFormatter

    for ranking, (colour, dashes) in _RANKINGS.items():
        axes.plot(
            circuit.curve["share_of_edges"],
            circuit.curve[ranking],
            color=colour,
            ls=dashes,
            marker=".",
            label=ranking,
        )
    axes.plot(
        circuit.share_of_edges, circuit.restored, "o", color="black", markersize=5, label="this circuit"
    )
    axes.set(xscale="log", xlabel="edges that are open", ylabel="share of the gap restored")
    axes.xaxis.set(
        major_formatter=FuncFormatter(lambda share, _: f"{100 * share:g}%"), minor_formatter=NullFormatter()
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
