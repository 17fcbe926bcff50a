"""Rows as a DataFrame, and as the lines that text and page show."""

from __future__ import annotations

from collections.abc import Sequence
from types import NoneType
from typing import Any

from .. import lazy_pandas as pd
from ..formats.tables import TableRow, plain_cell
from ..measures.own import NULL_ENDINGS
from ..runs.identity import settings_among
from .request import Request
from .row import Row

_COUNTS = ("layers", "heads", "epoch", "seed", "runs", "nodes", "samples")
_POSITIONS = ("layer", "head", "sample")


class Line(dict[str, Any]):
    """A row's cells as the table has them, by column. What a cell cannot hold is in the `row` itself."""

    def __init__(self, cells: dict[str, Any], row: Row) -> None:
        super().__init__(cells)
        self.row = row


def as_lines(rows: Sequence[Row], request: Request) -> list[Line]:
    records = [row.flat() for row in rows]
    kinds = _kinds_of_columns(records, rows, request)
    return [
        Line({name: plain_cell(record.get(name), kind) for name, kind in kinds.items()}, row)
        for record, row in zip(records, rows, strict=True)
    ]


def as_table(rows: Sequence[Row], request: Request) -> pd.DataFrame:
    records = [row.flat() for row in rows]
    kinds = _kinds_of_columns(records, rows, request)
    table = pd.DataFrame.from_records(records, columns=list(kinds))
    for name, dtype in table.dtypes.items():  # one `astype` for all would rebuild every column
        if kinds[name] is int:
            table[name] = pd.array([plain_cell(record.get(name), int) for record in records], "Int64")
        elif kinds[name] is float and dtype != "float64":
            table[name] = table[name].astype("float64")
    return table


def _kinds_of_columns(
    records: Sequence[TableRow], rows: Sequence[Row], request: Request
) -> dict[str, type | None]:
    """The columns in their order, each with `int` or `float`, or None if its values stay as they are."""
    names = list(dict.fromkeys(name for record in sorted(records, key=len, reverse=True) for name in record))
    settings = list(dict.fromkeys(name for record in records for name in settings_among(record)))
    if settings:  # runs may state different ones
        names = [name for name in names if name not in settings]
        names[names.index("epoch") : names.index("epoch")] = settings
    whole = [name for name in settings if {type(each.get(name)) for each in records} - {NoneType} == {int}]
    text = {name for column in request.columns if column.kind is str for name in column.names}
    counts = {name for column in request.columns if column.kind is int for name in column.names}
    if request.by == "config" or (request.by != "sample" and any(r.labels["samples"] > 1 for r in rows)):
        counts &= request.identifiers  # the others are means
    kinds: dict[str, type] = {name: float for row in rows for name in row.values if name not in text}
    kinds |= {name + end: float for row in rows for name in row.draws for end in NULL_ENDINGS}
    kinds |= dict.fromkeys((*_COUNTS, *_POSITIONS, *counts, *whole), int)
    return {name: kinds.get(name) for name in names}
