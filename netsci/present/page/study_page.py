"""The sections of the page on a study, and what its figures are drawn from."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.progress import track

from ...core.sampled import LARGEST_EXACT
from ...findings.study import collapses_in_study
from ...formats.page import Page
from ...formats.tables import TableRow
from ...measuring.cells import cell
from ...measuring.metrics import Measured, RowsByRun
from ...measuring.request import Request
from ...runs.export.raster import Raster, largest_weights
from ...runs.study import open_together
from ..text.captions import row_labels
from ..text.report import report_page
from .abbreviations import spelled_out
from .answering import Answer
from .markup import colours
from .packing import levels_text, plain
from .section import Section

_MOST_MATRICES, _CELLS = 60, 160
_BEST = "test_accuracy_best_val"


class StudyPage:
    """The view of several runs: its `title` and `sections`, and the `data` for `scripts/study.js`."""

    def __init__(self, measured: Measured, of_one_run: Collection[str] = ()) -> None:
        """`of_one_run` names the keywords that were given and mean nothing here."""
        if not measured.jobs:
            raise AttngraphError("no run could be measured, so there is no page")
        for name in of_one_run:
            raise UsageError(f"`{name}=` is for the page on one run, and this is a study")
        self.title = f"A study of {sum(map(len, measured.jobs))} runs"
        self.sections, study = _contents(measured)
        self.data: dict[str, Any] = {"colours": colours(), "study": study}

    def answer(self, place: None, kind: str, *details: Any) -> Answer:
        """The scripts ask only for what is known from the start."""
        return self.data


def _contents(measured: Measured) -> tuple[list[Section], dict[str, Any]]:
    table, groups, request = measured.table(), measured.groups, measured.request
    records = measured.lines()
    page = report_page(records, request.own_columns, as_study=True, all_columns=request.only is not None)
    labels = {name: values for name, values in row_labels(records).items() if name != "runs"}
    telling = {name: values for name, values in labels.items() if len(set(values)) > 1} or labels
    names = [_name(telling, row) for row in range(len(records))]
    seeds = [rows for group in groups for rows in zip(*group.values(), strict=True)]
    scores, about_scores = _scores(records)
    meanings = scores | {c.name: c.meaning for c in request.columns if not (c.identifies or c.of_input)}
    measures = [
        _measure(name, meaning, records, seeds)
        for name, meaning in meanings.items()
        if name in table and table[name].notna().any()
    ]
    page = _with_priors_inline(page, names, telling, records if _BEST in scores else [])
    page.above[:0] = collapses_in_study(measured, names)
    sections = [
        Section("", [spelled_out(records)]),
        Section("Configurations", [f"{about_scores}Click a heading to sort."], tables=[page], sortable=True),
    ]
    if measures:
        text = "Dots are seeds, the bar is their mean and standard deviation, and the cross is the prior."
        sections.append(Section("Side by side", [text], figures=["sideBySide"]))
    matrices = _matrices(groups, request, names)
    text = "Each shows a configuration's first run, and of many samples the first. Rows are queries."
    if len(matrices) < len(records):
        text += f" {len(matrices)} of {len(records)} configurations are drawn."
    files = [str(handle) for group in groups for job in group for handle in job]
    sections.append(Section("Matrices", [text], figures=["thumbnails"] if matrices else []))
    sections.append(Section("Provenance", [f"The runs: {', '.join(files)}."]))
    study = {"names": plain(names), "measures": measures, "matrices": matrices}
    if "epoch" in telling:
        others = {name: values for name, values in labels.items() if name != "epoch"}
        study["models"] = plain(_name(others, row) for row in range(len(records)))
        study["epochs"] = plain(record["epoch"] for record in records)
    return sections, study


def _scores(records: Sequence[TableRow]) -> tuple[dict[str, str], str]:
    """Their meanings by column, and a sentence on which weights they are of."""
    metric = " or ".join(sorted({record["metric"] for record in records} - {None})) or "score"
    scored = [record for record in records if record["test_score"] is not None]
    if not scored:
        return {}, ""
    if all(record.get("readout") is not None for record in scored):
        meaning = f"test {metric} with the best-validation weights"
        return {"test_score": meaning}, f"The test {metric} is that of the best-validation weights. "
    scores = {
        "test_score": f"test {metric} at the last epoch, or the one that was saved",
        _BEST: "test accuracy at the best validation epoch",
    }
    about = (
        f"The test {metric} is that of the last epoch, or of an earlier one if that was saved: the epoch "
        f"whose attention is measured here. {_BEST} is that of the best validation epoch, and may rank the "
        "models differently. "
    )
    return scores, about


def _name(labels: dict[str, list[str]], row: int) -> str:
    worded = ("epoch", "seed", "direction")
    words = [
        f"{name} {values[row]}" if name in worded else values[row]
        for name, values in labels.items()
        if values[row] != "-"
    ]
    return " ".join(filter(None, words))


def _with_priors_inline(
    page: Page, names: Sequence[str], named_by: dict[str, list[str]], with_best: Sequence[TableRow]
) -> Page:
    """A row that is sorted must take its prior with it. Its name goes first, where it stays in sight."""
    marker, rows = page.headings.index(""), list[list[str]]()
    for row in page.rows:
        if row[marker]:
            pairs = enumerate(zip(rows[-1], row, strict=True))
            rows[-1] = [
                f"{own}\nprior {prior}" if place > marker and prior else own for place, (own, prior) in pairs
            ]
        else:
            rows.append(list(row))
    kept = [
        place for place, heading in enumerate(page.headings) if place != marker and heading not in named_by
    ]
    headings = ["configuration", *(page.headings[place] for place in kept)]
    rows = [[name, *(row[place] for place in kept)] for name, row in zip(names, rows, strict=True)]
    if with_best:
        after_score = kept.index(marker + 1) + 2
        headings.insert(after_score, _BEST.replace("_best", "_\nbest"))
        for row, record in zip(rows, with_best, strict=True):
            row.insert(after_score, cell(record, _BEST))
    return replace(page, headings=headings, rows=rows)


def _measure(name: str, meaning: str, records: Sequence[TableRow], seeds: Sequence[Any]) -> dict[str, Any]:
    rows = [
        {
            "mean": plain([record[name]])[0],
            "spread": plain([record[f"{name}_std"] or 0])[0],
            "prior": plain([record.get(f"{name}_prior")])[0],
            "text": cell(record, name),
            "priorText": cell(record, f"{name}_prior"),
            "seeds": [
                plain([run.labels["seed"], run.values.get(name), cell(run.values, name)]) for run in runs
            ],
        }
        for record, runs in zip(records, seeds, strict=True)
    ]
    return dict(zip(("name", "meaning"), plain([name, meaning]), strict=True)) | {"rows": rows}


def _matrices(groups: Sequence[RowsByRun], request: Request, names: Sequence[str]) -> list[dict[str, Any]]:
    """All on the scale of the largest graph."""
    rows = [(job, part) for group in groups for job in [next(iter(group))] for part in range(len(group[job]))]
    drawn = []
    for name, (job, part) in zip(names, track(rows[:_MOST_MATRICES], "drawing matrices"), strict=False):
        run = open_together(job, request.memory)
        alone = run.only_sample(request.samples(run)[0])
        if run.layers and alone.size <= LARGEST_EXACT:
            graph = request.graph(alone, list(request.parts(run))[part])
            drawn.append(
                (name, graph.size, largest_weights(graph, [Raster(np.arange(graph.size), _CELLS)])[0])
            )
    scale = max((size for _, size, _ in drawn), default=1)
    return [
        {"name": plain([name])[0], "size": size, "scale": scale, "levels": levels_text(weights, scale)}
        for name, size, weights in drawn
    ]
