"""What a page is made of, and the pieces of Vega-Lite that its charts share.

Users' text goes into a chart only as data, never into an expression or a field's name.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from attngraph_store.support.text import printable

from ...formats.page import Page
from ...plots.panel import BLUE, GREY

Chart: TypeAlias = dict[str, Any]
_LONGEST_LABEL = 24


@dataclass(frozen=True)
class Control:
    """A list to choose from. Charts read its position as `name`; clicking a datum's `choose_NAME` sets it."""

    name: str
    label: str
    options: Sequence[str]
    chosen: int = 0

    @property
    def param(self) -> Chart:
        return {"name": self.name, "value": self.chosen, "bind": {"element": f"#{self.name}"}}


@dataclass(frozen=True)
class Section:
    title: str
    text: Sequence[str] = ()
    points: Sequence[str] = ()
    controls: Sequence[Control] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Page] = ()
    code: str = ""
    sortable: bool = field(default=False, kw_only=True)


def plain(values: Iterable[Any]) -> list[Any]:
    """For JSON, with four significant digits and null for NaN.

    >>> plain(np.array([1 / 3, np.nan])), plain([np.int64(2), "a\\n", None])
    ([0.3333, None], [2, 'a\\\\n', None])
    """

    def one(value: Any) -> Any:
        if isinstance(value, float):
            return float(f"{value:.4g}") if np.isfinite(value) else None
        return printable(value) if isinstance(value, str) else value

    return [one(value.item() if isinstance(value, np.generic) else value) for value in values]


def short(names: Iterable[Any]) -> list[str]:
    names = [printable(str(name)) for name in names]
    return [name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…" for name in names]


def layer(columns: Mapping[str, Iterable[Any]], mark: Any, *steps: Chart, **encoding: Any) -> Chart:
    """Marks for a table that is given by column, which takes a third of the room of rows."""
    return {
        "data": {"values": [{name: plain(column) for name, column in columns.items()}]},
        "transform": [{"flatten": [*columns]}, *steps],
        "mark": mark,
        "encoding": encoding,
    }


def by_column(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}


def quantity(name: str, title: Any = None, **options: Any) -> Chart:
    return {"field": name, "type": "quantitative", "title": title, **options}


def category(name: str, title: Any = None, **options: Any) -> Chart:
    return {"field": name, "type": "nominal", "title": title, "sort": None, **options}


def tooltip(*names: str) -> list[Chart]:
    return [{"field": name} for name in names]


def chosen(*controls: Control) -> Chart:
    """The step that keeps the rows of the controls' choices."""
    return {"filter": " && ".join(f"datum.{control.name} == {control.name}" for control in controls)}


def computed(**expressions: str) -> list[Chart]:
    return [{"calculate": expression, "as": name} for name, expression in expressions.items()]


def constants(**values: Any) -> list[Chart]:
    return [{"name": name, "value": value} for name, value in values.items()]


ATTENTION_OR_PRIOR = category(
    "weights", scale={"domain": ["attention", "prior"], "range": [BLUE, GREY]}, legend={"orient": "top"}
)
