"""A user's list of edges, with or without a header."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..support.errors import AttngraphError
from ..support.progress import log
from .cells import Cells, plain_name, read_headless
from .choices import TableChoices
from .ids import ROW_NUMBERS, places_of
from .rows import header_hint
from .values import typed, whole_number_in

_ENDS = (
    *(("source", "target"), ("src", "dst"), ("from", "to"), ("node1", "node2"), ("sourceid", "targetid")),
    *(("id1", "id2"), ("fromnodeid", "tonodeid"), ("numericid1", "numericid2"), ("query", "key")),
    ("sourceindex", "targetindex"),
)
_WITH_A_ROLE = {"sample", "weight", *(end for pair in _ENDS for end in pair)}  # never guessed to be an end


@dataclass(frozen=True)
class EdgeTable:
    """A user's table of edges. `ends` names the columns with the sources and the targets."""

    cells: Cells
    ends: Sequence[str]
    has_header: bool = True

    def among(
        self, ids: np.ndarray, listed_in: str, decimal: str | None
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """(2, count) places in `ids`, and the other columns. `listed_in` tells where the ids come from."""
        cells, count = self.cells, len(self.cells.text)
        if not count:
            log.warning("%s lists no edge", cells.source)
        pairs = places_of(np.concatenate([cells.words(end) for end in self.ends]), ids).reshape(2, count)
        first_wrong = np.cumsum((pairs < 0).any(axis=0)) == 1
        for end, places in zip(self.ends, pairs, strict=True):
            cells.refuse(first_wrong & (places < 0), end, f"is not a node of {listed_in}")
        taken = (*self.ends, cells.find(*ROW_NUMBERS))
        others = {name: typed(cells, name, decimal) for name in cells.text if name not in taken}
        both_ways = np.flatnonzero(self.are_undirected())
        pairs = np.concatenate([pairs, pairs[::-1, both_ways]], axis=1)
        others = {name: np.concatenate([column, column[both_ways]]) for name, column in others.items()}
        return distinct_edges(pairs, others)

    def are_undirected(self) -> np.ndarray:
        """As Gephi's column `Type` says."""
        kind = self.cells.find("type")
        if kind is None:
            return np.zeros(len(self.cells.text), bool)
        return np.array([word.lower() == "undirected" for word in self.cells.words(kind)], bool)


def read_edges(path: Path, choices: TableChoices, is_node: Callable[[str], bool]) -> EdgeTable:
    """The first row is an edge if it has no usual names, and starts with a node or a number."""
    rows = read_headless(path)
    first, line = rows.first_row, rows.text.index[0]
    if (stated := choices.edge_columns) is not None:
        by_place = all(re.fullmatch(r"column_\d+", name) and name not in first for name in stated)
        cells = rows if by_place else rows.with_header()
        return EdgeTable(cells, [cells.chosen(name) for name in stated], has_header=not by_place)
    names = [plain_name(word) for word in first]
    for pair in _ENDS:
        if set(pair) <= set(names):
            cells = rows.with_header()
            return EdgeTable(cells, [cells.need(end) for end in pair])
    if len(first) < 2:
        raise AttngraphError(f"{path} needs two columns, source and target. {header_hint(line)}")
    if names[:2] == ["nodeid", "nodeid"]:  # Geom-GCN's
        return EdgeTable(rows.with_header(["source", "target", *first[2:]]), ("source", "target"))
    if all(first[:2]) and any(is_node(word) or whole_number_in(word) is not None for word in first[:2]):
        _warn_of_doubts(rows)
        return EdgeTable(rows, list(rows.text.columns[:2]), has_header=False)
    cells = rows.with_header()
    ends = [name for name in cells.text if name != cells.find(*ROW_NUMBERS)]
    if len(ends) != 2 or set(names) & _WITH_A_ROLE:
        raise AttngraphError(
            f"{path} needs the columns 'source' and 'target', and has {cells.header}: name the two with "
            f"`edge_columns=`. {header_hint(line)}"
        )
    log.warning(
        "%s: line %d is read as a header, with edges from %r to %r; `edge_columns=` names them",
        path,
        line,
        *ends,
    )
    return EdgeTable(cells, ends)


def _warn_of_doubts(rows: Cells) -> None:
    first = rows.first_row
    if rows.separator == "," and first == [str(number) for number in range(len(first))]:
        log.warning(
            "%s: line %d is read as an edge; if it is the header that pandas writes, "
            'pass `edge_columns="0,1"`',
            rows.source,
            rows.text.index[0],
        )
    if len(first) > 2:
        log.warning(
            "%s has no header, so its first two columns are read as source and target; for others, pass the "
            'likes of `edge_columns="column_2,column_3"`',
            rows.source,
        )


def distinct_edges(
    pairs: np.ndarray, attributes: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Sorted, and each edge once with the attributes of its first mention."""
    pairs, first = np.unique(pairs.astype(np.int64), axis=1, return_index=True)
    return pairs, {name: column[first] for name, column in attributes.items()}
