"""A column of text as numbers, where it is numbers."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd

from ..support.errors import AttngraphError
from ..support.progress import log
from .cells import Cells

MISSING = ("", "na", "n/a", "nan", "null", "#n/a")

_ERROR_CELL = r"#(?:N/A|NV|REF!|DIV/0!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|#+)|Err:5\d\d"
_MEANT_AS_NUMBER = r"\W*\d[\d\s.,'’%]*\W*"  # noqa: RUF001
_EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,101 may be about one, or above a thousand
_WHOLE_OR_NOT = re.compile(r"[+-]?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][+-]?[0-9]{1,2})?")


def typed(cells: Cells, name: str, decimal: str | None = None, *, remedy: str | None = None) -> np.ndarray:
    """True/false, numbers with NaN for what is missing, or else text.

    A column that is mostly numbers and has a bad cell stays text, with a warning. With a `remedy` to offer,
    it is refused.
    """
    places, words = _distinct(cells, name)
    lowered = words.str.lower()
    if lowered.isin(("true", "false")).all():
        return (lowered == "true").to_numpy()[places]
    present = ~lowered.isin(MISSING) & ~words.str.fullmatch(_ERROR_CELL)
    is_numeric = _parsed(words.where(present), ".").notna() | _parsed(words.where(present), ",").notna()
    is_numeric |= words.str.fullmatch(_MEANT_AS_NUMBER)
    is_code = words.str.fullmatch(r"0\d+").any()
    if is_code or 2 * is_numeric.to_numpy()[places].sum() <= present.to_numpy()[places].sum():
        return cells.words(name)
    try:
        return numbers(cells, name, decimal)
    except AttngraphError as error:
        if remedy is not None:
            raise AttngraphError(f"{error}; {remedy}") from None
        log.warning("%s. The column is kept as text", error)
        return cells.words(name)


def numbers(cells: Cells, name: str, decimal: str | None = None) -> np.ndarray:
    """With NaN for what is missing. Thousands may be grouped only where the `decimal` mark is stated."""
    places, words = _distinct(cells, name)
    present = ~words.str.lower().isin(MISSING) & ~words.str.fullmatch(_ERROR_CELL)
    if decimal is None:
        values = _parsed(words.where(present), _decimal_mark(cells, name, places, words))
    else:
        values = _parsed(_ungrouped(words, decimal).where(present), decimal)
    unread = (present & values.isna()).to_numpy()[places]
    remedy = f"write numbers like 1234{decimal or '.'}5"
    may_be_grouped = unread.any() and re.fullmatch(r"[+-]?[\d\s.,']+", words[places[unread.argmax()]])
    if may_be_grouped and decimal is None and cells.takes_decimal:
        remedy += ", or if thousands are grouped, state the decimal mark with `decimal=`"
    cells.refuse(unread, name, f"is not a plain number: {remedy}")
    return values.to_numpy()[places]


def vectors(cells: Cells, name: str) -> np.ndarray | None:
    """(rows, length), if each cell lists as many numbers with commas between, as Geom-GCN's features do."""
    words = cells.words(name)
    if words[0].count(",") < 2 or re.fullmatch(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?", words[0]):
        return None
    try:
        return np.loadtxt(words, delimiter=",", comments=None, ndmin=2) if all(words) else None
    except ValueError:
        return None


def error_cells(cells: Cells, name: str, consequence: str) -> np.ndarray:
    """True where a spreadsheet left an error in place of a value, which is warned of."""
    places, words = _distinct(cells, name)
    wrong = words.str.fullmatch(_ERROR_CELL).to_numpy(bool)[places]
    if wrong.any():
        others = f", as are {wrong.sum() - 1} more" if wrong.sum() > 1 else ""
        log.warning("%s", cells.about(wrong, name, f"is a spreadsheet's error{others}: {consequence}"))
    return wrong


def whole_number_in(word: str) -> int | None:
    """The number, however a program wrote it. Leading zeros make a code, which is no number.

    >>> [whole_number_in(word) for word in ("7", "7.0", "+7,00", "1e+05", "7.5", "007")]
    [7, 7, 7, 100000, None, None]
    """
    if len(word) > 40 or not _WHOLE_OR_NOT.fullmatch(word):
        return None
    value = Decimal(word.replace(",", "."))
    return int(value) if value == int(value) else None


def may_be_thousands(word: str) -> bool:
    return re.fullmatch(_EITHER_WAY, word) is not None


def _distinct(cells: Cells, name: str) -> tuple[np.ndarray, pd.Series]:
    """Each row's place among the column's distinct words, and those words. Wide tables have few."""
    places, distinct = pd.factorize(cells.text[name])
    return places, pd.Series(distinct, dtype=object).str.strip()


def _parsed(words: pd.Series, decimal: str) -> pd.Series:
    swapped = {ord(","): ".", ord("."): ","} if decimal == "," else {}
    plain = words.map(lambda word: word.translate(swapped | {0x2212: "-"}), na_action="ignore")
    return pd.to_numeric(plain, errors="coerce")


def _ungrouped(words: pd.Series, decimal: str) -> pd.Series:
    grouping = rf"[{',' if decimal == '.' else '.'}\s'’]"  # noqa: RUF001
    is_grouped = words.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:{grouping}\d{{3}})+(?:[{decimal}]\d+)?")
    return words.mask(is_grouped, words.str.replace(grouping, "", regex=True))


def _decimal_mark(cells: Cells, name: str, places: np.ndarray, words: pd.Series) -> str:
    """The column's own cells tell, or else the rest of the table, or else its separator."""
    with_point, with_comma = (words.str.contains(rf"[{mark}]\d") for mark in ".,")
    if with_point.any() == with_comma.any():  # with both, the commas are refused later
        return "."
    mark, marked = (".", with_point) if with_point.any() else (",", with_comma)
    if not words[marked].str.fullmatch(_EITHER_WAY).all():
        return mark
    elsewhere, unclear = cells.decimal_marks, marked.to_numpy(bool)[places]
    if elsewhere == {mark} or (mark == "." and "." in elsewhere):
        return mark
    if elsewhere or (mark == "," and cells.separator != ";"):
        remedy = 'pass `decimal=","` or `decimal="."`' if cells.takes_decimal else "write it like 1234.5"
        cells.refuse(unclear, name, f"may be a decimal or in the thousands: {remedy}")
    if cells.separator == ";":  # spreadsheets use it where the comma is the decimal mark
        other = "," if mark == "." else "."
        remedy = f'pass `decimal="{other}"`' if cells.takes_decimal else "leave the mark out"
        cause = f"is read as a decimal: if it is in the thousands, {remedy}"
        log.warning("%s", cells.about(unclear, name, cause))
    return mark
