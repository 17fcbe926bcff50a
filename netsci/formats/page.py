"""A table of text with paragraphs around it, for a terminal, Markdown or HTML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from attngraph_store.support.text import printable

from .terminal import paragraph, table_lines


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
        table = table_lines(self.headings, self.rows)
        above, below = map(paragraph, self.above), map(paragraph, self.below)
        parts = ["\n".join(part) for part in (above, table, below)]
        return "\n\n".join(part for part in parts if part) + "\n"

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
