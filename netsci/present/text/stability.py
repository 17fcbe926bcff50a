"""The table of `stability`, for reading."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from attngraph_store.support.text import with_flags

from ...formats.page import Page
from ...formats.tables import render_table, wrap_name
from ...runs.study import NO_SEED
from ...statistics.stability import MEANINGS

# The columns that stand in brackets after another, by that other's name.
_BESIDE = {
    name: other for name in MEANINGS for other in (f"{name}_chance", f"{name}_ceiling") if other in MEANINGS
}
_PRIORS = [name for name in MEANINGS if name.endswith("_prior")]
_SHOWN = [name for name in MEANINGS if name not in (*_BESIDE.values(), *_PRIORS)]


def render_stability(table: pd.DataFrame, form: str) -> str:
    if form in ("csv", "json"):
        return render_table(table, form)
    records, rows = table.to_dict("records"), []
    for record in records:
        rows.append([record["configuration"], str(record["runs"]), *(_cell(record, name) for name in _SHOWN)])
        if not all(pd.isna(record[name]) for name in _PRIORS):
            priors = [f"{name}_prior" for name in _SHOWN]
            rows.append(["", "prior", *(_cell(record, name) if name in _PRIORS else "" for name in priors)])
    below = [_legend(name) for name in _SHOWN]
    for record in records:
        if record["reference_nodes"] and record["runs"] > 1:
            nodes = record["consensus_reference_nodes"] or "none"
            below.append(f"Reference nodes in most seeds of {record['configuration']}: {nodes}")
    if len(rows) > len(records):
        below.append("prior: the same for the seeds' masks and biases alone.")
    below.append("-: there is one seed, or nothing to compare.")
    if any(NO_SEED in record["notes"] for record in records) and len(records) > 1:
        below.append(with_flags(f"Note: {NO_SEED}."))
    above = [f"Aggregate: {record['aggregate']}." for record in records[:1]]
    return Page(["configuration", "runs", *map(wrap_name, _SHOWN)], rows, above, below).render(form)


def _cell(record: Mapping[str, Any], name: str) -> str:
    if pd.isna(record[name]):
        return "-"
    text = f"{record[name]:.1f}" if name == "reference_nodes" else f"{record[name]:z.2f}"
    return f"{text} ({_cell(record, _BESIDE[name])})" if name in _BESIDE else text


def _legend(name: str) -> str:
    text = f"{name}: {MEANINGS[name]}"
    return f"{text}; in brackets, {MEANINGS[_BESIDE[name]]}" if name in _BESIDE else text
