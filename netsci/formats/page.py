"""A table of text with paragraphs around it, for a terminal, Markdown or HTML."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.cells import cell_len

from attngraph_store.support.text import printable

_LINE = 100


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
        is_study = "" in self.headings[1:-1]
        table = self._folded() if is_study else _lines(self.headings, self.rows)
        above, below = map(_wrapped, self.above), map(_wrapped, self.below)
        parts = ["\n".join(part) for part in (above, table, below)]
        return "\n\n".join(part for part in parts if part) + "\n"

    def _folded(self) -> list[str]:
        """A study's columns, in as many tables as keep them within the line, and with their headings whole.

        Each table repeats the columns that name the rows, which are those up to the one without a heading.
        """
        headings, names = (
            [heading.replace("_\n", "_") for heading in self.headings],
            self.headings.index("") + 1,
        )

        def table(places: list[int]) -> list[str]:
            places = [*range(names), *places]
            rows = [[row[place] for place in places] for row in self.rows]
            return _lines([headings[place] for place in places], [row for row in rows if any(row[names:])])

        parts = [[names]]
        for place in range(names + 1, len(headings)):
            if max(map(cell_len, table([*parts[-1], place]))) <= _LINE:
                parts[-1].append(place)
            else:
                parts.append([place])
        return [line for part in parts for line in ("", *table(part))][1:]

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


def _lines(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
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


def _wrapped(text: str) -> str:
    return textwrap.fill(
        printable(text), _LINE, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False
    )


def template(name: str, package: str = "netsci.formats") -> Any:
    """From the `templates` folder of `package`. It may use the table of this one."""
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    loader = ChoiceLoader([PackageLoader(package), PackageLoader("netsci.formats")])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["printable"] = printable
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template(name)


def _escaped(text: str) -> str:
    # An underscore within a word is not emphasis, so column names stay readable.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
