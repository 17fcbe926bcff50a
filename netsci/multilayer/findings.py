"""The rules that say in which layers a finding lives, and when an aggregate has collapsed."""

from collections.abc import Callable, Sequence

import numpy as np

from ..formats.tables import TableRow

NEARLY_ALIKE, _NOT_ALIKE = 0.1, 0.2  # row diversity
_CLEAR_MODULARITY = 0.2  # above the prior's
_CLEAR_MOTIF = 1.5  # times the prior's share


def _value(record: TableRow, name: str) -> float:
    """NaN where there is none, so that no rule holds."""
    return np.nan if record.get(name) is None else record[name]


def _has_pattern(word: str) -> Callable[[TableRow], bool]:
    return lambda record: record.get("pattern") == word and record.get("pattern_prior") != word


def _has_motif(record: TableRow) -> bool:
    return _value(record, "motif_share") >= _CLEAR_MOTIF * _value(record, "motif_share_prior") > 0


def _has_communities(record: TableRow) -> bool:
    return _value(record, "modularity") >= _value(record, "modularity_prior") + _CLEAR_MODULARITY


FINDINGS: dict[str, Callable[[TableRow], bool]] = {
    "reference nodes": lambda record: _value(record, "reference_nodes") >= 0.5,  # it may be a mean
    "communities": _has_communities,
    "attention to the motif": _has_motif,
    "attention to self": _has_pattern("self"),
    "local attention": _has_pattern("local"),
}


def findings_of(layers: Sequence[TableRow]) -> dict[str, list[int]]:
    found = {
        name: [record["layer"] for record in layers if holds(record)] for name, holds in FINDINGS.items()
    }
    return {name: numbers for name, numbers in found.items() if numbers}


def hidden_layers(whole: TableRow, layers: Sequence[TableRow]) -> list[int]:
    """Where the aggregate's rows are nearly all alike: the layers that show more."""
    if not _value(whole, "row_diversity") <= NEARLY_ALIKE:
        return []
    lacking = [holds for holds in FINDINGS.values() if not holds(whole)]
    return [
        record["layer"]
        for record in layers
        if _value(record, "row_diversity") > _NOT_ALIKE or any(holds(record) for holds in lacking)
    ]
