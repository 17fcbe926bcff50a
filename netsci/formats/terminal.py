"""Tables that read well in a terminal of 100 columns."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

from attngraph_store.support.text import printable

LINE = 100
_LEAST_ROOM = 30  # for wrapped prose, or for the values beside rows' long names

Rows = Sequence[Sequence[str]]


def table_lines(headings: Sequence[str], rows: Rows) -> list[str]:
    """A name in a heading is broken only where the table is too wide otherwise.

    A table with a column that has no heading is folded: that column marks the priors' rows, and those before
    it name the rows.
    """
    whole = [heading.replace("_\n", "_") for heading in headings]
    if "" in headings[1:-1]:
        return _folded(whole, rows)
    lines = _aligned(whole, rows)
    if _width(lines) > LINE:
        lines = _aligned(headings, rows)
    return lines if _width(lines) <= LINE else _aligned(headings, _with_prose_wrapped(headings, rows))


def _width(lines: Sequence[str]) -> int:
    return max(map(cell_len, lines))


def _folded(headings: Sequence[str], rows: Rows) -> list[str]:
    """Columns that do not fit go into further tables, which repeat the names that tell the rows apart."""
    marker = headings.index("")
    telling = [place for place in range(marker) if len({row[place] for row in rows} - {""}) > 1] or [0]

    def table(names: Sequence[int], values: Sequence[int]) -> list[str]:
        places = [*names, marker, *values]
        kept = [row for row in rows if not row[marker] or any(row[place] for place in values)]
        return _aligned([headings[place] for place in places], [[row[p] for p in places] for row in kept])

    parts = [(list(range(marker)), [marker + 1])]
    for place in range(marker + 2, len(headings)):
        names, values = parts[-1]
        room = max(LINE, _width(table(names, [])) + _LEAST_ROOM)
        if _width(table(names, [*values, place])) <= room:
            values.append(place)
        else:
            parts.append((telling, [place]))
    return [line for part in parts for line in ("", *table(*part))][1:]


def _with_prose_wrapped(headings: Sequence[str], rows: Rows) -> Rows:
    """The last column goes on in further lines, if the others leave it room."""
    if len(headings) == 1:
        return rows
    room = LINE - 2 - _width(_aligned(headings[:-1], [row[:-1] for row in rows]))
    if room < _LEAST_ROOM:
        return rows
    wrapped = []
    for *others, prose in rows:
        first, *rest = _wrap(prose, room) or [""]
        wrapped += [[*others, first], *([*[""] * len(others), line] for line in rest)]
    return wrapped


def _aligned(headings: Sequence[str], rows: Rows) -> list[str]:
    depth = max(heading.count("\n") for heading in headings)
    stacked = [("\n" * (depth - heading.count("\n")) + heading).split("\n") for heading in headings]
    lines = [[printable(cell) for cell in row] for row in (*zip(*stacked, strict=True), *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(depth + 1, ["-" * width for width in widths])
    return [
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    ]


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(
        printable(text), width, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )


def paragraph(text: str) -> str:
    return "\n".join(_wrap(text, LINE))
