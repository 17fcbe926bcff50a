"""What the layers behind one row of a report show one by one, and whether their aggregate hides it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from attngraph_store.support.errors import TooLargeError
from attngraph_store.support.progress import log

from ..catalog import AGGREGATES
from ..formats.numbers import number
from ..formats.tables import TableRow
from ..layers.profile import LayerProfile, collapse_of, profile_of
from ..measuring.cells import cell
from ..measuring.choosing import Job
from ..measuring.metrics import Measured
from ..measuring.row import Row, listed_names
from ..runs.collapse import FEWEST_LAYERS, NEARLY_ALIKE, Collapse
from ..runs.naming import layers_text
from ..runs.study import open_together
from .finding import Finding


@dataclass(frozen=True)
class ByLayer:
    """What is known of the layers behind one row of one run."""

    collapse: Collapse | None = None
    profile: LayerProfile | None = None


def look_at_layers(measured: Measured, job: Job, row: Row) -> ByLayer:
    """Of a study, only the runs that may have collapsed are profiled."""
    request, tested = measured.request, measured.collapses.get(job)
    collapse = next((each for each in tested or () if each.layers == row.layers), None)
    if (
        len(row.layers) < 2
        or not AGGREGATES[request.aggregate].is_attention
        or "row_diversity" not in row.values
    ):
        return ByLayer(collapse)
    diversity, is_settled = (
        row.values["row_diversity"],
        tested is not None and len(row.layers) >= FEWEST_LAYERS,
    )
    may_hide = not is_settled and diversity is not None and diversity <= NEARLY_ALIKE
    if measured.is_study and collapse is None and not may_hide:
        return ByLayer()
    try:
        run = open_together(job, request.memory)
        profile = profile_of(run, replace(request, layer=[*row.layers]), row.values)
    except TooLargeError as reason:
        log.info("%s", reason)
        return ByLayer(collapse)
    return ByLayer(collapse_of(run, request, row.layers) if may_hide else collapse, profile)


def collapse_finding(collapse: Collapse, used: str) -> Finding:
    """`used` is the aggregate that the report measures."""
    sentence = (
        f"The {collapse.aggregate} of {layers_text(collapse.layers)} has collapsed: its rows are nearly all "
        f"alike (row_diversity {number(collapse.row_diversity)}), so its measures hide what is in "
        f"{layers_text(collapse.hidden_layers)}."
    )
    if used != collapse.aggregate:
        sentence += f" This report takes the {used} of the layers."
    return Finding("collapse", sentence, collapse.layers, collapse.samples)


def layer_findings(profile: LayerProfile, as_read: Mapping[str, str]) -> Iterator[Finding]:
    """`as_read` has the text of each token whose name is spelt otherwise."""
    records = {record["layer"]: dict(record) for record in profile._records}
    for layer, names in profile._reference_names.items():
        records[layer]["reference_node_names"] = listed_names([as_read.get(name, name) for name in names])
    for finding, layers in profile.findings.items():
        detail = _detail(finding, [records[layer] for layer in layers], is_estimate=bool(profile.note))
        sentence = f"{finding.capitalize()}: {layers_text(layers)}{detail}."
        yield Finding("layer", sentence, tuple(layers), profile._samples)
    if not profile.findings:
        sentence = "No layer was shown to stand out from its prior and from luck in these measures."
        yield Finding("layer", sentence, tuple(records), profile._samples)


def _detail(finding: str, records: Sequence[TableRow], *, is_estimate: bool) -> str:
    """A number from some samples or rows is left out, as `by="layer"` would give another."""
    name = {
        "reference nodes": "reference_nodes",
        "communities": "modularity",
        "attention to the motif": "motif_share",
    }.get(finding)
    if name is None:
        return ""
    most = max(records, key=lambda record: record[name])
    where = f"; {'' if is_estimate else 'most '}in layer {most['layer']}" if len(records) > 1 else ""
    if name == "reference_nodes" and most["reference_node_names"]:
        return f"{where} ({most['reference_node_names']})"
    if is_estimate:
        return ""
    return f"{where} ({name} {cell(most, name)}, prior {cell(most, f'{name}_prior')})"
