"""A user's table of where the nodes lie."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..support.errors import AttngraphError
from .cells import Cells, read_cells
from .ids import ROW_NUMBERS, composed, indices_in, places_by_name
from .nodes import IDS
from .values import numbers, whole_number_in


def read_coordinates(table: Path | pd.DataFrame, names: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """The `x` and `y` of each wanted node. Rows are matched by a column of the nodes' names or indices.

    Only a table without one is taken to follow the nodes' order.
    """
    cells = replace(read_cells(table) if isinstance(table, Path) else _cells_of(table), takes_decimal=False)
    axes = [cells.need("x"), cells.need("y")]
    rows = _rows_of_nodes(cells, _keys(cells, axes, names), names, is_wanted)
    places = np.column_stack([numbers(cells, axis) for axis in axes])
    for axis, values in zip(axes, places.T, strict=True):
        cells.refuse(~np.isfinite(values) & np.isin(np.arange(len(values)), rows), axis, "is no place")
    return places[rows]


def _cells_of(table: pd.DataFrame) -> Cells:
    """An index of whole numbers without a name only counts rows, however they were sorted since."""
    table = table.reset_index(drop=table.index.name is None and table.index.dtype.kind in "iu")
    return Cells("the table of coordinates", table.map(str).astype(object).rename(columns=str), "row")


def _keys(cells: Cells, axes: list[str], names: np.ndarray) -> list[str]:
    """The columns that may say which node a row is: those with a usual header, then any that holds names."""
    keys = [found for name in IDS if (found := cells.find(name)) is not None]
    if (counter := cells.find(*ROW_NUMBERS)) is not None:
        counts = [whole_number_in(word) for word in cells.words(counter)]
        if counts in (list(range(len(counts))), list(range(1, len(counts) + 1))):
            keys.remove(counter)
    texts = {name for name in composed(names) if whole_number_in(name) is None}
    others = [name for name in cells.text if name not in (*axes, *keys)]
    return keys + [name for name in others if composed(cells.words(name)).isin(texts).any()]


def _rows_of_nodes(cells: Cells, keys: list[str], names: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    count, wanted = len(cells.text), np.flatnonzero(is_wanted)
    in_order = wanted if count == len(names) else np.arange(count)
    if not keys:
        if count not in (len(names), len(wanted)):
            raise AttngraphError(f"{cells.source} has {count} rows and no ids, for {len(wanted)} nodes")
        return in_order
    by_key = {key: places_by_name(cells.words(key), names) for key in keys}
    are_distinct = composed(names[wanted]).is_unique
    # Indices are no way out for a column that holds some ids, nor where another one does.
    if not (are_distinct and any((nodes >= 0).any() for nodes in by_key.values())):
        by_key = {key: indices_in(cells.words(key), len(names)) for key in keys}
    for nodes in by_key.values():
        if (np.bincount(nodes[nodes >= 0], minlength=len(names))[wanted] == 1).all():
            return np.argsort(nodes)[np.sort(nodes).searchsorted(wanted)]
    if any(cells.words(key).tolist() in (names.tolist(), names[wanted].tolist()) for key in keys):
        return in_order
    key, nodes = max(by_key.items(), key=lambda item: np.count_nonzero(item[1] >= 0))
    if not are_distinct:
        cells.refuse(nodes < 0, key, "is no index from 0: as names repeat, give those, or all names in order")
    listed = np.bincount(nodes[nodes >= 0], minlength=len(names))
    cells.refuse((nodes >= 0) & (listed[nodes] > 1), key, "comes twice")
    missing = names[wanted[listed[wanted] == 0][0]]
    raise AttngraphError(f"{cells.source} has no row for the node {str(missing)!r} in its column {key!r}")
