"""The report for people: one screen for a run, one table for a study."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from ..measures import FAMILIES, ONCE_VERIFIED, columns_of
from ..measures.column import Column
from ..measures.verified import KNOCKOUTS
from ..run import MODEL_OPTIONS
from .formats import Page, number, records_of, render_table, wrap_name

Record = Mapping[str, Any]

_PRIOR = "prior: the same measure on the attention that the mask and bias alone would give."
_AGGREGATES = {"product": "multiplied", "rollout": "multiplied", "mean": "averaged"}
# Columns that stand in a study's table only if they tell its rows apart.
_DISTINGUISHING = ("direction", "metric", "epoch", "seed", "stack", "sample")
_MOST_COLUMNS, _MOST_NAMED_ROWS = 7, 3
# The gap is known to 1e-4, and the others are means of counts.
_MOST_DECIMALS = {"spectral_gap": 4, "reference_nodes": 1, "communities": 1}


def render_report(table: pd.DataFrame, form: str) -> str:
    """`table` comes from `metrics`."""
    return render_table(table, form) if form in ("csv", "json") else report_page(table).render(form)


def report_page(table: pd.DataFrame, *, as_study: bool = False) -> Page:
    records = records_of(table)
    known = {column.name: column for column in columns_of(list(FAMILIES))}
    columns = [known[name] for name in table if name in known and known[name].shown != "never"]
    verified = columns_of(list(ONCE_VERIFIED))
    if (
        len(columns) > _MOST_COLUMNS + len(verified) / 2
    ):  # the rest would not fit, so a sentence stands for them
        columns = [column for column in columns if column not in verified]
    if any(column.shown != "if defined" for column in columns):
        columns = [c for c in columns if c.shown != "if defined" or table[c.name].notna().any()]
    return _study_page(records, columns) if as_study or len(records) > 1 else _run_page(records[0], columns)


def _run_page(record: Record, columns: Sequence[Column]) -> Page:
    numeric = [column for column in columns if _is_cell(column)]
    rows = [[c.name, _cell(record, c.name), _cell(record, f"{c.name}_prior"), c.meaning] for c in numeric]
    most = f", in most {'runs' if record['runs'] > 1 else 'graphs'}" * (
        record["runs"] > 1 or (record["samples"] > 1 and "sample" not in record)
    )
    named = [f"{c.meaning}{most}: {record[c.name]}" for c in columns if not _is_cell(c) and record[c.name]]
    if record.get("top_node") is not None and record["top_node_name"] is None:
        named.append(f"Most attended node{most}: number {record['top_node']}")
    below = [
        *named,
        *_verified(record, columns),
        _PRIOR,
        *_symbols([record], numeric),
        *_notes([record], numeric, [""]),
    ]
    return Page(["measure", "attention", "prior", "what it is"], rows, describe_run(record), below)


def _is_cell(column: Column) -> bool:
    """Names and lists go below the table."""
    return column.kind is not str or column.name in ("pattern", "trusted_aggregate")


def _verified(record: Record, columns: Sequence[Column]) -> list[str]:
    shown = {column.name for column in columns}
    changes = [
        f"{record[name]:+.3f} with {what}"
        for knockout, what in KNOCKOUTS.items()
        if (name := f"knockout_{knockout}_change") not in shown and record.get(name) is not None
    ]
    trusted = record.get("trusted_aggregate") if changes else None
    lines = [f"Verified: test accuracy moves by {', '.join(changes)}."] * bool(changes)
    return lines + [f"Aggregate to trust, going by true influence: {trusted}."] * bool(trusted)


def describe_run(record: Record) -> list[str]:
    model = " ".join(filter(None, [(record["variant"] or "").upper() or record["model"], _size(record)]))
    graphs = f", {record['samples']} graphs" if record["samples"] > 1 and "sample" not in record else ""
    facts = [
        model + f" on {record['dataset']}" * bool(record["dataset"]) + f" ({record['nodes']} nodes{graphs})",
        *(
            f"{name} {record[name]}"
            for name in ("k", "extractor", "gnn", "positions", "seed", "epoch", "sample")
            if record.get(name) is not None
        ),
        *([f"mean of {record['runs']} runs"] if record["runs"] > 1 else []),
    ]
    lines = [(f"{record['file']}: " if record["file"] else "") + ", ".join(facts)]
    if record["readout"] is not None and record["test_score"] is not None:
        lines.append(
            f"Test {record['metric']} {_cell(record, 'test_score')}, with the best-validation weights."
        )
    elif record["test_accuracy"] is not None:
        best = _cell(record, "test_accuracy_best_val")
        lines.append(
            f"Test accuracy {_cell(record, 'test_accuracy')} as saved, {best} at the best validation epoch."
        )
    return [*lines, _method([record])]


def _method(records: Sequence[Record]) -> str:
    first = records[0]
    parts = [
        "single heads"
        if "head" in first
        else "heads " + {"mean": "averaged", "max": "at their maximum"}[first["combine_heads"]]
    ]
    if first["aggregate"] == "influence":
        parts = ["true influence, beside the rollout of the prior"]
    elif "layer" not in first:
        attending = [record for record in records if record["aggregated_layers"]]
        chosen = {record["aggregated_layers"] for record in attending}
        whole = all(record["aggregated_layers"].count(",") + 1 == record["layers"] for record in attending)
        which = "layers" if whole else f"layers {' or '.join(sorted(chosen))}"
        single = not whole and all("," not in layers for layers in chosen)
        parts.append(
            which.replace("layers", "layer") + " alone"
            if single
            else f"{which} {_AGGREGATES[first['aggregate']]}"
        )
    if first["aggregate"] == "rollout":
        parts.append(f"each mixed with the identity at weight {first['residual']:g}")
    if first["without_references"]:
        count = f" ({number(first['removed_nodes']).removesuffix('.000')})" * (len(records) == 1)
        parts.append(f"reference nodes removed{count}")
    if any(record["average_seeds"] for record in records):
        parts.insert(0, "attention averaged over seeds")
    if first["threshold"] == "grid" and "recovery_f1" in first:
        parts.append("recovery by the paper's threshold grid")
    if (first["odds_ratio"], first["min_excess"]) != (5, 0.01) and "reference_nodes" in first:
        parts.append(
            f"reference nodes from odds ratio {first['odds_ratio']:g} and excess {first['min_excess']:g}"
        )
    if "sample" not in first and any(record["samples"] > 1 for record in records):
        parts.append("each of a run's graphs measured alone and then averaged")
    if first["where"]:
        parts.append(f"only graphs with {first['where']}")
    return f"Graph: {', '.join(parts)}."


def _study_page(records: Sequence[Record], columns: Sequence[Column]) -> Page:
    columns = [column for column in columns if _is_cell(column)]
    if len(columns) > _MOST_COLUMNS:
        columns = [column for column in columns if column.shown in ("always", "if defined")] or columns
    labels = row_labels(records)
    metrics = {record["metric"] for record in records} - {None}
    names = ["test_score"] * bool(metrics) + [column.name for column in columns]
    headings = [
        f"test_{min(metrics)}" if name == "test_score" and len(metrics) == 1 else name for name in names
    ]
    rows = []
    for index, record in enumerate(records):
        rows.append([*(values[index] for values in labels.values()), "", *(_cell(record, n) for n in names)])
        if any(column.baseline for column in columns):
            rows.append([*[""] * len(labels), "prior", *(_cell(record, f"{name}_prior") for name in names)])
    width = max(len(column.name) for column in columns)
    legend = [f"{column.name + ':':{width + 1}} {column.meaning}" for column in columns]
    row_names = [" ".join(parts) for parts in zip(*labels.values(), strict=True)]
    below = [*legend, _PRIOR, *_symbols(records, columns), *_notes(records, columns, row_names)]
    if any(record.get("trusted_aggregate") for record in records) and "trusted_aggregate" not in names:
        below.append("For the results of verify, add --only knockouts or --only influence.")
    return Page([*labels, "", *map(wrap_name, headings)], rows, [_method(records)], below)


def row_labels(records: Sequence[Record]) -> dict[str, list[str]]:
    def column(name: str) -> list[str]:
        return ["-" if record.get(name) is None else str(record[name]) for record in records]

    labels = {name: column(name) for name in ("dataset", "variant", "model") if set(column(name)) != {"-"}}
    labels["size"] = [_size(record) for record in records]
    if any(options := _differing_options(records)):
        labels["options"] = options
    labels |= {name: column(name) for name in _DISTINGUISHING if len(set(column(name)) - {"-"}) > 1}
    labels |= {name: column(name) for name in ("layer", "head") if name in records[0]}
    if any(record["runs"] > 1 for record in records):
        labels.pop("seed", None)
        labels["runs"] = column("runs")
    unnamed = any(record["dataset"] is None and record["file"] for record in records)
    if (unnamed and len(set(column("file"))) > 1) or len(set(zip(*labels.values(), strict=True))) < len(
        records
    ):
        short = [Path(file).name for file in column("file")]
        labels = {"file": short if len(set(short)) == len(set(column("file"))) else column("file")} | labels
    return labels


def _size(record: Record) -> str:
    return f"{record['layers']}L" + f"{record['heads']}H" * bool(record["heads"])


def _differing_options(records: Sequence[Record]) -> list[str]:
    """For each row, the options in which its variant's rows on its dataset are not all alike."""
    seen: dict[tuple[str, ...], set[Any]] = {}
    for record, name in product(records, MODEL_OPTIONS):
        seen.setdefault((record["dataset"], record["variant"], name), {None}).add(record[name])
    return [
        " ".join(
            f"{name}={record[name]}"
            for name in MODEL_OPTIONS
            if record[name] is not None and len(seen[record["dataset"], record["variant"], name]) > 2
        )
        for record in records
    ]


