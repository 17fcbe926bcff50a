"""`compare`: do two models differ by more than their seeds do?"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import log

from ..catalog import AUTO, FAMILIES
from ..measures import columns_of
from ..measures.own import OwnMeasures
from ..measuring.metrics import metrics
from ..runs.collapse import few_samples
from ..runs.run import Run, listed_layers
from ..runs.study import RunSource, find_runs, group_seeds, same_samples, warn_of_parts
from .by_sample import distance_by_sample, rows_by_sample, some_pairs
from .comparison import Comparison
from .distance import distances
from .groups import group_names, listed_groups, require_one_graph
from .significance import changes_between, differences, distance_p, mean_changes, mean_distance

_SCORES = ("test_score", "test_accuracy_best_val")
_MOST_SAMPLES = 200  # on which the seeds' distances are taken


def compare(
    first: RunSource | Iterable[RunSource],
    second: RunSource | Iterable[RunSource],
    *,
    as_seeds: bool = False,
    only: str | Iterable[str] | None = None,
    measures: OwnMeasures | None = None,
    layer: int | Iterable[int] | None = None,
    aggregate: str = AUTO,
    memory: float | str | None = None,
    executor: Executor | None = None,
) -> Comparison:
    """Test whether two models on one graph differ by more than their seeds do.

    Two single runs that saw the same samples, such as two checkpoints, are paired sample by sample instead.
    Intervals and p then tell what these two sets of weights would do on more such samples. They do not tell
    whether another seed would show the same.

    Args:
        first: A run, or one model's runs over seeds, as files, a folder or open runs.
        second: The same for the other model. Runs that share seed and split are paired.
        as_seeds: Take the runs of one folder and shape that state no seed as the seeds of one model.
        only: Families of measures, as for `metrics`.
        measures: Your own, as for `metrics`.
        layer: One layer, or several in rising order. By default, all.
        aggregate: How layers are combined, as for `metrics`. Both sides get the same.
        memory: The bound on the memory for one graph. By default, 2 GB.
        executor: Where the runs are measured. By default, in this process.

    Returns:
        A `Comparison`, which prints as a table with a verdict.
    """
    groups = _on_shared_splits([_one_model(side, as_seeds, memory) for side in (first, second)])
    runs, counts = [*groups[0], *groups[1]], (len(groups[0]), len(groups[1]))
    require_one_graph(runs)
    digests = [run.saved_file.digest if run.saved_file else id(run.stored_layers) for run in runs]
    for run, digest in zip(runs, digests, strict=True):
        if (same := runs[digests.index(digest)]) is not run:
            raise UsageError(f"the same run is given twice, as {same.path or same} and {run.path or run}")
    choices: dict[str, Any] = {
        "layer": None if layer is None else listed_layers(layer),
        "aggregate": aggregate,
    }
    by_sample = len(runs) == 2 and runs[0].samples > 1 and same_samples(runs)
    by = "sample" if by_sample else "run"
    table = metrics(runs, by=by, only=only, measures=measures, executor=executor, permutations=0, **choices)
    if len(table) > sum(run.samples if by_sample else 1 for run in runs):
        raise UsageError("these runs have several chains of layers: choose the layers of one")
    choices["aggregate"] = table["aggregate"][0]
    if layer is None and len({tuple(run.recorded) for run in runs}) == 1 and len(runs[0].recorded) == 1:
        choices["layer"] = list(runs[0].recorded)  # by name, a lone layer may lack heads or rows
    warn_of_parts(runs[0])
    one_name, other_name = group_names([group[0] for group in groups])
    nothing_known = Comparison(
        names=(one_name, other_name),
        runs=counts,
        paired=by_sample,
        metric=runs[0].labels()["metric"],
        differences=pd.DataFrame(),
        between=np.nan,
        within=(np.nan, np.nan),
        distance_p=np.nan,
        note="",
        aggregate=choices["aggregate"],
    )
    of_attention = list(dict.fromkeys([*_built_in_measures(table), *(measures or ())]))
    return (_over_samples if by_sample else _over_seeds)(nothing_known, runs, table, of_attention, choices)


def _over_seeds(
    result: Comparison, runs: Sequence[Run], table: pd.DataFrame, measures: list[str], choices: dict[str, Any]
) -> Comparison:
    seeds, first = np.array([_seed_and_split(run) for run in runs], object), result.runs[0]
    paired = seeds[:first].tolist() == seeds[first:].tolist() and all(seeds)
    found = _differences(table, first, paired, [*([score] for score in _SCORES), measures])
    result = replace(result, paired=paired, differences=found)
    try:
        apart = _graph_distances(runs, seeds, choices)
        of_priors = _mean_distances([runs[0], runs[first]], choices, prior=True)[0, 1]
    except UndefinedError as reason:
        return replace(result, note=str(reason))
    one, other = np.split(np.arange(len(runs)), [first])
    return replace(
        result,
        between=mean_distance(apart, one, other),
        between_prior=float(of_priors),
        within=(mean_distance(apart, one, one), mean_distance(apart, other, other)),
        distance_p=distance_p(apart, first, paired=paired),
    )


def _over_samples(
    result: Comparison, runs: Sequence[Run], table: pd.DataFrame, measures: list[str], choices: dict[str, Any]
) -> Comparison:
    """`table` has the first run's samples, and then the second's."""
    is_second = table.duplicated("sample")
    samples = np.sort(table["sample"][is_second].to_numpy(int))
    first, second = (
        table[side].set_index("sample").loc[samples, measures].astype(float)
        for side in (~is_second, is_second)
    )
    is_pair = first.notna() & second.notna()
    first, second = (side.where(is_pair).loc[:, is_pair.any()] for side in (first, second))
    changes = changes_between(first.to_numpy(), second.to_numpy())
    described = pd.DataFrame({"runs": 2, "first": first.mean(), "second": second.mean()})
    found = described.rename_axis("measure").reset_index().join(mean_changes(changes))
    scores = _differences(pd.DataFrame([run.labels() for run in runs]), 1, True, [[s] for s in _SCORES])
    found["samples"] = pd.array(first.count(), "Int64")
    if len(scores):
        found = pd.concat([scores, found], ignore_index=True)
    result = replace(result, samples=len(samples), differences=found)
    try:
        between, interval, p = distance_by_sample(some_pairs(runs, samples, choices), changes)
    except UndefinedError as reason:
        return replace(result, note=str(reason))
    return replace(result, between=between, between_interval=interval, distance_p=p)


def _one_model(
    sources: RunSource | Iterable[RunSource], as_seeds: bool, memory: float | str | None
) -> list[Run]:
    groups = group_seeds(find_runs(sources), as_seeds=as_seeds)
    if len(groups) > 1:
        names = listed_groups(groups)
        raise UsageError(f"a side must be the seeds of one model, and one has {len(groups)}: {names}")
    return [handle.open(memory) for handle in groups[0]]


def _on_shared_splits(groups: list[list[Run]]) -> list[list[Run]]:
    """A missing seed should not end the pairing, so its partner is left out."""
    first, second = ({_seed_and_split(run) for run in group} for group in groups)
    shared = (first & second) - {""}
    if len(shared) < max(2, min(map(len, groups)) / 2):
        return groups
    if alone := [str(r.path or r) for group in groups for r in group if _seed_and_split(r) not in shared]:
        log.warning("left out, as the other model lacks their seeds: %s", ", ".join(alone))
    return [[run for run in group if _seed_and_split(run) in shared] for group in groups]


def _seed_and_split(run: Run) -> str:
    """Empty if the run states no seed."""
    graph, seed = run.input_graph, run.labels()["seed"]
    split = graph.node_data.get("split", graph.sample_data.get("index", np.empty(0)))
    return "" if seed is None else f"{seed} {split.tolist()}"


def _mean_distances(runs: Sequence[Run], choices: dict[str, Any], *, prior: bool = False) -> np.ndarray:
    if any(run.samples > 1 for run in runs) and not same_samples(runs):
        raise UndefinedError("the runs hold different samples, and a distance is between graphs on one input")
    samples = runs[0].samples_with(np.arange(runs[0].samples), choices["aggregate"])
    few = few_samples(samples, runs[0].input_graph.sample_sizes, _MOST_SAMPLES)
    return np.mean([distances(rows) for rows in rows_by_sample(runs, few, choices, prior=prior)], axis=0)


def _graph_distances(runs: Sequence[Run], seeds: np.ndarray, choices: dict[str, Any]) -> np.ndarray:
    apart = _mean_distances(runs, choices)
    if len(runs) > 2:  # runs of one seed share a split and may share their first weights, so they lie closer
        apart[(seeds[:, None] == seeds) & (seeds != "")] = np.nan
    np.fill_diagonal(apart, np.nan)
    return apart


def _built_in_measures(table: pd.DataFrame) -> list[str]:
    return [
        column.name
        for column in columns_of(FAMILIES)
        if column.name in table and not column.identifies and not column.of_input and column.shown != "never"
    ]


def _differences(table: pd.DataFrame, first: int, paired: bool, sets: Sequence[list[str]]) -> pd.DataFrame:
    """Each set of columns is adjusted on its own."""
    is_second, parts = np.arange(len(table)) >= first, []
    for names in sets:
        values = pd.DataFrame(table[names].to_numpy(float, na_value=np.nan), columns=names)
        values = values.loc[:, values[is_second].notna().any() & values[~is_second].notna().any()]
        sides = {
            "runs": values.count(),
            "first": values[~is_second].mean(),
            "second": values[is_second].mean(),
        }
        described = pd.DataFrame(sides).rename_axis("measure").reset_index()
        parts.append(described.join(differences(values.to_numpy(), is_second, paired=paired)))
    return pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
