"""The report as a DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import pandas as pd

from attngraph_store.support.jobs import run_jobs

from ..study import OnError, RunHandle, Source, find_runs, group_seeds, report_failure
from .request import Request
from .row import Row, mean_row

_COUNTS = (
    *("layers", "heads", "k", "position_width", "width", "batch_size", "warmup"),
    *("epoch", "seed", "runs", "nodes", "samples"),
)
_POSITIONS = ("layer", "head", "sample")
Measured = dict[tuple[RunHandle, ...], list[Row]]


def metrics(
    runs: Source | Iterable[Source],
    *,
    by: str = "run",
    only: str | Iterable[str] | None = None,
    average_seeds: bool = False,
    layer: int | Iterable[int] | None = None,
    aggregate: str = "product",
    combine_heads: str = "mean",
    residual: float = 0.5,
    threshold: str = "topk",
    odds_ratio: float = 5.0,
    min_excess: float = 0.01,
    without_references: bool = False,
    permutations: int = 99,
    motif: str = "motif",
    where: Mapping[str, Any] | None = None,
    exact: bool = False,
    memory: int | str | None = None,
    executor: Executor | None = None,
    on_error: OnError = None,
) -> pd.DataFrame:
    """One row for each run, layer, head, sample or configuration of some files, folders or `Run`s.

    `only` names families of measures; `references` and `nulls` come only if named, and `knockouts` and
    `influence` once a run is verified. `without_references` removes the reference nodes first.

    A baseline is the column `<name>_prior`; `by="config"` gives the mean over seeds and `<name>_std`. With
    `average_seeds` the attention itself is averaged first, as in the paper. An undefined value is null, and
    `notes` says why. Past 30,000 nodes, dense attention is sampled unless `exact` is set, and `estimated`
    names the columns that have `_low` and `_high` bounds.

    A run of many graphs gives the unweighted mean over them, or over those whose `Run.sample_data` match
    `where`, as in `{"target": 0}`. `motif` names the true/false node attribute that motif recovery looks for.

    A run that cannot be measured raises its error, unless `on_error(name, error)` is given to receive it.
    """
    request = Request(
        by=by,
        only=only,
        average_seeds=average_seeds,
        layer=layer,
        aggregate=aggregate,
        combine_heads=combine_heads,
        residual=residual,
        threshold=threshold,
        odds_ratio=odds_ratio,
        min_excess=min_excess,
        without_references=without_references,
        permutations=permutations,
        motif=motif,
        where=where,
        exact=exact,
        memory=memory,
    )
    handles = find_runs(runs)
    request = request.on(handles)
    groups = measure_groups(handles, request, executor, on_error)
    if by == "config":
        return as_table([row for group in groups for row in over_seeds(group, request)], request)
    return as_table([row for group in groups for rows in group.values() for row in rows], request)


def measure_groups(
    handles: Sequence[RunHandle], request: Request, executor: Executor | None, on_error: OnError
) -> list[Measured]:
    """For each configuration, or else each run: the rows of every run, or mean of runs, that was measured."""
    by_seed = request.average_seeds or request.by == "config"
    groups = group_seeds(handles, on_error) if by_seed else [(handle,) for handle in handles]
    jobs = [[group] if request.average_seeds else [(handle,) for handle in group] for group in groups]
    every_job = [job for group in jobs for job in group]
    results, measured = dict(run_jobs(request.rows, every_job, executor, "measuring runs")), {}
    for job in every_job:
        if isinstance(result := results[job], Exception):
            report_failure(str(job[0]), result, on_error)
        else:
            measured[job] = result
    return [kept for group in jobs if (kept := {job: measured[job] for job in group if job in measured})]


def over_seeds(group: Measured, request: Request) -> list[Row]:
    means = []
    for rows in zip(*group.values(), strict=True):
        means.append(mean := mean_row(rows, "runs", request.identifiers, spread=True))
        mean.labels["runs"] = sum(row.labels["runs"] for row in rows)
        if mean.labels["runs"] > 1:
            mean.labels |= {"file": None, "seed": None}
    return means


def as_table(rows: Sequence[Row], request: Request) -> pd.DataFrame:
    records = [row.flat() for row in rows]
    names = list(dict.fromkeys(name for record in sorted(records, key=len, reverse=True) for name in record))
    table = pd.DataFrame.from_records(records, columns=names)
    text, counts = (
        {column.name + end for column in request.columns if column.kind is kind for end in ("", "_prior")}
        for kind in (str, int)
    )
    if request.by == "config" or (request.by != "sample" and any(r.labels["samples"] > 1 for r in rows)):
        counts &= request.identifiers  # the others are means
    types = {name: "float64" for row in rows for name in row.values if name not in text}
    types |= dict.fromkeys((*_COUNTS, *_POSITIONS, *counts), "Int64")
    return table.astype({name: kind for name, kind in types.items() if name in table})
