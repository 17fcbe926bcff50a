"""The profile by layer, as a table."""

from ...formats.page import Page
from ...formats.tables import TableRow
from ...layers.profile import MEASURES, LayerProfile
from ...measuring.cells import cell

_HEADINGS = {
    "row_diversity": "row_\ndiversity",
    "self_loop_mass": "self_\nloop_mass",
    "reference_nodes": "reference_\nnodes",
    "modularity": "modularity",
    "motif_share": "motif_\nshare",
    "pattern": "pattern",
}


def profile_page(profile: LayerProfile) -> Page:
    records = profile._records
    names = [name for name in MEASURES if name in _HEADINGS and any(r.get(name) is not None for r in records)]
    rows = [[str(record["layer"]), *(_beside_prior(record, name) for name in names)] for record in records]
    above = ["Each layer alone, with its prior in parentheses."]
    if profile.note:
        above[0] += f" These are {profile.note}; --by layer measures all."
    return Page(["layer", *(_HEADINGS[name] for name in names)], rows, above)


def _beside_prior(record: TableRow, name: str) -> str:
    return f"{cell(record, name)} ({cell(record, f'{name}_prior')})"
