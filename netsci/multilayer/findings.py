"""The rules that say in which layers a finding lives, and when an aggregate has collapsed."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..collapse import CLEAR_MOTIF, NEARLY_ALIKE, NOT_ALIKE
from ..core.graph import Graph
from ..formats.tables import TableRow
from . import luck

_CLEAR_MODULARITY = 0.2  # above the prior's


class _Finding(NamedTuple):
    """A layer has it if its measures show it, and its graphs show that this is more than luck."""

    shows: Callable[[TableRow], bool]
    beats_luck: Callable[..., bool]  # a test of luck.py


def _value(record: TableRow, name: str) -> float:
    """NaN where there is none, so that no rule holds."""
    return np.nan if record.get(name) is None else record[name]


def _has_pattern(word: str) -> Callable[[TableRow], bool]:
    return lambda record: record.get("pattern") == word and record.get("pattern_prior") != word


def _has_motif(record: TableRow) -> bool:
    return _value(record, "motif_share") >= CLEAR_MOTIF * _value(record, "motif_share_prior") > 0


def _has_communities(record: TableRow) -> bool:
    return _value(record, "modularity") >= _value(record, "modularity_prior") + _CLEAR_MODULARITY


def _has_references(record: TableRow) -> bool:
    return _value(record, "reference_nodes") >= 0.5  # it may be a mean


_FINDINGS = {
    "reference nodes": _Finding(_has_references, luck.has_favoured_key),
    "communities": _Finding(_has_communities, luck.has_communities),
    "attention to the motif": _Finding(_has_motif, luck.favours_motif),
    "attention to self": _Finding(_has_pattern("self"), luck.favours_self),
    "local attention": _Finding(_has_pattern("local"), luck.favours_neighbors),
}


def findings_of(
    layers: Sequence[TableRow], graphs_of: Callable[[int], Iterable[Graph]], motif: str
) -> dict[str, list[int]]:
    """`graphs_of` gives a layer's graph in each sample. `motif` names the attribute that marks the motif."""
    found: dict[str, list[int]] = {name: [] for name in _FINDINGS}
    level = luck.LEVEL / len(layers)
    for record in layers:
        for name, finding in _FINDINGS.items():
            options = {"motif": motif} if finding.shows is _has_motif else {}
            if finding.shows(record) and finding.beats_luck(graphs_of(record["layer"]), level, **options):
                found[name].append(record["layer"])
    return {name: numbers for name, numbers in found.items() if numbers}


def hidden_layers(whole: TableRow, layers: Sequence[TableRow], findings: dict[str, list[int]]) -> list[int]:
    """Where the aggregate's rows are nearly all alike: the layers that show more."""
    if not _value(whole, "row_diversity") <= NEARLY_ALIKE:
        return []
    lacking = {
        layer for name, found in findings.items() if not _FINDINGS[name].shows(whole) for layer in found
    }
    return [
        record["layer"]
        for record in layers
        if _value(record, "row_diversity") > NOT_ALIKE or record["layer"] in lacking
    ]
