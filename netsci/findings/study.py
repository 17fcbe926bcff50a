"""Which rows of a study have collapsed, and what their layers show."""

from collections import Counter
from collections.abc import Iterator, Sequence

from attngraph_store.support.progress import track

from ..measuring.metrics import Measured
from ..runs.naming import layers_text
from .layers import ByLayer, look_at_layers

_MOST_COLLAPSES = 8


def collapses_in_study(measured: Measured, names: Sequence[str]) -> list[str]:
    """`names` has one for each row of the table."""
    runs_by_row: list[Sequence[ByLayer]] = []
    for group in track(measured.groups, "looking at the layers"):
        by_run = [[look_at_layers(measured, job, row) for row in rows] for job, rows in group.items()]
        runs_by_row += zip(*by_run, strict=True)  # a group is one run, or the seeds of one row
    return list(_sentences(names, runs_by_row, measured.request.aggregate))


def _sentences(names: Sequence[str], runs_by_row: Sequence[Sequence[ByLayer]], used: str) -> Iterator[str]:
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
