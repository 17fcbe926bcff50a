"""Molecules and sentences, one at a time, with atoms or tokens shaded by attention."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ...core.graph import Graph
from ...measures.input_graph import on_input_nodes
from ...measures.motifs import readout_attention
from ...plots.molecules import MOST_NODES, TIMES_EVEN, skeleton
from ...plots.panel import BLUE
from ...run import Run
from ...tables.request import Part, Request
from .section import (
    Chart,
    Control,
    Section,
    by_column,
    chosen,
    computed,
    layer,
    plain,
    quantity,
    short,
    tooltip,
)

_MOST_SAMPLES, _MOST_SHADES, _MOST_TOKENS = 200, 100_000, 2048
_WIDTH, _LETTER, _LINE, _SKELETON = 960, 8, 28, 380  # pixels


def samples(run: Run, request: Request, first: int, layers: Sequence[int]) -> Section | None:
    """None if the run is not of small graphs or of sentences."""
    nodes = run._record.graph
    is_text = nodes.edges is None
    if run.samples == 1 and not (is_text and "name" in nodes.node_data):
        return None
    views = {"all layers": layers}
    if len(layers) > 1 and not request.options["without_references"]:  # or each would lack other nodes
        views |= {f"layer {number}": [number] for number in layers}
    names, marks, bonds = list[str](), list[dict[str, Any]](), []
    for number in [first, *(other for other in request.samples(run) if other != first)]:
        alone = run._sample(number)
        if len(names) == _MOST_SAMPLES or len(marks) * (len(views) + 1) > _MOST_SHADES:
            break
        if alone.size > (_MOST_TOKENS if is_text else MOST_NODES):
            continue
        graphs = [request.graph(alone, Part({}, tuple(chain))) for chain in views.values()]
        shades = np.column_stack([_times_even(graph, is_text) for graph in (*graphs, graphs[0].prior)])
        drawn = graphs[0]._input if is_text else on_input_nodes(graphs[0])._input
        texts = drawn.node_data.get("text", drawn.names)
        if is_text:
            places = list(_in_lines(short(texts)))
        else:
            points, pairs = skeleton(drawn)
            points = (points / max(2.0, np.abs(points).max()) / 2.2 + 0.5) * _SKELETON
            places = [{"x": round(x), "y": round(y)} for x, y in points]
            bonds += [
                {"sample": len(names), **places[a], "x2": places[b]["x"], "y2": places[b]["y"]}
                for a, b in pairs
            ]
        motif = drawn.node_data.get(request.options["motif"], np.zeros(drawn.size)) == 1
        for place, name, shade, marked in zip(places, short(texts), shades, motif, strict=True):
            marks.append(
                {
                    "sample": len(names),
                    **place,
                    "name": name,
                    "shades": plain(shade.round(2)),
                    "motif": int(marked),
                }
            )
        facts = [f"{name} {plain([column[number]])[0]}" for name, column in nodes.sample_data.items()]
        words = " ".join(short(texts[:8])) if is_text else f"{drawn.size} nodes"
        names.append(f"{number}: {', '.join([words, *facts[:4]])}")
    if not names:
        return None
    sample = Control("sample", "Sample", names)
    view = Control("view", "Attention of", [*views, "the prior"])
    what = (
        "the attention that it receives"
        if is_text
        else "the readout's attention: that of [CLS], or else of all nodes"
    )
    text = f"Each {'token' if is_text else 'node'} is shaded by {what}."
    if any(mark["motif"] for mark in marks):
        text += " Blue rings mark the motif."
    if len(names) < run.samples:
        text += f" {len(names)} of {run.samples:,} samples are here; --where chooses others."
    return Section("Samples", [text], controls=[sample, view], charts=[_chart(marks, bonds, sample, view)])


def _times_even(graph: Graph, is_text: bool) -> np.ndarray:
    if is_text:
        return graph.size * graph.margins.received / (graph.margins.received.sum() or np.nan)
    try:
        weights = readout_attention(graph)
    except UndefinedError:
        return np.full(on_input_nodes(graph).size, np.nan)
    return weights[~np.isnan(weights)] * on_input_nodes(graph).size


def _in_lines(tokens: list[str]) -> Iterator[dict[str, int]]:
    left = line = 0
    for token in tokens:
        width = _LETTER * (len(token) + 1)
        if left + width > _WIDTH:
            left, line = 0, line + 1
        yield {"x": left + width // 2, "y": _LINE * line + _LINE // 2, "half": width // 2}
        left += width + 3


def _chart(marks: list[dict[str, Any]], bonds: list[dict[str, Any]], sample: Control, view: Control) -> Chart:
    is_text, place = "half" in marks[0], {"x": quantity("x", scale=None), "y": quantity("y", scale=None)}
    scale = {"scheme": "oranges", "domain": [0, TIMES_EVEN], "clamp": True}
    legend = {
        "orient": "bottom" if is_text else "right",
        "labelExpr": f"datum.label + (datum.value == {TIMES_EVEN} ? '+' : '')",
    }
    style = {
        "fill": quantity("attention", "attention (1 = even)", scale=scale, legend=legend),
        "stroke": {"condition": {"test": "datum.motif", "value": BLUE}, "value": "#888"},
        "strokeWidth": {"condition": {"test": "datum.motif", "value": 3}, "value": 0.5},
    }
    shape: Chart = {"mark": {"type": "point", "size": 400, "opacity": 1}, "encoding": place | style}
    if is_text:
        box = {
            "x": quantity("left", scale=None),
            "x2": {"field": "right"},
            "y": quantity("top", scale=None),
            "y2": {"field": "bottom"},
        }
        edges = computed(
            left="datum.x - datum.half",
            right="datum.x + datum.half",
            top="datum.y - 11",
            bottom="datum.y + 11",
        )
        shape = {"transform": edges, "mark": {"type": "rect", "cornerRadius": 3}, "encoding": box | style}
    ink = {"condition": {"test": f"datum.attention > {0.6 * TIMES_EVEN}", "value": "white"}, "value": "black"}
    name = {
        "mark": {"type": "text", "font": "monospace", "fontSize": 13},
        "encoding": place | {"text": {"field": "name"}, "color": ink},
    }
    nodes = layer(
        by_column(marks),
        None,
        chosen(sample),
        *computed(attention="datum.shades[view]"),
        tooltip=tooltip("name", "attention"),
    )
    del nodes["mark"]
    ends = {"x2": {"field": "x2"}, "y2": {"field": "y2"}}
    lines = (
        [layer(by_column(bonds), {"type": "rule", "color": "#777"}, chosen(sample), **place, **ends)]
        if bonds
        else []
    )
    return {
        "params": [sample.param, view.param],
        "width": _WIDTH if is_text else _SKELETON,
        "height": max(mark["y"] for mark in marks) + _LINE // 2 if is_text else _SKELETON,
        "view": {"stroke": None},
        "layer": [*lines, nodes | {"layer": [shape, name]}],
    }