def _cell(record: Record, name: str) -> str:
    if name not in record:
        return ""
    value, spread = record[name], record.get(f"{name}_std")
    if record.get(f"{name}_low") is not None:
        return f"~{number(value)} [{number(record[f'{name}_low'])}, {number(record[f'{name}_high'])}]"
    shown = number(value)
    if isinstance(value, float) and name.removesuffix("_prior") in _MOST_DECIMALS:
        decimals = _MOST_DECIMALS[name.removesuffix("_prior")]
        if "e" in shown or len(shown.partition(".")[2]) > decimals:
            shown = f"{value:.{decimals}f}" if round(value, decimals) else "0"
        spread = spread and round(spread, decimals)
    if value is None or number(spread) in ("-", "0"):
        return shown
    decimals = len(shown.partition(".")[2])
    if decimals and "e" not in shown and not round(spread or 0, decimals):
        return shown
    return f"{shown}±{spread:.0e}" if "e" in shown or not decimals else f"{shown}±{spread:.{decimals}f}"


def _symbols(records: Sequence[Record], columns: Sequence[Column]) -> list[str]:
    cells = "".join(
        _cell(record, name) for record in records for name in ("test_score", *(c.name for c in columns))
    )
    meanings = {
        "±": "±: standard deviation over seeds.",
        "~": "~: an estimate, with its interval in brackets.",
    }
    return [meaning for symbol, meaning in meanings.items() if symbol in cells]


def _notes(records: Sequence[Record], columns: Sequence[Column], row_names: Sequence[str]) -> list[str]:
    """The rows' notes, once each, without the columns that this page does not show."""
    shown = {column.name + end for column in columns for end in ("", "_prior")}
    rows_by_note: dict[str, list[str]] = {}
    for record, row in zip(records, row_names, strict=True):
        for note in filter(None, record["notes"].split(" | ")):
            subjects, colon, reason = note.partition(": ")
            names = [name for name in subjects.split(", ") if name in shown]
            if names or not colon:
                rows_by_note.setdefault(f"{', '.join(names)}: {reason}" if colon else note, []).append(row)

    def scope(rows: list[str]) -> str:
        if len(rows) == len(records):
            return ""
        return (
            f" on {'; '.join(rows)}"
            if len(rows) <= _MOST_NAMED_ROWS
            else f" on {len(rows)} of {len(records)} rows"
        )

    return [f"Note{scope(rows)}: {note}." for note, rows in rows_by_note.items()]
