"""A DataFrame as CSV, as JSON, or as a page for people."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from attngraph_store.support.text import printable, spreadsheet_safe, with_flags

from .. import lazy_pandas as pd
from .numbers import number
from .page import Page

TableRow: TypeAlias = Mapping[str, Any]  # by column, with None for what is undefined

FORMATS = ("text", "markdown", "csv", "json")


def to_csv(table: pd.DataFrame) -> str:
    def safe(value: Any) -> Any:
        return spreadsheet_safe(value) if isinstance(value, str) else value

    table = table.copy(deep=False)
    for name in [name for name in table if table[name].dtype.kind not in "biuf"]:
        table[name] = table[name].map(safe)
    # With CRLF as the line ending, a lone CR in a name is quoted too.
    return table.rename(columns=safe).to_csv(index=False, lineterminator="\r\n")


def plain_cell(value: Any, kind: type | None = None) -> Any:
    """As in `records_of`: a Python value, and None for a missing one."""
    if value is None or value != value:
        return None
    value = value.item() if isinstance(value, np.generic) else value
    return value if kind is None else kind(value)


def records_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    cells = table.to_numpy(object, copy=True)
    cells[pd.isna(cells)] = None
    return [dict(zip(table, row, strict=True)) for row in cells.tolist()]


def to_json(table: pd.DataFrame) -> str:
    """Strict JSON, with null for what is undefined and every digit kept."""
    return json.dumps(records_of(table), indent=1, allow_nan=False) + "\n"


def render_table(table: pd.DataFrame, form: str) -> str:
    """Every column of any table."""
    if "estimated" in table and "notes" in table:  # a report's own notes, and no column of the user's
        table = table.assign(notes=table["notes"].map(with_flags))
    if form in ("csv", "json"):
        return to_csv(table) if form == "csv" else to_json(table)
    rows = [[number(value) for value in row] for row in table.astype(object).itertuples(index=False)]
    return Page([wrap_name(printable(name)) for name in table], rows).render(form)


def wrap_name(name: str) -> str:
    """Break a long column name at the underscore nearest its middle."""
    breaks = [match.end() for match in re.finditer("_", name)]
    if len(name) <= 11 or not breaks:
        return name
    middle = min(breaks, key=lambda position: max(position, len(name) - position))
    return f"{name[:middle]}\n{name[middle:]}"
