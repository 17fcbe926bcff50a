"""What the layers show one by one, and whether their aggregate hides it, in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from attngraph_store.support.errors import TooLargeError
from attngraph_store.support.progress import log, track

from ..collapse import FEWEST_LAYERS, NEARLY_ALIKE, Collapse
from ..formats.numbers import number
from ..formats.page import Page
from ..formats.tables import TableRow, records_of
from ..multilayer.profile import MEASURES, LayerProfile, profile_of
from ..run import span_text
from ..study import open_together
from ..tables.choosing import Job
from ..tables.metrics import Measured, as_table
from .cells import cell

_MOST_COLLAPSES = 8
_HEADINGS = {
    "row_diversity": "row_\ndiversity",
    "self_loop_mass": "self_\nloop_mass",
    "reference_nodes": "reference_\nnodes",
    "modularity": "modularity",
    "motif_share": "motif_\nshare",
    "pattern": "pattern",
}


@dataclass(frozen=True)
class ByLayer:
    """What is known of the layers behind one row of one run."""

    collapse: Collapse | None = None
    profile: LayerProfile | None = None


def look_at_layers(measured: Measured) -> dict[Job, list[ByLayer]]:
    """For each row of each run. Of a study, only the runs that may have collapsed are profiled."""
    found = {}
    rows_by_run = [item for group in measured.groups for item in group.items()]
    for job, rows in track(rows_by_run, "looking at the layers"):
        records = records_of(as_table(rows, measured.request))
        found[job] = [_by_layer(measured, job, record, len(rows_by_run) > 1) for record in records]
    return found


def _by_layer(measured: Measured, job: Job, record: TableRow, is_study: bool) -> ByLayer:
    request, chain = measured.request, record.get("aggregated_layers") or ""
    if "," not in chain:
        return ByLayer()
    layers, tested = tuple(map(int, chain.split(","))), measured.collapses.get(job)
    collapse = next((each for each in tested or () if each.layers == layers), None)
    if request.aggregate == "influence" or "row_diversity" not in record:
        return ByLayer(collapse)
    is_settled = tested is not None and len(layers) >= FEWEST_LAYERS
    may_hide = (
        not is_settled and record["row_diversity"] is not None and record["row_diversity"] <= NEARLY_ALIKE
    )
    if is_study and collapse is None and not may_hide:
        return ByLayer()
    try:
        profile = profile_of(open_together(job, request.memory), replace(request, layer=[*layers]), record)
    except TooLargeError as reason:
        log.info("%s", reason)
        return ByLayer(collapse)
    if may_hide and profile.collapsed:
        collapse = Collapse(request.aggregate, layers, profile.row_diversity, profile.hidden_layers)
    return ByLayer(collapse, profile)


def layers_text(layers: Sequence[int]) -> str:
    """
    >>> layers_text([3]), layers_text([0, 2, 3, 4])
    ('layer 3', 'layers 0, 2-4')
    """
    runs = groupby(enumerate(layers), lambda pair: pair[1] - pair[0])
    spans = [span_text([layer for _, layer in run]) for _, run in runs]
    return f"{'layer' if len(layers) == 1 else 'layers'} {', '.join(spans)}"


def collapse_sentence(collapse: Collapse, used: str) -> str:
    """`used` is the aggregate that the report measures."""
    start = (
        f"The {collapse.aggregate} of {layers_text(collapse.layers)} has collapsed: its rows are nearly all "
        f"alike (row_diversity {number(collapse.row_diversity)}), so its measures hide what is in "
        f"{layers_text(collapse.hidden_layers)}."
    )
    return start if used == collapse.aggregate else f"{start} This report takes the {used} of the layers."


def study_sentences(
    names: Sequence[str], runs_by_row: Sequence[Sequence[ByLayer]], used: str
) -> Iterator[str]:
    """The collapses among a study's rows, each of which has a name and one run or several."""
    collapsed = [
        (name, runs)
        for name, runs in zip(names, runs_by_row, strict=True)
        if any(run.collapse for run in runs)
    ]
    if not collapsed:
        return
    kinds = {run.collapse.aggregate for _, runs in collapsed for run in runs if run.collapse}
    remedy = "Add --by layer to see them." if kinds == {used} else f"All runs take the {used} of the layers."
    yield (
        f"The {' or '.join(sorted(kinds))} of the layers has collapsed in the runs named below: its rows are "
        f"nearly all alike, so its measures hide what the layers show. {remedy}"
    )
    for name, runs in collapsed[:_MOST_COLLAPSES]:
        yield f"{name}: {' '.join(_what_is_hidden(runs))}"
    if len(collapsed) > _MOST_COLLAPSES:
        yield f"{len(collapsed) - _MOST_COLLAPSES} more rows of the table have collapsed."


def _what_is_hidden(runs: Sequence[ByLayer]) -> Iterator[str]:
    def of_runs(count: int) -> str:
        return f" ({count} of {len(runs)} runs)" if len(runs) > 1 else ""

    collapses = [run.collapse for run in runs if run.collapse]
    hidden = sorted({layer for collapse in collapses for layer in collapse.hidden_layers})
    yield f"it hides {layers_text(hidden)}{of_runs(len(collapses))}."
    findings = [run.profile.findings for run in runs if run.profile]
    for finding, count in Counter(name for each in findings for name in each).items():
        layers = sorted({layer for each in findings for layer in each.get(finding, ())})
        yield f"{finding.capitalize()}: {layers_text(layers)}{of_runs(count)}."


def collapses_in_study(measured: Measured, names: Sequence[str]) -> list[str]:
    """`names` has one for each row of the table."""
    found = look_at_layers(measured)
    if measured.request.by == "config":
        runs_by_row = [runs for group in measured.groups for runs in zip(*map(found.get, group), strict=True)]
    else:
        runs_by_row = [(run,) for rows in found.values() for run in rows]
    return list(study_sentences(names, runs_by_row, measured.request.aggregate))


def finding_sentences(profile: LayerProfile) -> list[str]:
    records = {record["layer"]: record for record in records_of(profile.table)}
    sentences = []
    for finding, layers in profile.findings.items():
        detail = _detail(finding, [records[layer] for layer in layers])
        sentences.append(f"{finding.capitalize()}: {layers_text(layers)}{detail}.")
    return sentences or ["No layer stands out from its prior and from luck in these measures."]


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
