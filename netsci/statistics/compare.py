"""`compare`: do two models differ by more than their seeds do?"""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.support.errors import UndefinedError, UsageError
from attngraph_store.support.progress import log, track

from ..catalog import AUTO, FAMILIES
from ..measures import columns_of
from ..measures.own import OwnMeasures
from ..measuring.metrics import metrics
from ..runs.run import Run, listed_layers
from ..runs.study import RunSource, find_runs, group_seeds
from .comparison import Comparison
from .distance import distances, normalised_rows
from .groups import group_names, listed_groups, require_one_graph
from .significance import differences, distance_p, mean_distance

_SCORES = ("test_score", "test_accuracy_best_val")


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

    Args:
        first: A run, or one model's runs over seeds, as files, a folder or `Run`s.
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
    table = metrics(runs, only=only, measures=measures, executor=executor, **choices)
    if len(table) > len(runs):
        raise UsageError("these runs have several chains of layers: choose the layers of one")
    choices["aggregate"] = aggregate = table["aggregate"][0]
    seeds = np.array([_seed_and_split(run) for run in runs], object)
    paired = (
        counts[0] == counts[1] and seeds[: counts[0]].tolist() == seeds[counts[0] :].tolist() and all(seeds)
    )
    between, within, p, note = np.nan, (np.nan, np.nan), np.nan, ""
    try:
        apart = _graph_distances(runs, seeds, choices)
        one, other = np.split(np.arange(len(runs)), [counts[0]])
        between, p = mean_distance(apart, one, other), distance_p(apart, counts[0], paired=paired)
        within = mean_distance(apart, one, one), mean_distance(apart, other, other)
    except UndefinedError as reason:
        note = str(reason)
    one_name, other_name = group_names([group[0] for group in groups])
    metric, found = (
        runs[0].labels()["metric"],
        _differences(table, counts[0], paired, measures or {}),
    )
    names = one_name, other_name
    return Comparison(names, counts, paired, metric, found, between, within, p, note, aggregate)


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


def _graph_distances(runs: Sequence[Run], seeds: np.ndarray, choices: dict[str, Any]) -> np.ndarray:
    if any(run.samples > 1 for run in runs):
        raise UndefinedError("the distance between graphs is measured for runs of one graph only")
    apart = distances([normalised_rows(run.graph(**choices)) for run in track(runs, "reading runs")])
    if len(runs) > 2:  # runs of one seed share a split and may share their first weights, so they lie closer
        apart[(seeds[:, None] == seeds) & (seeds != "")] = np.nan
    np.fill_diagonal(apart, np.nan)
    return apart


def _differences(table: pd.DataFrame, first: int, paired: bool, own: Iterable[str]) -> pd.DataFrame:
    of_attention = [
        column.name
        for column in columns_of(FAMILIES)
        if column.name in table and not column.identifies and not column.of_input and column.shown != "never"
    ]
    is_second, parts = np.arange(len(table)) >= first, []
    for names in (*([score] for score in _SCORES), [*of_attention, *own]):  # each is adjusted on its own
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
