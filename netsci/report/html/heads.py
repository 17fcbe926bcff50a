"""A layer-by-head grid of any measure, and the matrix of the chosen head."""

from dataclasses import replace
from typing import Any

import numpy as np

from attngraph_store.support.progress import track

from ...catalog import FAMILIES
from ...export.pictures import SIDE, WeightScale
from ...export.raster import Raster, largest_weights
from ...formats.numbers import number
from ...run import Run
from ...tables.request import Request
from ...tables.row import Row
from .matrices import weight_title
from .orders import Orders
from .pictures import cells_for, colour_bar, matrix
from .section import (
    Chart,
    Control,
    Section,
    by_column,
    category,
    chosen,
    computed,
    constants,
    layer,
    quantity,
    short,
    tooltip,
)

_MOST_HEADS_WITH_TEXT = 6


def heads(run: Run, request: Request, orders: Orders, sequence: str | None) -> Section:
    """`run` holds one graph. `orders` are of the nodes of `sequence`; other layers stay in node order."""
    families = [name for name in request.families if FAMILIES[name] == "always"]
    request = replace(
        request,
        by="head",
        only=families if families or request.measures else None,
        aggregate="product",
        verified=False,
    )
    parts, rows, pictures = list(request.parts(run)), [], list[dict[str, Any]]()
    rasters, sortable = orders.rasters(cells := cells_for(len(parts) * len(orders))), True
    for place, part in enumerate(track(parts, "measuring heads")):
        graph = request.graph(run, part)
        rows.append(replace(request.measure(graph), labels=part.labels))
        own = rasters
        if run._record.layers[part.layers[0]].sequence != sequence or request.options["without_references"]:
            own, sortable = [Raster(np.arange(graph.size), cells)] * len(orders), False
        for order, weights in enumerate(largest_weights(graph, own)):
            pictures.append({"head": place, "order": order, "reach": own[order].reach, "url": weights})
    scale = WeightScale.of([each["url"] for each in pictures], rasters[0].size)
    names = [f"layer {row.labels['layer']}, head {row.labels['head']}" for row in rows]
    columns = [
        column
        for column in request.columns
        if not (column.identifies or column.of_input) and any(r.values[column.name] is not None for r in rows)
    ]
    measure, head = (
        Control("measure", "Measure", [column.name for column in columns]),
        Control("head", "Head", names),
    )
    borders, axis = (orders.borders(), orders.axis) if sortable else ([], {})
    shown = matrix(
        {"text": {"expr": "head_names[head]"}},
        by_column([each | {"url": scale.draw(each["url"])} for each in pictures]),
        chosen(head, orders.control),
        over=[*borders, colour_bar(scale, weight_title(rasters[0]))],
        **axis,
    )
    titles = [
        f"{name}: {row.values['pattern']}" if row.values.get("pattern") else name
        for name, row in zip(names, rows, strict=True)
    ]
    shown["params"] = [head.param, *orders.params, *constants(head_names=titles)]
    grid = [_grid(rows, [column.meaning for column in columns], measure, head)] if columns else []
    text = "Click a cell to see that head. Its prior's value is in brackets, or shows on hover."
    return Section("Layers and heads", [text], controls=[measure, head], charts=[*grid, shown])


def _grid(rows: list[Row], meanings: list[str], measure: Control, head: Control) -> Chart:
    def cell(place: int, row: Row, index: int, name: str) -> dict[str, Any]:
        value, prior = row.values[name], row.values.get(f"{name}_prior")
        known = [r.values[name] for r in rows if r.values[name] is not None]
        is_dark = value is not None and value > max(0, *known) - 0.45 * (max(0, *known) - min(0, *known))
        text = {"value": number(value), "prior": number(prior), "ink": "white" if is_dark else "black"}
        return {"choose_head": place, "measure": index, "shade": value, **text}

    table = by_column(
        [cell(place, row, *pair) for place, row in enumerate(rows) for pair in enumerate(measure.options)]
    )
    layers, numbers = ([row.labels[name] for row in rows] for name in ("layer", "head"))
    modules = short(row.labels["layer_name"][-24:] for row in rows)
    lookups = computed(**{name: f"{name}s_of[datum.choose_head]" for name in ("layer", "head", "module")})
    grid = layer(
        table,
        None,
        chosen(measure),
        *lookups,
        *computed(label="[datum.value, '(' + datum.prior + ')']"),
        x=category("head", "head", sort="ascending", axis={"labelAngle": 0}),
        y=category("layer", "layer", sort="ascending"),
        tooltip=tooltip("module", "layer", "head", "value", "prior"),
    )
    del grid["mark"]
    colour = quantity("shade", scale={"scheme": "blues", "zero": True}, legend={"format": "~g"})
    marks: list[Chart] = [
        {
            "mark": {"type": "rect", "cursor": "pointer", "stroke": "white", "invalid": "show"},
            "encoding": {"color": colour},
        },
        {
            "transform": [{"filter": "datum.choose_head == head"}],
            "mark": {"type": "rect", "filled": False, "stroke": "#D55E00", "strokeWidth": 3},
        },
    ]
    if max(numbers) < _MOST_HEADS_WITH_TEXT and len(set(layers)) <= 2 * _MOST_HEADS_WITH_TEXT:
        text = {"text": {"field": "label"}, "fill": {"field": "ink", "scale": None}}
        marks.append({"mark": {"type": "text", "dy": -6, "cursor": "pointer"}, "encoding": text})
    known = constants(layers_of=layers, heads_of=numbers, modules_of=modules, meanings=meanings)
    return grid | {
        "title": {"text": {"expr": "meanings[measure]"}},
        "width": min(420, 110 * (max(numbers) + 1)),
        "height": min(max(SIDE, 28 * len(set(layers))), 110 * len(set(layers))),
        "params": [measure.param, head.param, *known],
        "layer": marks,
        "config": {"scale": {"invalid": {"color": {"value": "#ddd"}}}},
    }
