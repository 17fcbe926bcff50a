"""The measures, one family a module. A module's COLUMNS are its part of the report."""

from . import centrality, communities, homophily, locality, motifs, recovery, self_loops, similarity, spectra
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
}
