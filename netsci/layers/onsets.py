"""`onsets`: when in a training each finding appeared, and when it settled."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.records.input_graph import free_name
from attngraph_store.support.errors import UndefinedError, require_choice
from attngraph_store.support.progress import log, track

from ..core.blocks import reciprocal
from ..measuring.request import Request
from ..runs.identity import logged_columns, model_name
from ..runs.run import Run, RunSource
from ..runs.study import NO_STEPS, find_runs, group_steps, warn_of_parts
from .courses import COMMUNITIES, REFERENCES, Course, role_courses, structure_courses

_KINDS: dict[str, Callable[[Sequence[Run], Request], Iterator[Course]]] = {
    "roles": role_courses,
    "references": partial(structure_courses, REFERENCES),
    "communities": partial(structure_courses, COMMUNITIES),
}
DATES = ("not_yet", "appeared", "halfway", "settled", "gone")
_COLUMNS = [
    "name",
    "seed",
    "layer",
    "head",
    "finding",
    *DATES,
    "measure",
    "first",
    "last",
    "peak",
    "prior",
    "note",
]
_NEARLY = 0.75  # of a finding's strength. It has not come or gone if it merely crossed a threshold.
_STEADY, _STEADY_SPAN = 0.9, 0.2  # of its last strength, and of the steps' range


def onsets(
    runs: RunSource | Iterable[RunSource],
    *,
    only: str | Iterable[str] | None = None,
    layer: int | Iterable[int] | None = None,
    where: Mapping[str, Any] | None = None,
    memory: float | str | None = None,
) -> pd.DataFrame:
    """When each head took its role, and when each layer's reference nodes and communities formed.

    Each seed is dated alone. Its tests against luck share 5% among all steps, layers and heads. Reference
    nodes and communities are those of a layer's mean head, in at most 8 seeded samples of up to
    5,000 nodes. What was there from the first step is not dated.

    Args:
        runs: Run files, folders of them, or open runs, which state their epoch, as a `Tracker`'s do.
        only: Some of "roles", "references" and "communities". By default, all.
        layer: One layer, or several of one chain in rising order. By default, all.
        where: Only the samples whose `Run.sample_data` match, as in `{"target": 0}`.
        memory: The bound on the memory for one graph. By default, 2 GB.

    Returns:
        A row for each `finding` that holds at some step. It did not hold at the step `not_yet`, and did at
        the next, `appeared`. At `halfway` it had made half of its rise, which depends on no threshold. From
        `settled` on it stays within a tenth of its last strength, for at least a fifth of the training. From
        `gone` on it no longer holds. A date that does not apply is null, and `note` says why. `first`, `last`
        and `peak` give its `measure`, and `prior` the peak's baseline. What was logged is given at each date,
        as in `logged_loss_appeared`.
    """
    kinds = [*_KINDS] if only is None else only.split(",") if isinstance(only, str) else [*only]
    for kind in kinds or [""]:
        require_choice("kind of finding", kind, _KINDS)
    request = Request.of(by="layer", layer=layer, where=where, memory=memory)
    rows: list[dict[str, Any]] = []
    trainings = group_steps(find_runs(runs))
    if max(map(len, trainings)) < 2:
        raise UndefinedError(NO_STEPS)
    if alone := [str(handles[0]) for handles in trainings if len(handles) == 1]:
        log.warning("left out, as their trainings have no second step: %s", ", ".join(alone))
    for handles in track([handles for handles in trainings if len(handles) > 1], "dating trainings"):
        steps = [handle.open(memory) for handle in handles]
        courses = [course for kind in dict.fromkeys(kinds) for course in _KINDS[kind](steps, request)]
        rows += _rows(steps, sorted(courses, key=lambda course: course.layer))
    warn_of_parts(*(handles[0].open() for handles in trainings if len(handles) > 1))
    table = pd.DataFrame(rows, columns=None if rows else _COLUMNS)
    return table.astype(dict.fromkeys(("seed", "layer", "head", *DATES), "Int64"))


def _rows(runs: Sequence[Run], courses: Sequence[Course]) -> Iterator[dict[str, Any]]:
    labels, steps = runs[0].labels(), [run.provenance["epoch"] for run in runs]
    name = " ".join(filter(None, [labels["dataset"], model_name(labels)]))
    if labels["variant"]:
        name += f" {labels['layers']}L{labels['heads']}H"
    # A setting may have the name of a column here, as it is none of the report's.
    settings = {
        free_name(key, _COLUMNS): value for key, value in runs[0].settings.items() if value is not None
    }
    logged = pd.DataFrame([logged_columns(run.provenance) for run in runs], dtype=float)
    for course in courses:
        places, note = _dates(course, np.array(steps))
        row = {"name": name, **settings, "seed": labels["seed"]}
        row |= {"layer": course.layer, "head": course.head, "finding": course.finding}
        row |= {date: steps[places[date]] if date in places else None for date in DATES}
        row |= {"measure": course.measure, "first": course.values[0], "last": course.values[-1]}
        peak = np.argmax(np.where(course.holds, np.abs(course.values - course.priors), -1))
        row |= {"peak": course.values[peak], "prior": course.priors[peak]}
        for column, values in logged.items():
            row |= {f"{column}_{date}": values[places[date]] if date in places else np.nan for date in DATES}
        yield row | {"note": note}


def _dates(course: Course, steps: np.ndarray) -> tuple[dict[str, int], str]:
    """The dates that apply, as places among the steps, and why the others do not."""
    first, last = np.flatnonzero(course.holds)[[0, -1]].tolist()
    is_there = course.holds | (course.strength >= _NEARLY * course.strength[last])
    places: dict[str, int] = {}
    notes = []
    if is_there[0]:
        notes.append("there from the first step")
    else:
        middle = (np.nan_to_num(course.strength[0]) + np.nanmax(course.strength)) / 2
        places |= {
            "not_yet": first - 1,
            "appeared": first,
            "halfway": int(np.argmax(course.strength >= middle)),
        }
    # Other nodes or partitions may be as strong as the last, and the last may have rivals at first.
    likeness = np.minimum(_to_last(course.strength), _to_last(np.abs(course.values - course.priors)))
    if not is_there[-1]:
        places["gone"] = last + 1
    elif not is_there[0] or likeness[0] < _NEARLY:
        steady = max(first, np.flatnonzero(~(likeness >= _STEADY)).max(initial=-1) + 1)
        if steady < len(steps) and steps[-1] - steps[steady] >= _STEADY_SPAN * (steps[-1] - steps[0]):
            places["settled"] = steady
        else:
            notes.append("not seen to settle")
    return places, "; ".join(notes)


def _to_last(values: np.ndarray) -> np.ndarray:
    """The smaller of each value and the last, over the larger."""
    return np.minimum(values, values[-1]) * reciprocal(np.maximum(values, values[-1]))
