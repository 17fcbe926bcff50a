"""The measures, one family a module. A module's COLUMNS are its part of the report."""

from . import (
    centrality,
    communities,
    homophily,
    locality,
    motifs,
    nulls,
    patterns,
    recovery,
    references,
    self_loops,
    similarity,
    spectra,
    verified,
)
from .column import Column

FAMILIES: dict[str, list[Column]] = {
    "self_loops": self_loops.COLUMNS,
    "centrality": centrality.COLUMNS,
    "locality": locality.COLUMNS + homophily.COLUMNS,
    "recovery": recovery.COLUMNS,
    "communities": communities.COLUMNS,
    "spectra": spectra.COLUMNS,
    "similarity": similarity.COLUMNS,
    "motifs": motifs.COLUMNS,
    "patterns": self_loops.COLUMNS + patterns.COLUMNS,
    "references": [centrality.REFERENCE_COUNT, *references.COLUMNS],
    "nulls": [communities.MODULARITY, *nulls.MODULARITY_COLUMNS, communities.LABEL_NMI, *nulls.LABEL_COLUMNS],
    "knockouts": verified.KNOCKOUT_COLUMNS,
    "influence": verified.INFLUENCE_COLUMNS,
}
ON_REQUEST = ("references", "nulls")
ONCE_VERIFIED = ("knockouts", "influence")


def columns_of(families: list[str]) -> list[Column]:
    """Each once, though a family may repeat another's column to read its own by."""
    return list(dict.fromkeys(column for family in families for column in FAMILIES[family]))
