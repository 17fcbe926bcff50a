"""The layers of one run, in the text report."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import pandas as pd

from attngraph_store.support.errors import TooLargeError
from attngraph_store.support.progress import log

from ..core.workspace import DEFAULT_MEMORY
from ..formats.numbers import number
from ..formats.page import Page
from ..formats.tables import TableRow, records_of
from ..multilayer.profile import MEASURES, LayerProfile, profile_of
from ..run import load, span_text
from ..tables.request import Request
from .cells import cell

_HEADINGS = {
    "row_diversity": "row_\ndiversity",
    "self_loop_mass": "self_\nloop_mass",
    "reference_nodes": "reference_\nnodes",
    "modularity": "modularity",
    "motif_share": "motif_\nshare",
    "pattern": "pattern",
}


def profiles_of(table: pd.DataFrame, request: Request) -> list[LayerProfile]:
    """One for each chain of several layers, if `table` reports on one run with the family `collapse`."""
    files = set(table["file"])
    if request.by != "run" or "row_diversity" not in table or len(files) > 1 or table["runs"].max() > 1:
        return []
    run, profiles = load(files.pop(), memory=request.memory or DEFAULT_MEMORY), []
    for record in records_of(table):
        layers = (record["aggregated_layers"] or "").split(",")
        if len(layers) > 1:
            try:
                profiles.append(profile_of(run, replace(request, layer=[*map(int, layers)]), record))
            except TooLargeError as reason:
                log.info("%s", reason)
    return profiles


def layers_text(layers: Sequence[int]) -> str:
    """
    >>> layers_text([3]), layers_text([0, 2, 3, 4])
    ('layer 3', 'layers 0, 2-4')
    """
    runs = groupby(enumerate(layers), lambda pair: pair[1] - pair[0])
    spans = [span_text([layer for _, layer in run]) for _, run in runs]
    return f"{'layer' if len(layers) == 1 else 'layers'} {', '.join(spans)}"


def collapse_warning(profile: LayerProfile, aggregate: str) -> str:
    layers, diversity = layers_text(profile.table["layer"].tolist()), number(profile.row_diversity)
    return (
        f"The {aggregate} of {layers} has collapsed: its rows are nearly all alike (row_diversity "
        f"{diversity}), so its measures hide what is in {layers_text(profile.hidden_layers)}. Read the "
        "layers at the end, or add --layer or --by layer."
    )


def finding_sentences(profile: LayerProfile) -> list[str]:
    records = {record["layer"]: record for record in records_of(profile.table)}
    sentences = []
    for finding, layers in profile.findings.items():
        detail = _detail(finding, [records[layer] for layer in layers])
        sentences.append(f"{finding.capitalize()}: {layers_text(layers)}{detail}.")
    return sentences or ["No layer stands out from its prior in these measures."]


def _detail(finding: str, records: Sequence[TableRow]) -> str:
    name = {
        "reference nodes": "reference_nodes",
        "communities": "modularity",
        "attention to the motif": "motif_share",
    }.get(finding)
    if name is None:
        return ""
    most = max(records, key=lambda record: record[name])
    where = f"; most in layer {most['layer']}" if len(records) > 1 else ""
    if name == "reference_nodes" and most["reference_node_names"]:
        return f"{where} ({most['reference_node_names']})"
    return f"{where} ({name} {cell(most, name)}, prior {cell(most, f'{name}_prior')})"


def profile_page(profile: LayerProfile) -> Page:
    records = records_of(profile.table)
    names = [name for name in MEASURES if name in _HEADINGS and any(r.get(name) is not None for r in records)]
    rows = [[str(record["layer"]), *(_beside_prior(record, name) for name in names)] for record in records]
    above = ["Each layer alone, with its prior in parentheses."]
    if profile.note:
        above[0] += f" These are {profile.note}; --by layer measures all."
    return Page(["layer", *(_HEADINGS[name] for name in names)], rows, above, finding_sentences(profile))


def _beside_prior(record: TableRow, name: str) -> str:
    return f"{cell(record, name)} ({cell(record, f'{name}_prior')})"
