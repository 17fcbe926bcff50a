"""The report as a DataFrame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.errors import UndefinedError, UsageError, require_choice
from attngraph_store.jobs import run_jobs
from attngraph_store.progress import track
from attngraph_store.resources import parse_size

from ..aggregation import HEAD_RULES, require_aggregate
from ..graph import AttentionGraph
from ..measures import FAMILIES, ON_REQUEST, ONCE_VERIFIED, columns_of
from ..measures.centrality import REFERENCE_OPTIONS, reference_nodes, require_reference_limits
from ..measures.column import Column
from ..measures.recovery import THRESHOLDS
from ..run import NO_LAYERS, Run
from ..study import OnError, RunHandle, Source, find_runs, group_seeds, open_together, report_failure
from .row import Row, mean_row, measure_row, undefined_row

LEVELS = ("run", "layer", "head", "sample", "config")
SCORES = ("test_accuracy", "test_accuracy_best_val", "test_score")
_WHOLE_NUMBERS = (
    "layers",
    "heads",
    "k",
    "width",
    "epoch",
    "seed",
    "runs",
    "nodes",
    "samples",
    "layer",
    "head",
    "sample",
)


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
    `influence` once a run is verified. `without_references` removes the reference nodes first. A baseline is the column `<name>_prior`; `by="config"` gives the mean
    over seeds and `<name>_std`. With `average_seeds` the attention itself is averaged first, as in the paper.
    An undefined value is null, and `notes` says why. Past 30,000 nodes, dense attention is sampled unless
    `exact` is set, and `estimated` names the columns that have `_low` and `_high` bounds.

    A run of many graphs gives the unweighted mean over them, or over those whose `Run.sample_data` match
    `where`, as in `{"target": 0}`. `motif` names the true/false node attribute that motif recovery looks for.

    A run that cannot be measured raises its error, unless `on_error(name, error)` is given to receive it.
    """
    for what, value, choices in (
        ("level", by, LEVELS),
        ("head rule", combine_heads, HEAD_RULES),
        ("threshold", threshold, THRESHOLDS),
    ):
        require_choice(what, value, choices)
    require_aggregate(aggregate, residual)
    require_reference_limits(odds_ratio, min_excess)
    handles = find_runs(runs)
    columns, always_exact = _choose_columns(only, exact, any(handle.is_verified for handle in handles))
    request = _Request(
        by,
        columns,
        always_exact,
        layers=None if layer is None else list(layer) if isinstance(layer, Iterable) else [layer],
        graph_options={"aggregate": aggregate, "combine_heads": combine_heads, "residual": residual},
        measure_options={
            "threshold": threshold,
            "odds_ratio": odds_ratio,
            "min_excess": min_excess,
            "without_references": without_references,
            "permutations": permutations,
            "motif": motif,
        },
        where=dict(where or {}),
        memory=None if memory is None else parse_size(memory),
    )
    groups = group_seeds(handles, on_error) if average_seeds or by == "config" else [(h,) for h in handles]
    jobs = groups if average_seeds else [(handle,) for group in groups for handle in group]
    results = dict(run_jobs(request.rows, jobs, executor, "measuring runs"))
    rows: list[Row] = []
    for group in groups:
        measured = []
        for job in [group] if average_seeds else [(handle,) for handle in group]:
            result = results[job]
            if isinstance(result, Exception):
                report_failure(str(job[0]), result, on_error)
            else:
                measured.append(result)
        if by == "config":
            rows += [_over_seeds(same, request) for same in zip(*measured, strict=True)]
        else:
            rows += [row for result in measured for row in result]
    return _as_table(rows, request)


def _choose_columns(only: str | Iterable[str] | None, exact: bool, verified: bool) -> tuple[list[str], list[str]]:
    """Naming a family that has no cheap column asks for its exact values, however large the graph."""
    named = [] if only is None else only.split(",") if isinstance(only, str) else list(only)
    named = [name.strip().replace("-", "_") for name in named]
    for name in named:
        require_choice("family", name, FAMILIES)
    usual = [name for name in FAMILIES if name not in ON_REQUEST and (verified or name not in ONCE_VERIFIED)]
    families = usual if only is None else [name for name in FAMILIES if name in named]
    if not families:
        raise UsageError("no family of measures was named")
    return families, families if exact else [name for name in named if all(c.passes for c in FAMILIES[name])]


