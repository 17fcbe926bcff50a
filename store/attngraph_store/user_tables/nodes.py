"""A user's table of nodes: ids, labels, the split and other attributes."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..records.input_graph import free_name
from ..support.errors import AttngraphError, UsageError
from .cells import Cells
from .choices import TableChoices
from .ids import ROW_NUMBERS, composed
from .labels import find_label, read_labels
from .values import MISSING, error_cells, typed

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys((*MISSING, "none"), ""),
}
IDS = ("id", "nodeid", "node", "name", "token", *ROW_NUMBERS)
_READ_AS_NUMBERS = {"token_id", "patch_row", "patch_column"}  # by the measures of positions


@dataclass(frozen=True)
class NodeTable:
    """A user's table of nodes. `id`, `label` and `split` name the columns that serve as such."""

    cells: Cells
    choices: TableChoices
    id: str
    label: str | None
    split: str | None

    @classmethod
    def of(cls, cells: Cells, choices: TableChoices) -> "NodeTable":
        if choices.id_column is None:
            ids = cells.need(*IDS, option="`id_column=`")
        else:
            ids = cells.chosen(choices.id_column)
        split = cells.find("split") if choices.split_column is None else cells.chosen(choices.split_column)
        label = find_label(cells, choices.label_column)
        if label in (ids, split) and choices.label_column is None:  # the user gave it another role
            label = None
        roles = [name for name in (ids, label, split) if name is not None]
        if len(set(roles)) < len(roles):
            raise UsageError(f"the id, the label and the split of {cells.source} need a column each")
        if not len(cells.text):
            raise AttngraphError(f"{cells.source} lists no node")
        cells.refuse(cells.words(ids) == "", ids, "is empty")
        error_cells(cells, ids, "it is kept as the node's name")
        return cls(cells, choices, ids, label, split)

    @property
    def ids(self) -> np.ndarray:
        return self.cells.words(self.id)

    @property
    def others(self) -> list[str]:
        taken = (self.id, self.label, self.split, self.cells.find(*ROW_NUMBERS))
        return [name for name in self.cells.text if name not in taken]

    def columns(self) -> dict[str, np.ndarray]:
        """`name` holds the ids as typed. `label` and `split` follow, if the table has them."""
        columns = {"name": self.ids}
        if self.label is not None:
            columns["label"] = read_labels(self.cells, self.label, self.choices.unlabelled)
        if self.split is not None:
            parts = pd.Series(self.cells.words(self.split)).str.lower().map(_PARTS)
            self.cells.refuse(parts.isna().to_numpy(), self.split, "is not train, val, test or empty")
            columns["split"] = parts.to_numpy(object)
        return columns

    def renamed(self, attributes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Under names that do not pass for what a run file means by them."""
        columns: dict[str, np.ndarray] = {}
        for name, values in attributes.items():
            key = "display_name" if name == self.cells.find("name") else name
            if key == "text":  # pictures show it in place of the name
                columns[key] = self.cells.words(name)
            elif key == "extra_token" and values.dtype != object and np.isin(values, (0, 1)).all():
                columns[key] = values.astype(bool)
            else:
                taken = {*columns, "name", "label", "split", "extra_token"}
                if values.dtype == object:
                    taken |= _READ_AS_NUMBERS
                columns[free_name(key, taken)] = values
        return columns

    def attribute(self, name: str, remedy: str | None = None) -> np.ndarray:
        """One of the `others`. `remedy` is as for `typed`."""
        if name == self.cells.find("name"):
            return self.cells.words(name)
        values = typed(self.cells, name, self.choices.decimal, remedy=remedy)
        if values.dtype == object:
            error_cells(self.cells, name, "it is kept as text")
        elif values.dtype.kind == "f" and remedy is None:
            error_cells(self.cells, name, "it is read as missing")
        return values

    def require_distinct(self) -> None:
        self.cells.refuse(composed(self.ids).duplicated(), self.id, "comes twice")

    def refuse_totals(self, pairs: np.ndarray) -> None:
        """A spreadsheet's last row of sums would pass for an isolated node."""
        ids = self.ids
        last = len(ids) - 1
        if re.fullmatch(r"(grand )?totals?:?|sum:?", ids[last].lower()) and last not in pairs:
            cause = "looks like a row of totals: remove it, or move it up if it is a node"
            self.cells.refuse(np.arange(len(ids)) == last, self.id, cause)
