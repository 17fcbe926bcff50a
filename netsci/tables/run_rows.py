"""The rows of one run: each of its parts measured on each of its samples, and labelled."""

from collections.abc import Sequence
from typing import Any

from attngraph_store.support.progress import track

from ..measures.own import require_free_names
from ..run import NO_LAYERS, Run
from ..study import RunHandle, open_together
from .means import mean_row
from .measuring import undefined_row
from .request import Part, Request
from .row import Row

ASSUMED_PRIOR = "no mask was given, so the baselines are those of unmasked attention"
_SCORES = ("test_accuracy", "test_accuracy_best_val", "test_score")


def rows_of_run(request: Request, handles: Sequence[RunHandle]) -> list[Row]:
    """Several handles are averaged into one run."""
    run = open_together(handles, request.memory)
    samples, parts = request.samples(run), list(request.parts(run))
    identity = run._identity() | {"samples": len(samples)}
    scores = {name: identity.pop(name) for name in _SCORES}
    method = {"average_seeds": identity["runs"] > 1} | request.method
    labels = [*identity, *scores, *method, *parts[0].labels, *_sample_labels(run, 0)]
    require_free_names(request.measures, [*labels, "removed_nodes", "estimated", "notes"])
    by_sample = [_measure(request, run, parts, sample) for sample in track(samples, "measuring graphs")]
    rows = []
    for part, measured in zip(parts, zip(*by_sample, strict=True), strict=True):
        if request.by != "sample" and run.samples > 1:
            measured = (mean_row(measured, "graphs", request.identifiers, spread=False),)
        for sample, row in zip(samples, measured, strict=False):
            own = _sample_labels(run, sample) | row.labels if request.by == "sample" else {}
            row.labels = identity | part.labels | own | method
            row.values = scores | row.values
            if any(run._record.layers[layer].prior.assumed for layer in part.layers):
                row.remarks.insert(0, ASSUMED_PRIOR)
            rows.append(row)
    return rows


def _measure(request: Request, run: Run, parts: Sequence[Part], sample: int) -> list[Row]:
    if not run.layers:
        return [undefined_row(request.columns, NO_LAYERS)]
    alone = run._sample(sample)
    return [request.measure(request.graph(alone, part)) for part in parts]


def _sample_labels(run: Run, sample: int) -> dict[str, Any]:
    table = run._record.graph.sample_data
    return {"sample": sample} | {f"sample_{name}": column.item(sample) for name, column in table.items()}