@dataclass(frozen=True)
class _Request:
    """What to measure on each run, in a form that can be sent to a worker."""

    by: str
    families: list[str]
    exact_families: list[str]
    layers: list[int] | None
    graph_options: dict[str, Any]
    measure_options: dict[str, Any]
    where: dict[str, Any]
    memory: int | None

    @property
    def columns(self) -> list[Column]:
        return columns_of(self.families)

    @property
    def identifiers(self) -> set[str]:
        return {column.name + end for column in self.columns if column.identifies for end in ("", "_prior")}

    def rows(self, handles: Sequence[RunHandle]) -> list[Row]:
        run = open_together(handles, self.memory)
        identity, rows = run._identity(), []
        scores = {name: identity.pop(name) for name in SCORES}
        method = {"average_seeds": identity["runs"] > 1, **self.graph_options, **self.measure_options}
        if method["aggregate"] != "rollout":
            method["residual"] = None
        samples = _matching_samples(run, self.where)
        identity["samples"], method["where"] = (
            len(samples),
            ", ".join(f"{k}={v}" for k, v in self.where.items()),
        )
        parts = list(self._parts(run))
        by_sample = [
            self._measure(run, [part for _, part in parts], s) for s in track(samples, "measuring graphs")
        ]
        for (labels, _), measured in zip(parts, zip(*by_sample, strict=True), strict=True):
            if self.by != "sample" and run.samples > 1:
                measured = (mean_row(measured, "graphs", self.identifiers, spread=False),)
            for sample, row in zip(samples, measured, strict=False):
                own = _sample_labels(run, sample) | row.labels if self.by == "sample" else {}
                row.labels = identity | labels | own | method
                row.values = scores | row.values
                rows.append(row)
        return rows

    def _parts(self, run: Run) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """For each row, the columns that tell it from the run's others, and the arguments of its graph."""
        if not run.layers:
            names = {"layer": ["layer", "layer_name"], "head": ["layer", "layer_name", "head"]}
            yield dict.fromkeys(["stack", *names.get(self.by, ["aggregated_layers"])]), {}
            return
        chains = [self.layers] if self.layers is not None else list(run.stacks.values())
        for chain in map(run._layer_numbers, chains):
            first = run._record.layers[chain[0]]
            stack: dict[str, Any] = {"stack": first.stack}
            if first.sequence is not None:
                stack["nodes"] = np.count_nonzero(run._record.graph.node_data["sequence"] == first.sequence)
            if self.by not in ("layer", "head"):
                yield stack | {"aggregated_layers": ",".join(map(str, chain))}, {"layer": chain}
                continue
            for layer in chain:
                labels = stack | {"layer": layer, "layer_name": run._record.layers[layer].name}
                for head in (
                    [{"head": head} for head in range(run.heads[layer])] if self.by == "head" else [{}]
                ):
                    yield labels | head, {"layer": layer} | head

    def _measure(self, run: Run, parts: Sequence[dict[str, Any]], sample: int) -> list[Row]:
        if not run.layers:
            return [undefined_row(self.columns, NO_LAYERS)]
        alone, options, rows = run._sample(sample), self.measure_options, []
        for part in parts:
            graph, removed = alone.graph(**part, **self.graph_options), {}
            if options["without_references"]:
                graph = graph.without(_references(graph, options))
                removed = {"removed_nodes": graph.provenance["removed_nodes"]}
            rows.append(measure_row(graph, self.columns, options, columns_of(self.exact_families)))
            rows[-1].values = removed | rows[-1].values
        return rows


def _references(graph: AttentionGraph, options: Mapping[str, Any]) -> Iterable[int]:
    try:
        return reference_nodes(graph, **{name: options[name] for name in REFERENCE_OPTIONS})
    except UndefinedError:
        return ()


def _matching_samples(run: Run, where: Mapping[str, Any]) -> list[int]:
    chosen, table = np.ones(run.samples, bool), run._record.graph.sample_data
    for name, value in where.items():
        if name not in table:
            raise UsageError(f"its graphs have no attribute {name!r}, only: {', '.join(table) or 'none'}")
        is_text = table[name].dtype.kind in "OU"
        chosen &= table[name] == (str(value) if is_text else pd.to_numeric(value, errors="coerce"))
    if not chosen.any():
        raise UsageError(f"none of its graphs has {', '.join(f'{k}={v}' for k, v in where.items())}")
    return np.flatnonzero(chosen).tolist()


def _sample_labels(run: Run, sample: int) -> dict[str, Any]:
    table = run._record.graph.sample_data
    attributes = {f"sample_{name}": column.item(sample) for name, column in table.items()}
    return {"sample": sample, **attributes}


def _over_seeds(rows: Sequence[Row], request: _Request) -> Row:
    mean = mean_row(rows, "runs", request.identifiers, spread=True)
    mean.labels["runs"] = sum(row.labels["runs"] for row in rows)
    if mean.labels["runs"] > 1:
        mean.labels |= {"file": None, "seed": None}
    return mean


def _as_table(rows: Sequence[Row], request: _Request) -> pd.DataFrame:
    records = [row.flat() for row in rows]
    names = list(dict.fromkeys(name for record in sorted(records, key=len, reverse=True) for name in record))
    table = pd.DataFrame.from_records(records, columns=names)
    text = {c.name + end for c in request.columns if c.kind is str for end in ("", "_prior")}
    counts = {column.name + end for column in request.columns if column.kind is int for end in ("", "_prior")}
    averaged = request.by == "config" or (
        request.by != "sample" and any(r.labels["samples"] > 1 for r in rows)
    )
    types = {name: "float64" for row in rows for name in row.values if name not in text}
    types |= dict.fromkeys(
        (*_WHOLE_NUMBERS, *(counts & request.identifiers if averaged else counts)), "Int64"
    )
    return table.astype({name: kind for name, kind in types.items() if name in table})
