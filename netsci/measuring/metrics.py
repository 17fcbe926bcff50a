"""The report as a DataFrame."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

from attngraph_store.support.errors import AttngraphError
from attngraph_store.support.jobs import run_jobs
from attngraph_store.support.resources import cores

from .. import lazy_pandas as pd
from ..catalog import AUTO
from ..measures.own import OwnMeasures
from ..runs.collapse import Collapse
from ..runs.study import NO_SEED, OnError, RunHandle, RunSource, find_runs, group_seeds, report_failure
from .choosing import Job, choose_aggregate
from .keywords import takes_measure_options
from .means import mean_over_seeds
from .pieces import Piece, pieces_of
from .request import Request
from .row import Row
from .run_rows import PartResult, finished_rows, measure_piece, merge_piece
from .table import Line, as_lines, as_table

COLLAPSED = "the product of these layers has collapsed, so the table takes their mean"
RowsByRun = dict[Job, list[Row]]


@dataclass(frozen=True)
class Measured:
    """The rows of a report, run by run.

    Attributes:
        request: What was measured. Its aggregate is the one that was used.
        groups: For each configuration, or else each run, the rows of its runs.
        collapses: For each run that "auto" tested, the chains whose product has collapsed.
    """

    request: Request
    groups: list[RowsByRun]
    collapses: dict[Job, list[Collapse]]

    @property
    def jobs(self) -> list[Job]:
        return [job for group in self.groups for job in group]

    @property
    def is_study(self) -> bool:
        return sum(map(len, self.groups)) > 1

    @cached_property
    def rows(self) -> list[Row]:
        if self.request.by == "config":
            return [row for group in self.groups for row in _over_seeds(group, self.request)]
        return [row for group in self.groups for own in group.values() for row in own]

    def table(self) -> pd.DataFrame:
        return as_table(self.rows, self.request)

    def lines(self) -> list[Line]:
        return as_lines(self.rows, self.request)


@takes_measure_options
def metrics(
    runs: RunSource | Iterable[RunSource],
    *,
    by: str = "run",
    only: str | Iterable[str] | None = None,
    measures: OwnMeasures | None = None,
    average_seeds: bool = False,
    as_seeds: bool = False,
    layer: int | Iterable[int] | None = None,
    aggregate: str = AUTO,
    combine_heads: str = "mean",
    residual: float = 0.5,
    where: Mapping[str, Any] | None = None,
    exact: bool = False,
    memory: float | str | None = None,
    executor: Executor | None = None,
    on_error: OnError = None,
    **options: Any,
) -> pd.DataFrame:
    """The report as a table: every measure beside its baseline.

    Args:
        runs: Run files, folders of them, or open runs.
        by: What a row is: a "run", "layer", "head" or "sample", or a "config" with its mean over seeds.
        only: Families of measures. By default all but `references`, `nulls`, `structure` and `flow`, and but
            `knockouts` and `influence` until a run is verified. With `measures`, an empty list means none.
        measures: Your own, by the name of their column. Each is a function from a graph to a number.
        average_seeds: Average the attention itself over seeds first, as the paper does.
        as_seeds: Take the runs of one folder and shape that state no seed as the seeds of one model.
        layer: One layer, or several in rising order. By default, all.
        aggregate: How layers are combined, as for `Run.graph`. All runs get the same: with "auto", the mean
            if the product of any has collapsed. The column `aggregate` names it.
        combine_heads: "mean" or "max".
        residual: The weight of the identity in rollout.
        where: Only the samples whose `Run.sample_data` match, as in `{"target": 0}`.
        exact: Past 30,000 nodes, neither estimate nor leave out any measure.
        memory: The bound on the memory for one graph, in bytes or as text like "500MB". By default, 2 GB.
        executor: Where the work is done, such as a process pool or Dask's. By default, in this process.
        on_error: Called with the name and the error of a run that cannot be measured. By default it raises.
        **options: Those of the measures.

    Returns:
        A DataFrame. A measure's baseline is the column `<name>_prior`, and its spread over seeds
        `<name>_std`. A run of many graphs gives the unweighted mean over them, with a seeded 95% interval
        from `<name>_low` to `<name>_high`. An undefined value is null, and `notes` says why. `estimated`
        names the columns whose bounds come from sampled rows instead. A measure that is set against the null
        has the draws' mean `<name>_null`, their standard deviation `<name>_null_spread`, and `<name>_p`.
    """
    request = Request.of(
        by=by,
        only=only,
        measures=measures,
        average_seeds=average_seeds,
        as_seeds=as_seeds,
        layer=layer,
        aggregate=aggregate,
        combine_heads=combine_heads,
        residual=residual,
        where=where,
        exact=exact,
        memory=memory,
        **options,
    )
    return measure_runs(find_runs(runs), request, executor, on_error).table()


def measure_runs(
    handles: Sequence[RunHandle], request: Request, executor: Executor | None = None, on_error: OnError = None
) -> Measured:
    by_seed = request.average_seeds or request.by == "config"
    seeds = (
        group_seeds(handles, on_error, as_seeds=request.as_seeds)
        if by_seed
        else [(handle,) for handle in handles]
    )
    groups = [[group] if request.average_seeds else [(handle,) for handle in group] for group in seeds]
    jobs = [job for group in groups for job in group]
    request, collapses = choose_aggregate(request.on(handles), jobs, executor)
    measured = {}
    for job, rows in _measure_jobs(jobs, request, executor).items():
        if isinstance(rows, Exception):
            report_failure(str(job[0]), rows, on_error)
            continue
        measured[job] = rows
        collapsed = {collapse.layers for collapse in collapses.get(job, ())}
        for row in rows:
            if row.layers in collapsed:
                row.remarks.insert(0, COLLAPSED)
    if by_seed and not request.as_seeds:
        _remark_on_unpooled([rows for job, rows in measured.items() if len(job) == 1])
    rows_by_group = [{job: measured[job] for job in group if job in measured} for group in groups]
    return Measured(request, [rows for rows in rows_by_group if rows], collapses)


def _remark_on_unpooled(runs: Sequence[list[Row]]) -> None:
    without_seed = [rows for rows in runs if rows[0].labels["seed"] is None]
    for row in chain.from_iterable(without_seed) if len(without_seed) > 1 else ():
        row.remarks.append(NO_SEED)


def count_pieces(runs: RunSource | Iterable[RunSource], request: Request) -> int:
    """How many workers could be kept busy."""
    handles = find_runs(runs)
    if len(handles) >= cores():
        return len(handles)
    return sum(len(_pieces(request.on(handles), (handle,))) for handle in handles)


def _pieces(request: Request, handles: Job) -> list[Piece]:
    try:
        return pieces_of(request, handles, handles[0].open(request.memory))
    except AttngraphError:
        return [Piece(handles)]  # measuring it meets the same error, and reports it


def _measure_jobs(
    jobs: Sequence[Job], request: Request, executor: Executor | None
) -> dict[Job, list[Row] | Exception]:
    pieces = {job: [Piece(job)] if executor is None else _pieces(request, job) for job in jobs}
    every_piece = [piece for own in pieces.values() for piece in own]
    waiting, arrived = {job: deque(own) for job, own in pieces.items()}, {}
    results: dict[Job, dict[int, PartResult]] = {job: {} for job in jobs}
    errors: dict[Job, Exception] = {}
    for piece, result in run_jobs(partial(measure_piece, request), every_piece, executor, "measuring"):
        arrived[piece], job = result, piece.handles
        while waiting[job] and waiting[job][0] in arrived:  # in their order, and at once, to keep memory flat
            found = arrived.pop(waiting[job].popleft())
            if isinstance(found, Exception):
                errors.setdefault(job, found)
            else:
                merge_piece(results[job], found)
    return {job: errors.get(job) or finished_rows(results[job], request) for job in jobs}


def _over_seeds(group: RowsByRun, request: Request) -> list[Row]:
    means = []
    for rows in zip(*group.values(), strict=True):
        means.append(mean := mean_over_seeds(rows, request.identifiers))
        mean.labels["runs"] = sum(row.labels["runs"] for row in rows)
        if mean.labels["runs"] > 1:
            mean.labels |= {"file": None, "seed": None}
        if len({row.labels["model"] for row in rows}) > 1:  # as the folders of checkpoints are
            mean.labels["model"] = None
    return means
