"""A text file as rows of cells: its separator, its comments and its quotes."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from ..support.errors import AttngraphError
from ..support.progress import log
from ..support.text import listed

_SEPARATORS = ",;\t|"
_EXCELS_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_TWO_WORDS_FOR_ID = re.compile(r"\s*node\s+id\s*", re.IGNORECASE)
_MEND_QUOTE = "Remove it; or if it is part of the text, double it and put quotes around the cell"


def header_hint(line: int) -> str:
    return f"Line {line} is read as the header: if it is a title, remove it or start it with '# '"


def read_rows(path: Path) -> tuple[pd.DataFrame, str]:
    """The rows that are not blank, by the number of their line, and the separator.

    The first line that is neither blank nor a comment decides the separator, which is " " for any spaces.
    """
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise AttngraphError(f"{path} is not UTF-8 text: save it as CSV in UTF-8") from error
    except OSError as error:
        raise AttngraphError(f"cannot read {path}: {error.strerror}") from error
    if stated := _EXCELS_HINT.fullmatch(lines[0]):
        lines[0] = ""
    filled = (n for n, line in enumerate(lines) if line.strip(f"{_SEPARATORS} ") and line.lstrip()[:1] != "#")
    first, second = next(filled, None), next(filled, None)
    if first is None:
        raise AttngraphError(f"{path} holds no table")
    separator = stated[1] if stated else _separator(lines[first], lines[second or first])
    body = _without_comments(path, lines, first, separator)
    text = _parsed(path, body, first, separator)
    joined = pd.Series(["".join(row) for row in text.to_numpy()])
    breaks = joined.str.count("\n").to_numpy()  # within quoted cells
    starts = first + np.arange(len(text)) + breaks.cumsum() - breaks
    spans = [range(start, start + count + 1) for start, count in zip(starts, breaks, strict=True) if count]
    _check_quotes(path, body, spans, separator, text.shape[1])
    text = text.set_axis(starts + 1)[(joined.str.strip() != "").to_numpy()]
    if text.empty:
        raise AttngraphError(f"{path} holds no table")
    return text[[n for n in text if text[n].iat[0].strip() or "".join(text[n]).strip()]], separator


def _separator(header: str, next_line: str) -> str:
    bare = _QUOTED.sub("x", header)
    separator = max(_SEPARATORS, key=bare.count)
    if separator in bare or _TWO_WORDS_FOR_ID.fullmatch(header):
        return separator
    return " " if 1 < len(bare.split()) == _width(next_line, " ") else separator


def _width(line: str, separator: str) -> int:
    """How many cells the line would have as a row of its own."""
    return len(_QUOTED.sub("x", line).split(None if separator == " " else separator))


def _without_comments(path: Path, lines: list[str], first: int, separator: str) -> list[str]:
    """The same lines, with comments blank. Below the header "#7" may be an id, so only "# " starts one."""
    width, kept = _width(lines[first], separator), list(lines)
    for number, line in enumerate(lines):
        if number < first:
            kept[number] = ""
        if not line.lstrip().startswith("#"):
            continue
        is_marked, own_width = bool(re.match(r"\s*#(\s|#|$)", line)), _width(line, separator)
        if is_marked or own_width == 1 < width:
            kept[number] = ""
        could_be_row = own_width == width > 1 and (number > first or not is_marked)
        if could_be_row and not kept[number]:
            log.warning(
                "%s, line %d is read as a comment: if it is a row, quote its first cell", path, number + 1
            )
    return kept


def _parsed(path: Path, lines: list[str], first: int, separator: str) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=r"\s+" if separator == " " else separator,
            skiprows=first,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).strip().rpartition(": ")[2]
        odd = [number for number, line in enumerate(lines, 1) if line.count('"') % 2]
        if "EOF inside string" in cause and odd:
            raise AttngraphError(f"{path}, line {odd[-1]}: a quote is never closed. {_MEND_QUOTE}") from error
        raise AttngraphError(f"{path} is not a table: {cause}. {header_hint(first + 1)}") from error


def _check_quotes(path: Path, lines: list[str], spans: list[range], separator: str, width: int) -> None:
    """A cell may hold line breaks. But two stray quotes make one cell of all the rows between them."""
    for span in spans:
        if width > 1 and all(_width(lines[n], separator) == width for n in span if lines[n].strip()):
            raise AttngraphError(
                f"{path}, line {span.start + 1}: a quote runs on to line {span.stop}, and would swallow "
                f"the rows between. {_MEND_QUOTE}"
            )
    if spans:
        log.warning(
            "%s: a quote makes one row of lines %s; if they are separate rows, remove it",
            path,
            listed([f"{span.start + 1} to {span.stop}" for span in spans]),
        )
