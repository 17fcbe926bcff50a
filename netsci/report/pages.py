"""The report for people: one screen for a run, one table for a study."""

from collections.abc import Sequence

import pandas as pd

from attngraph_store.support.text import with_flags

from ..catalog import FAMILIES, families_given
from ..formats.page import Page
from ..formats.tables import TableRow, records_of, render_table, wrap_name
from ..measures import columns_of
from ..measures.column import Column
from ..measures.knockouts import KNOCKOUTS
from ..tables.metrics import COLLAPSED, Measured
from .captions import (
    describe_method,
    describe_run,
    knockout_scope,
    layers_add_references,
    row_labels,
    row_names,
    sample_noun,
)
from .cells import PRIOR, cell, symbols, with_interval
from .profile import collapse_sentence, collapses_in_study, look_at_layers, profile_page
from .verified import accuracy_name, influence_sentences

_INTERVALS = "Brackets hold the mean's 95% interval over the {}s."
_MOST_COLUMNS, _MOST_NAMED_ROWS = 7, 3
_EFFECTS = {
    "change": ("{} moves", "+z.3f"),
    "score": ("the score moves", "+z.3f"),
    "moved": ("the outputs move", ".1%"),
}


def render_report(measured: Measured, form: str) -> str:
    """A collapse is said first, and the profile of a single run's layers follows its table."""
    table, request = measured.table(), measured.request
    if form in ("csv", "json"):
        return render_table(table, form)
    pages = [report_page(table, request.own_columns)]
    if len(measured.jobs) > 1 and request.by in ("run", "config"):
        pages[0].above[:0] = collapses_in_study(measured, row_names(row_labels(records_of(table))))
    elif request.by in ("run", "config"):
        [found] = look_at_layers(measured).values()
        pages[0].above[:0] = [collapse_sentence(c.collapse, request.aggregate) for c in found if c.collapse]
        pages += [profile_page(chain.profile) for chain in found if chain.profile]
    return "\n".join(page.render(form) for page in pages)


def report_page(table: pd.DataFrame, own: Sequence[Column] = (), *, as_study: bool = False) -> Page:
    records = records_of(table)
    for record in records:  # sentences that start with different words still share their first position
        if record.get("top_node") is not None and record["top_node_name"] is None:
            record["top_node_name"] = f"position {record['top_node']}"
    known = {column.name: column for column in columns_of(FAMILIES)}
    columns = [known[name] for name in table if name in known and known[name].shown != "never"]
    verified = columns_of(families_given("once verified"))
    # Where they would not fit, a sentence stands for them.
    if len(columns) > _MOST_COLUMNS + sum(column.shown != "never" for column in verified):
        columns = [column for column in columns if column not in verified]
    if any(column.shown != "if defined" for column in columns):
        columns = [c for c in columns if c.shown != "if defined" or table[c.name].notna().any()]
    if as_study or len(records) > 1:
        return _study_page(records, columns, own)
    return _run_page(records[0], [*columns, *own])


def _run_page(record: TableRow, columns: Sequence[Column]) -> Page:
    numeric = [column for column in columns if not column.is_list]
    # The notes name what has no value, and say why.
    valued = [c for c in numeric if record[c.name] is not None or record.get(f"{c.name}_prior") is not None]
    rows = [
        [c.name, with_interval(record, c.name), cell(record, f"{c.name}_prior"), c.meaning]
        for c in valued or numeric
    ]
    has_intervals = any(with_interval(record, c.name) != cell(record, c.name) for c in numeric)
    most = ""
    if record["runs"] > 1:
        most = ", in most runs"
    elif record["samples"] > 1 and "sample" not in record:
        most = f", in most {sample_noun(record)}s"
    named = [f"{c.meaning}{most}: {record[c.name]}" for c in columns if c.is_list and record[c.name]]
    below = [
        *named,
        *_verified(record, columns),
        PRIOR,
        *([_INTERVALS.format(sample_noun(record))] if has_intervals else []),
        *symbols([record], numeric),
        *_notes([record], numeric, [""]),
    ]
    return Page(["measure", "attention", "prior", "what it is"], rows, describe_run(record), below)


