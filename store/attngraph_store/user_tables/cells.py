"""A user's table as cells of text, each with its line."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ..support.errors import AttngraphError
from ..support.text import listed
from .rows import header_hint, read_rows

_CLEAR_DECIMAL = r"\s*[+-]?(?![1-9]\d{{0,2}}[.,]\d{{3}}\s*$)\d+[{}]\d+(?:[eE][+-]?\d+)?\s*"


@dataclass(frozen=True)
class Cells:
    """The index of `text` is what a message calls a row, such as its line in the file."""

    source: str
    text: pd.DataFrame
    row_word: str = "line"
    separator: str | None = None
    takes_decimal: bool = True  # whether the user has a way to state its decimal mark

    def find(self, *names: str) -> str | None:
        """The first of these columns that there is, whatever its case, spaces and underscores."""
        plain = {plain_name(name): name for name in self.text}
        return next((plain[name] for name in names if name in plain), None)

    def need(self, *names: str, option: str | None = None) -> str:
        if (found := self.find(*names)) is None:
            remedy = "" if option is None else f": name the right one with {option}"
            raise AttngraphError(
                f"{self.source} needs a header with a column {names[0]!r}, and has {self.header}{remedy}"
            )
        return found

    def chosen(self, name: str) -> str:
        """The column that the user means by `name`."""
        found = name if name in self.text else self.find(plain_name(name))
        if found is None:
            raise AttngraphError(f"{self.source} has no column {name!r}, only {self.header}")
        return found

    @property
    def header(self) -> str:
        return listed([repr(name) for name in self.text])

    def words(self, name: str) -> np.ndarray:
        return self.text[name].str.strip().to_numpy(object)

    def about(self, wrong: np.ndarray, name: str, cause: str) -> str:
        """A message on the first row that is `wrong`."""
        row = int(np.argmax(wrong))
        place = f"{self.source}, {self.row_word} {self.text.index[row]}"
        return f"{place}: {name} {self.words(name)[row]!r} {cause}"

    def refuse(self, wrong: np.ndarray, name: str, cause: str) -> None:
        """Raise for the first row that is `wrong`, if any is."""
        if wrong.any():
            raise AttngraphError(self.about(wrong, name, cause))

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that some cell uses where they cannot be separating thousands."""
        distinct = pd.Series(pd.unique(self.text.to_numpy().ravel()), dtype=object)
        return {mark for mark in ".," if distinct.str.fullmatch(_CLEAR_DECIMAL.format(mark)).any()}

    @property
    def first_row(self) -> list[str]:
        return [word.strip() for word in self.text.iloc[0]]

    def with_header(self, names: list[str] | None = None) -> "Cells":
        """The first row as the header, with `names` in its place if they are given."""
        text, line = self.text.iloc[1:].set_axis(names or self.first_row, axis=1), self.text.index[0]
        if (text.columns == "").sum() > 1:
            raise AttngraphError(f"{self.source} has columns without a name. {header_hint(line)}")
        if (repeated := text.columns[text.columns.str.lower().duplicated()]).size:
            raise AttngraphError(f"{self.source} has two columns named {repeated[0]!r}: rename one")
        cells = replace(self, text=text)
        if len(text.columns) > 1:  # as when two files are joined
            may_repeat = text[text.iloc[:, 0] == self.text.iat[0, 0]]
            again = may_repeat.index[(may_repeat.to_numpy() == self.text.iloc[0].to_numpy()).all(axis=1)]
            cells = replace(self, text=text.drop(again))
        return cells


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def read_headless(path: Path) -> Cells:
    """Every row, the first too, in columns called column_1, column_2 and so on."""
    text, separator = read_rows(path)
    names = [f"column_{number + 1}" for number in range(text.shape[1])]
    return Cells(str(path), text.set_axis(names, axis=1), separator=separator)


def read_cells(path: Path) -> Cells:
    return read_headless(path).with_header()
