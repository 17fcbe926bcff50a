"""A table as CSV or JSON, and a page of cells as text, Markdown or HTML."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from rich.cells import cell_len

from attngraph_store.support.text import printable, spreadsheet_safe

Record = Mapping[str, Any]

FORMATS = ("text", "markdown", "csv", "json")
_LINE = 100


def to_csv(table: pd.DataFrame) -> str:
    def safe(value: Any) -> Any:
        return spreadsheet_safe(value) if isinstance(value, str) else value

    text = {name: table[name].map(safe) for name in table if table[name].dtype.kind not in "biuf"}
    # With CRLF as the line ending, a lone CR in a name is quoted too.
    return table.assign(**text).rename(columns=safe).to_csv(index=False, lineterminator="\r\n")


def records_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def to_json(table: pd.DataFrame) -> str:
    """Strict JSON, with null for what is undefined and every digit kept."""
    return json.dumps(records_of(table), indent=1, allow_nan=False) + "\n"


def number(value: Any) -> str:
    """Three decimals, or two significant digits for what is smaller than that shows.

    >>> [number(value) for value in (12, 0.38368, 0.00399, 2.6e-7, 130.78, -1e-17, None)]
    ['12', '0.384', '0.0040', '2.6e-07', '130.8', '0', '-']
    """
    if pd.isna(value):
        return "-"
    if not isinstance(value, float):
        return str(value)
    size = abs(value)
    if size < 1e-12:
        return "0"
    return f"{value:.1e}" if size < 0.001 else f"{value:.{4 if size < 0.01 else 3 if size < 10 else 1}f}"


@dataclass
class Page:
    """A table of text with paragraphs above and below. A newline in a heading breaks it over two lines."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    above: list[str] = field(default_factory=list)
    below: list[str] = field(default_factory=list)

    def render(self, form: str) -> str:
        return {"text": self.text, "markdown": self.markdown, "html": self.html}[form]()

    def text(self) -> str:
        depth = max(heading.count("\n") for heading in self.headings)
        stacked = [("\n" * (depth - heading.count("\n")) + heading).split("\n") for heading in self.headings]
        lines = [[printable(cell) for cell in row] for row in (*zip(*stacked, strict=True), *self.rows)]
        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        lines.insert(depth + 1, ["-" * width for width in widths])
        table = [
            "  ".join(
                cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
            ).rstrip()
            for line in lines
        ]
        above, below = (
            [
                textwrap.fill(
                    printable(text),
                    _LINE,
                    subsequent_indent="  ",
                    break_on_hyphens=False,
                    break_long_words=False,
                )
                for text in texts
            ]
            for texts in (self.above, self.below)
        )
        return "\n\n".join("\n".join(part) for part in (above, table, below) if part) + "\n"

    def html(self) -> str:
        return template("table.html").render(page=self)

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return "| " + " | ".join(map(_escaped, cells)) + " |"

        headings = [heading.replace("_\n", "_").replace("\n", " ") for heading in self.headings]
        table = [line(headings), "|" + " --- |" * len(headings), *map(line, self.rows)]
        below = "\n".join(f"- {_escaped(' '.join(text.split()))}" for text in self.below)
        return (
            "\n\n".join(part for part in (*map(_escaped, self.above), "\n".join(table), below) if part) + "\n"
        )


def template(name: str) -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("netsci.report.html")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["printable"] = printable
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(name)


def _escaped(text: str) -> str:
    # An underscore within a word is not emphasis, so column names stay readable.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def render_table(table: pd.DataFrame, form: str) -> str:
    """Every column of any table."""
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