def _verified(record: TableRow, columns: Sequence[Column]) -> list[str]:
    """What the table does not show: the knock-outs, by the first of `_EFFECTS` they have, and the advice."""
    shown, lines = {column.name for column in columns}, []
    suffix = next((end for end in _EFFECTS if record.get(f"knockout_prior_{end}") is not None), None)
    if suffix is not None:
        subject, form = _EFFECTS[suffix]
        subject = subject.format(accuracy_name(record))
        names = KNOCKOUTS
        if suffix == "score":
            # Nothing says whether a higher score is better, so it does not choose the head.
            names = KNOCKOUTS | {"worst_head": "the head silenced that changes the predictions most"}
        changes = [
            f"{record[name]:{form}} with {what}"
            for knockout, what in names.items()
            if (name := f"knockout_{knockout}_{suffix}") not in shown
            and record.get(name) is not None
            and (layers_add_references(record) or not knockout.startswith("layer_"))
        ]
        if changes:
            lines.append(f"Verified: {subject} by {', '.join(changes)}.{knockout_scope(record)}")
    if "trusted_aggregate" not in shown and (sentences := influence_sentences(record)):
        lines.append(" ".join(sentences))
    return lines


def _study_page(records: Sequence[TableRow], columns: Sequence[Column], own: Sequence[Column]) -> Page:
    named = [c for c in columns if c.is_list and any(record[c.name] for record in records)]
    columns = [column for column in columns if not column.is_list]
    if len(columns) > _MOST_COLUMNS:
        columns = [column for column in columns if column.shown in ("always", "if defined")] or columns
        named = [column for column in named if column.name == "top_node_name" and "layer" in records[0]]
    columns += [*own, *reversed(named)]  # lists go last, as they are widest
    labels = row_labels(records)
    metrics = {record["metric"] for record in records} - {None}
    names = [column.name for column in columns]
    if metrics:
        names.insert(0, "test_score")
    headings = [
        f"test_{min(metrics)}" if name == "test_score" and len(metrics) == 1 else name for name in names
    ]
    rows = []
    for index, record in enumerate(records):
        rows.append([*(values[index] for values in labels.values()), "", *(cell(record, n) for n in names)])
        if any(column.baseline for column in columns):
            rows.append([*[""] * len(labels), "prior", *(cell(record, f"{name}_prior") for name in names)])
    width = max(len(column.name) for column in columns)
    legend = [
        f"{column.name + ':':{width + 1}} {column.meaning[0].lower()}{column.meaning[1:]}"
        for column in columns
    ]
    below = [*legend, PRIOR, *symbols(records, columns), *_notes(records, columns, row_names(labels))]
    if any(record.get("knockout_aggregate") for record in records) and "trusted_aggregate" not in names:
        below.append("For the results of verify, add --only knockouts or --only influence.")
    return Page([*labels, "", *map(wrap_name, headings)], rows, [describe_method(records)], below)


def _notes(records: Sequence[TableRow], columns: Sequence[Column], names_of_rows: Sequence[str]) -> list[str]:
    """The rows' notes, once each, without the columns that this page does not show."""
    shown = {name for column in columns for name in column.names}
    rows_by_note: dict[str, list[str]] = {}
    for record, row in zip(records, names_of_rows, strict=True):
        for note in filter(None, record["notes"].split(" | ")):
            subjects, colon, reason = note.partition(": ")
            names = [name for name in subjects.split(", ") if name in shown]
            if note == COLLAPSED and "sample" not in record:  # a sentence above the table says more
                continue
            if subjects == "warning":
                rows_by_note.setdefault(note, []).append(row)
            elif names or not colon:
                rows_by_note.setdefault(f"{', '.join(names)}: {reason}" if colon else note, []).append(row)

    def scope(rows: list[str]) -> str:
        if len(rows) == len(records):
            return ""
        return (
            f" on {'; '.join(rows)}"
            if len(rows) <= _MOST_NAMED_ROWS
            else f" on {len(rows)} of {len(records)} rows"
        )

    def sentence(note: str, rows: list[str]) -> str:
        kind = "Warning" if note.startswith("warning: ") else "Note"
        return f"{kind}{scope(rows)}: {with_flags(note.removeprefix('warning: '))}."

    return [sentence(note, rows) for note, rows in rows_by_note.items()]
