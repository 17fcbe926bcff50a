"""Every measure for every layer and head, as `report --by head` gives it: a mean over the samples."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from ...catalog import FAMILIES
from ...formats.numbers import number
from ...formats.tables import records_of
from ...layers.redundancy import ALIKE, groups_within, head_distances
from ...measures.positions import NO_ROLE
from ...measuring.cells import cell
from ...measuring.metrics import measure_runs
from ...measuring.request import Request
from ...runs.run import Run
from ...runs.study import RunHandle
from .packing import plain
from .views import View, chains_of, results_of

_MOST_NAMED_HEADS = 8
_MORE = {
    "role": "the role that a head plays, going by the positions that it attends to",
    "group": f"heads of one group put at most {ALIKE:.0%} of their attention in different places",
    "flow": "share of the influence of other nodes that the fitted aggregate takes through the head",
}
Records = dict[View, dict[str, Any]]


def measure_heads(
    run: Run, handles: Sequence[RunHandle], request: Request, executor: Executor | None
) -> Records:
    """A layer of one head is that head."""
    request, records = _of_heads(request), Records()
    for level in ("layer", "head") if max(run.heads) > 1 else ("layer",):
        for record in records_of(measure_runs(handles, replace(request, by=level), executor).table()):
            records.setdefault(_view(run, record["layer"], record.get("head")), record)
    for chain in chains_of(run, request):
        groups = groups_within(head_distances(run, chain, request.samples(run)).between, ALIKE)
        heads = [_view(run, layer, head) for layer in chain for head in range(run.heads[layer])]
        before = len({record["group"] for record in records.values() if "group" in record})
        for view, own in zip(heads, groups, strict=True):
            if np.count_nonzero(groups == own) > 1:
                records[view]["group"] = str(before + own)
    # Unless learned attention adds to the fit, its weight falls on the heads and the prior at random.
    if (results := results_of(run)) is not None and results.attention_adds:
        for layer, channel, flow in results.channels.filter(["layer", "channel", "flow"]).itertuples(
            index=False
        ):
            if channel.startswith("head ") and (view := _view(run, layer, int(channel[5:]))) in records:
                records[view]["flow"] = flow
    return records


def _of_heads(request: Request) -> Request:
    """Without the families that say nothing of one head, or that would take long for each."""
    cheap = [name for name in request.families if FAMILIES[name] in ("always", "where nodes have an order")]
    only = cheap if request.only is not None and (cheap or request.measures) else None
    layers = None if request.aggregate == "influence" else request.layer
    return replace(request, only=only, aggregate="product", verified=False, layer=layers)


def _view(run: Run, layer: int, head: int | None) -> View:
    return View((layer,), head if run.heads[layer] > 1 else None)


def packed_grid(records: Records, run: Run, request: Request) -> dict[str, Any]:
    """For `scripts/heads.js`."""
    columns = [column for column in _of_heads(request).columns if not column.of_input]
    meanings = {
        c.name: c.meaning for c in columns if not c.identifies or c.name in ("pattern", "role")
    } | _MORE
    measures = []
    for name, meaning in meanings.items():
        values = [record.get(name) for record in records.values()]
        if any(value not in (None, NO_ROLE) for value in values):
            measures.append(
                {
                    "name": plain([name])[0],
                    "meaning": plain([meaning])[0],
                    "values": plain(values),
                    "texts": plain(cell(record, name) or number(None) for record in records.values()),
                    "priors": plain(cell(record, f"{name}_prior") for record in records.values()),
                }
            )
    layers = sorted({view.layers[0] for view in records})
    return {
        "keys": [view.key for view in records],
        "layers": [{"number": layer, "heads": run.heads[layer]} for layer in layers],
        "measures": measures,
    }


def role_sentences(records: Records) -> Iterator[str]:
    by_role: dict[str, list[str]] = {}
    for view, record in records.items():
        if view.head is not None and record.get("role") not in (None, NO_ROLE):
            by_role.setdefault(record["role"], []).append(view.key)
    named = [
        f"{role}: {', '.join(heads)}" if len(heads) <= _MOST_NAMED_HEADS else f"{role}: {len(heads)} heads"
        for role, heads in by_role.items()
    ]
    if named:
        yield f"Some heads have a role (written layer.head). {'; '.join(named).capitalize()}."
