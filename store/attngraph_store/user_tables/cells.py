"""A user's table as cells of text, each with its line, and columns as numbers where they are numbers."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..support.errors import AttngraphError
from ..support.progress import log

MISSING = ("", "na", "n/a", "nan", "null", "#n/a")

_DECIMAL_COMMA = r"[+-]?\d+,\d+(?:[eE][+-]?\d+)?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_MEANT_AS_NUMBER = r"\W*\d[\d\s.,'’%]*\W*"  # noqa: RUF001


@dataclass(frozen=True)
class Cells:
    """The index of `text` is what a message calls a row, such as its line in the file."""

    source: str
    text: pd.DataFrame
    row_word: str = "line"

    def find(self, *names: str) -> str | None:
        """The first of these columns that there is, whatever its case, spaces and underscores."""
        plain = {re.sub(r"[\s_-]", "", name.lower()): name for name in self.text}
        return next((plain[name] for name in names if name in plain), None)

    def need(self, *names: str) -> str:
        if (found := self.find(*names)) is None:
            header = ", ".join(repr(name) for name in self.text.columns[:6])
            raise AttngraphError(f"{self.source} needs a header with a column {names[0]!r}, and has {header}")
        return found

    def words(self, name: str) -> np.ndarray:
        return self.text[name].str.strip().to_numpy(object)

    def refuse(self, wrong: np.ndarray, name: str, cause: str) -> None:
        """Raise for the first row that is `wrong`, if any is."""
        if wrong.any():
            row = int(np.argmax(wrong))
            place = f"{self.source}, {self.row_word} {self.text.index[row]}"
            raise AttngraphError(f"{place}: {name} {self.words(name)[row]!r} {cause}")

    def typed(self, name: str) -> np.ndarray:
        """True/false, numbers with NaN for what is missing, or else text."""
        places, distinct = pd.factorize(self.text[name])
        words = pd.Series(distinct).str.strip()
        lowered = words.str.lower()
        present = ~lowered.isin(MISSING)
        if lowered.isin(("true", "false")).all():
            return (lowered == "true").to_numpy()[places]
        commas = words.str.fullmatch(_DECIMAL_COMMA)
        if commas.any() and not (
            words[commas].str.fullmatch(_THOUSANDS).all() or words.str.contains(r"\.").any()
        ):
            words = words.mask(commas, words.str.replace(",", "."))
        numbers = pd.to_numeric(words.where(present), errors="coerce")
        unread, numeric = present & numbers.isna(), numbers.notna() | words.str.fullmatch(_MEANT_AS_NUMBER)
        is_code = words.str.fullmatch(r"0\d+").any()
        if is_code or 2 * numeric.to_numpy()[places].sum() <= present.to_numpy()[places].sum():
            return self.words(name)
        self.refuse(unread.to_numpy()[places], name, "is not a plain number: write numbers like 1234.5")
        return numbers.to_numpy()[places]


def read_cells(path: Path) -> Cells:
    """The header is the first line that is neither blank nor a comment, and it decides the separator."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise AttngraphError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from error
    except OSError as error:
        raise AttngraphError(f"cannot read {path}: {error.strerror}") from error
    first = next(
        (n for n, line in enumerate(lines) if line.strip(",;| \t") and line.lstrip()[0] != "#"), None
    )
    if first is None:
        raise AttngraphError(f"{path} holds no table")
    separator = max(",;\t|", key=lines[first].count)
    header_hint = f"Line {first + 1} is read as the header: if it is a title, remove it or start it with '# '"
    # Below the header, "#7" may be an id, so only a line that cannot be a row is a comment.
    lone = separator in lines[first]
    body = [
        ""
        if re.match(r"\s*#(\s|#|$)", line) or (lone and line[:1] == "#" and separator not in line)
        else line
        for line in lines[first:]
    ]
    for number, (line, kept) in enumerate(zip(lines[first:], body, strict=True), first + 1):
        if lone and not kept and line.count(separator) == lines[first].count(separator):
            log.warning(
                "%s, line %d is read as a comment: if it is a row, quote its first cell", path, number
            )
    try:
        text = pd.read_csv(
            io.StringIO("\n" * first + "\n".join(body)),
            sep=separator,
            skiprows=first,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).strip().rpartition(": ")[2]
        raise AttngraphError(f"{path} is not a table: {cause}. {header_hint}") from error
    joined = pd.Series(["".join(row) for row in text.to_numpy()])
    breaks = joined.str.count("\n")  # within quoted cells
    text.index = pd.Index(first + 1 + np.arange(len(text)) + breaks.cumsum() - breaks)
    text.columns = pd.Index([name.strip() for name in text.iloc[0]])
    text = text[(joined.str.strip() != "").to_numpy()].iloc[1:]
    text = text.loc[:, [bool(name or "".join(text.iloc[:, n]).strip()) for n, name in enumerate(text)]]
    if (text.columns == "").sum() > 1:
        raise AttngraphError(f"{path} has columns without a name. {header_hint}")
    if (repeated := text.columns[text.columns.str.lower().duplicated()]).size:
        raise AttngraphError(f"{path} has two columns named {repeated[0]!r}: rename one")
    return Cells(str(path), text)
