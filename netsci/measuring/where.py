"""Which samples of a run `where=` chooses."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from attngraph_store.records.glossary import Glossary
from attngraph_store.support.errors import UsageError

from .. import lazy_pandas as pd
from ..runs.run import Run

Conditions = Mapping[str, tuple[Any, ...]]  # for each attribute, the values that it may have
_WORDS = {"true": 1, "false": 0}


def conditions_of(where: Mapping[str, Any] | None) -> Conditions:
    """Each value of `where` is one value or several."""
    if not isinstance(where, Mapping | None):
        raise UsageError(f'where takes a dict, as in {{"target": 0}}, not a {type(where).__name__}')
    conditions = {}
    for name, given in (where or {}).items():
        given = _plain(given)
        is_many = isinstance(given, Iterable) and not isinstance(given, str)
        values = conditions[name] = tuple(map(_plain, given)) if is_many else (given,)
        if not values or not all(isinstance(value, str | int | float | None) for value in values):
            raise UsageError(f"where takes a value or a list of values for {name!r}, not {given!r}")
    return conditions


def _plain(value: Any) -> Any:
    """NumPy's and torch's arrays and scalars as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def in_words(conditions: Conditions) -> str:
    """As `--where` takes them.

    >>> in_words({"target": (0, 1), "split": ("test",)})
    'target=0,1, split=test'
    """
    return ", ".join(f"{name}={','.join(map(str, values))}" for name, values in conditions.items())


def matching(conditions: Conditions, run: Run) -> np.ndarray:
    """The numbers of the samples that meet every condition. A class may go by its name."""
    chosen, table = np.ones(run.samples, bool), run.input_graph.sample_data
    for name, values in conditions.items():
        if name not in table:
            raise UsageError(f"its samples have no attribute {name!r}, only: {', '.join(table) or 'none'}")
        chosen &= is_among(table[name], as_stored(values, name, run), name)
    if not chosen.any():
        raise UsageError(f"none of its samples has {in_words(conditions)}")
    return np.flatnonzero(chosen)


def as_stored(values: Iterable[Any], name: str, run: Run) -> tuple[Any, ...]:
    """Values of the samples' attribute `name`, with the number of each class that is given by its name."""
    column, glossary = run.input_graph.sample_data.get(name), Glossary.of(run.provenance)
    if column is None or column.dtype.kind not in "biuf":
        return tuple(values)
    return tuple(glossary.number(name, value) for value in values)


def is_among(column: np.ndarray, values: tuple[Any, ...], name: str) -> np.ndarray:
    if column.dtype.kind not in "biuf":
        return pd.Series(column, dtype=object).isin([str(value) for value in values]).to_numpy()
    numbers = [_number(value, name) for value in values]
    if column.dtype.kind == "f":  # rounded too, or 0.1 would miss the 0.1 of a column that was once float32
        rounded = [*np.array(numbers, column.dtype), *np.array(numbers, np.float32).astype(column.dtype)]
        return pd.Series(column).isin(rounded).to_numpy()
    return np.isin(column, [int(number) for number in numbers if float(number).is_integer()])


def _number(value: Any, name: str) -> float:
    """On the command line every value is text. None stands for NaN, a missing value."""
    if not isinstance(value, str):
        return np.nan if value is None else value
    for kind in (int, float):
        with suppress(ValueError):
            return kind(_WORDS.get(value.lower(), value))
    raise UsageError(f"its samples' {name!r} holds numbers or true and false, and {value!r} is neither")
