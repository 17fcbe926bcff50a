"""The sections of the page on a study."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attngraph_store.support.progress import track

from ...core.sampled import LARGEST_EXACT
from ...export.pictures import WeightScale
from ...export.raster import Raster, largest_weights
from ...formats.page import Page
from ...formats.tables import TableRow, records_of
from ...plots.panel import BLUE, PALETTE
from ...study import open_together
from ...tables.metrics import RowsByRun, as_table, over_seeds
from ...tables.request import Request
from ..captions import row_labels
from ..pages import report_page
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
    tooltip,
)

_MOST_MATRICES, _THUMBNAIL = 60, 160


def study_sections(groups: Sequence[RowsByRun], request: Request) -> Iterator[Section]:
    table = as_table([row for group in groups for row in over_seeds(group, request)], request)
    records, page = records_of(table), report_page(table, request.own_columns, as_study=True)
    labels = {name: values for name, values in row_labels(records).items() if name != "runs"}
    telling = {name: values for name, values in labels.items() if len(set(values)) > 1} or labels
    names = [_name(telling, row) for row in range(len(records))]
    seeds = [rows for group in groups for rows in zip(*group.values(), strict=True)]
    measures = {"test_score": f"test {' or '.join(sorted({r['metric'] or 'score' for r in records}))}"} | {
        column.name: column.meaning
        for column in request.columns
        if not (column.identifies or column.of_input)
    }
    measures = {name: meaning for name, meaning in measures.items() if table[name].notna().any()}
    measure = Control("measure", "Measure", [*measures])
    yield Section(
        "Configurations", ["Click a heading to sort."], tables=[_with_priors_inline(page)], sortable=True
    )
    if measures:
        params = [measure.param, *constants(names=names, meanings=[*measures.values()])]
        charts = [_side_by_side(records, seeds, measure) | {"params": params}]
        if "epoch" in telling:
            models = [
                _name({k: v for k, v in labels.items() if k != "epoch"}, row) for row in range(len(records))
            ]
            charts.append(_over_epochs(records, models, measure) | {"params": params})
        text = "Dots are seeds, the bar is their mean and standard deviation, and the cross is the prior."
        yield Section("Side by side", [text], controls=[measure], charts=charts)
    yield _matrices(groups, request, names)
    files = [str(handle) for group in groups for job in group for handle in job]
    yield Section("Provenance", [f"The runs: {', '.join(files)}."])


def _name(labels: dict[str, list[str]], row: int) -> str:
    worded = ("epoch", "seed", "direction")
    words = [
        f"{name} {values[row]}" if name in worded else values[row]
        for name, values in labels.items()
        if values[row] != "-"
    ]
    return " ".join(filter(None, words))


def _with_priors_inline(page: Page) -> Page:
    """A row that is sorted must take its prior with it."""
    marker, rows = page.headings.index(""), list[list[str]]()
    for row in page.rows:
        if row[marker]:
            pairs = enumerate(zip(rows[-1], row, strict=True))
            rows[-1] = [
                f"{own}\nprior {prior}" if place > marker and prior else own for place, (own, prior) in pairs
            ]
        else:
            rows.append(list(row))
    kept = [place for place in range(len(page.headings)) if place != marker]
    return replace(
        page, headings=[page.headings[n] for n in kept], rows=[[row[n] for n in kept] for row in rows]
    )


def _means(records: Sequence[TableRow], measure: Control, **more: Sequence[Any]) -> dict[str, list[Any]]:
    return by_column(
        [
            {"row": row, "measure": index, "mean": record[name], "spread": record[f"{name}_std"] or 0}
            | {"prior": record.get(f"{name}_prior")}
            | {key: values[row] for key, values in more.items()}
            for row, record in enumerate(records)
            for index, name in enumerate(measure.options)
        ]
    )


_SPREAD = computed(low="datum.mean - datum.spread", high="datum.mean + datum.spread")
# Vega warns of a layer without values, so a missing prior is drawn unseen at the mean.
_BASELINE = computed(baseline="isValid(datum.prior) ? datum.prior : datum.mean")
_HAS_MEAN = {"filter": "isValid(datum.mean)"}


def _side_by_side(records: Sequence[TableRow], seeds: Sequence[Any], measure: Control) -> Chart:
    each = by_column(
        [
            {"row": row, "measure": index, "seed": run.labels["seed"], "value": run.values[name]}
            for row, runs in enumerate(seeds)
            for run in runs
            for index, name in enumerate(measure.options)
        ]
    )
    axis = {"labelExpr": "names[datum.value]", "labelLimit": 380, "grid": True}
    y, means = category("row", axis=axis, scale={"domain": [*range(len(records))]}), _means(records, measure)

    def marks(table: Any, mark: Chart, x: str, *steps: Chart, **more: Any) -> Chart:
        along = quantity(
            x,
            scale={"zero": False, "nice": False, "padding": 12},
            axis={"title": {"expr": "meanings[measure]"}},
        )
        return layer(table, mark, chosen(measure), *steps, x=along, y=y, **more)

    summary = tooltip("mean", "spread", "prior")
    cross = {
        "type": "point",
        "shape": "cross",
        "angle": 45,
        "filled": True,
        "size": 90,
        "color": "#D55E00",
        "yOffset": -10,
    }
    unseen = {"condition": {"test": "isValid(datum.prior)", "value": 1}, "value": 0}
    bar = {"type": "rule", "color": BLUE, "strokeWidth": 12, "opacity": 0.25}
    return {
        "width": 620,
        "height": {"step": 34},
        "layer": [
            marks(means, bar, "low", _HAS_MEAN, *_SPREAD, x2={"field": "high"}, tooltip=summary),
            marks(means, cross, "baseline", *_BASELINE, opacity=unseen, tooltip=summary),
            marks(
                each, {"type": "circle", "color": BLUE, "size": 36}, "value", tooltip=tooltip("seed", "value")
            ),
            marks(
                means, {"type": "tick", "color": "black", "thickness": 2, "size": 16}, "mean", tooltip=summary
            ),
        ],
    }


def _over_epochs(records: Sequence[TableRow], models: Sequence[str], measure: Control) -> Chart:
    means = _means(records, measure, model=models, epoch=[record["epoch"] for record in records])
    shared = {
        "x": quantity("epoch", "epoch"),
        "color": category("model", scale={"range": PALETTE}, legend={"labelLimit": 300, "symbolOpacity": 1}),
    }

    def marks(mark: Chart, y: str, **more: Any) -> Chart:
        up = quantity(y, axis={"title": {"expr": "meanings[measure]"}})
        return layer(means, mark, chosen(measure), _HAS_MEAN, *_SPREAD, *_BASELINE, y=up, **shared, **more)

    band = marks({"type": "area", "opacity": 0.15}, "low", y2={"field": "high"})
    lines = [
        marks({"type": "line", "point": True}, "mean"),
        marks({"type": "line", "strokeDash": [4, 3]}, "baseline"),
    ]
    return {
        "title": "Over training; dashed is the prior",
        "width": 620,
        "height": 300,
        "layer": [band, *lines],
    }


def _matrices(groups: Sequence[RowsByRun], request: Request, names: Sequence[str]) -> Section:
    rows = [(job, part) for group in groups for job in [next(iter(group))] for part in range(len(group[job]))]
    drawn, cells = [], min(_THUMBNAIL, cells_for(min(len(rows), _MOST_MATRICES)))
    for name, (job, part) in zip(names, track(rows[:_MOST_MATRICES], "drawing matrices"), strict=False):
        run = open_together(job, request.memory)
        alone = run._sample(request.samples(run)[0])
        if run.layers and alone.size <= LARGEST_EXACT:
            graph = request.graph(alone, list(request.parts(run))[part])
            raster = Raster(np.arange(graph.size), cells)
            drawn.append((name, raster, largest_weights(graph, [raster])[0]))
    text = "Each shows a configuration's first run, and of many graphs the first, on one scale."
    if len(drawn) < len(rows):
        text += f" {len(drawn)} of {len(rows)} configurations are drawn."
    if not drawn:
        return Section("Matrices", [text])
    scale = WeightScale.of([weights for *_, weights in drawn], max(raster.size for _, raster, _ in drawn))
    panels: list[Chart] = [
        matrix(
            {"text": name, "fontSize": 11, "limit": _THUMBNAIL + 40},
            {"url": [scale.draw(weights)], "reach": [raster.reach]},
            tickCount=3,
        )
        | {"width": _THUMBNAIL, "height": _THUMBNAIL}
        for name, raster, weights in drawn
    ]
    panels[-1]["layer"].append(colour_bar(scale, "largest weight in a cell", _THUMBNAIL))
    return Section("Matrices", [text], charts=panels)
