"""A study is a set of runs. Here they are found, grouped by configuration, and averaged over seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from attngraph_store.hdf5.reader import find_run_files, read_record
from attngraph_store.matrices.factored import FactoredMatrix
from attngraph_store.matrices.matrix import Matrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.priors import Prior
from attngraph_store.records.schema import Layer, Record
from attngraph_store.support.errors import AttngraphError, UsageError
from attngraph_store.support.progress import log

from .. import lazy_pandas as pd
from ..core.combining import blend
from ..core.workspace import DEFAULT_MEMORY
from .results.beside import VERIFY_FILE
from .run import Run, RunSource

OnError: TypeAlias = Callable[[str, Exception], None] | None
NO_SEED = "runs that state no seed are not pooled: if a folder's are one model's, pass `as_seeds=True`"
NO_STEPS = (
    "no model was saved at several epochs or steps: a Tracker does that for any model, and capture with "
    "`at_epochs=`. Other runs must state their `name=` and `epoch=`"
)
_SET_BY_STOPPING = ("epochs", "cosine_epochs")  # in the config of a built-in model that was saved on the way


@dataclass(frozen=True)
class RunHandle:
    """A run that can be sent to a worker, whose current folder may differ, and is opened there."""

    source: Run | Path
    folder: Path = field(default_factory=Path.cwd)

    def __str__(self) -> str:
        return str(self.source)

    @property
    def is_verified(self) -> bool:
        if not isinstance(self.source, Run):
            return VERIFY_FILE.saved_path(self.folder / self.source) is not None
        file = self.source.saved_file  # a link, if the results were kept in another folder
        return file is not None and VERIFY_FILE.saved_path(file.path) is not None

    def open(self, memory: float | str | None = None) -> Run:
        if isinstance(self.source, Run):
            return self.source.reopened(memory)
        path = self.source if Path.cwd() == self.folder else self.folder / self.source
        return Run(read_record(path), self.source, memory or DEFAULT_MEMORY)


def find_runs(sources: RunSource | Iterable[RunSource]) -> list[RunHandle]:
    """Runs as they are, and the run files that the paths name or hold, in the order given."""
    sources = [sources] if isinstance(sources, Run | str | PathLike) else list(sources)
    if not sources:
        raise UsageError("no run was given")
    # Taken together, the paths name each file once, and no results of verify.
    wanted, handles = set(find_run_files(source for source in sources if not isinstance(source, Run))), []
    for source in sources:
        if isinstance(source, Run):
            handles.append(RunHandle(source))
        else:
            files = [file for file in find_run_files([source]) if file in wanted]
            wanted.difference_update(files)
            handles += map(RunHandle, files)
    return handles


def group_seeds(
    handles: Iterable[RunHandle], on_error: OnError = None, *, as_seeds: bool = False
) -> list[tuple[RunHandle, ...]]:
    """The seeds of each model. A seed that comes twice would shrink the spread, so it is refused.

    A run that states no seed stands alone, unless `as_seeds` puts it with those like it in its folder.
    """
    groups: dict[object, dict[object, RunHandle]] = {}
    for handle in handles:
        try:
            run = handle.open()
            seed = run.seed
            key: object = handle
            if seed is not None:
                key = _configuration_key(run), run.heads, _model_of(run)
            elif as_seeds:
                key = _configuration_key(run), run.heads, run.size, run.path and run.path.parent
            group = groups.setdefault(key, {})
            if group.setdefault(handle if seed is None else seed, handle) is not handle:
                raise AttngraphError(
                    f"{handle} has the configuration and seed of {group[seed]}: leave one out"
                )
        except AttngraphError as error:
            report_failure(str(handle), error, on_error)
    return [
        tuple(group[seed] for seed in sorted(group, key=lambda seed: seed if isinstance(seed, int) else 0))
        for group in groups.values()
    ]


def group_steps(handles: Iterable[RunHandle]) -> list[tuple[RunHandle, ...]]:
    """The runs of each training, in rising epochs. Those that state no seed must share their folder."""
    trainings: dict[object, dict[int, RunHandle]] = {}
    for handle in handles:
        run = handle.open()
        if (epoch := run.provenance.get("epoch")) is None:
            raise UsageError(f"{handle} does not state its step: save it with `epoch=`, or with a Tracker")
        seed = run.seed if run.seed is not None else run.path and run.path.parent
        steps = trainings.setdefault((_training_key(run), run.heads, _model_of(run), seed), {})
        if steps.setdefault(epoch, handle) is not handle:
            raise UsageError(
                f"{handle} has the configuration, seed and step of {steps[epoch]}: leave one out"
            )
    return [tuple(steps[epoch] for epoch in sorted(steps)) for steps in trainings.values()]


def same_samples(runs: Sequence[Run]) -> bool:
    """Whether the runs hold the same samples in one order, as far as their files tell."""

    def marks(graph: InputGraph) -> list[pd.Series]:
        of_nodes = graph.names, graph.node_data.get("token_id"), graph.recorded_rows
        of_samples = graph.sample_bounds, graph.sample_data.get("index"), graph.sample_data.get("target")
        edges = (
            None if graph.edges is None else np.sort(graph.size * graph.edges[0].astype(int) + graph.edges[1])
        )
        return [pd.Series(column) for column in (*of_nodes, *of_samples, edges)]

    first = marks(runs[0].input_graph)
    return all(all(map(pd.Series.equals, first, marks(run.input_graph))) for run in runs[1:])


def open_together(handles: Sequence[RunHandle], memory: float | str | None) -> Run:
    """One run, or the average of several."""
    runs = [handle.open(memory) for handle in handles]
    return runs[0] if len(runs) == 1 else average_runs(runs)


def report_failure(name: str, error: Exception, on_error: OnError) -> None:
    if on_error is None:
        raise error
    on_error(name, error)


def _configuration_key(run: Run) -> tuple[object, ...]:
    """Equal for runs that state the same of themselves, but for their seed."""
    config = run.provenance.get("config", {})
    return _training_key(run), run.provenance.get("epoch"), *map(config.get, _SET_BY_STOPPING)


def _training_key(run: Run) -> tuple[object, ...]:
    """The same, but for their epoch too."""
    provenance = run.provenance
    config = {
        name: value for name, value in provenance.get("config", {}).items() if name not in _SET_BY_STOPPING
    }
    options = {**config, **run.settings}.items()
    stated = frozenset((name, value) for name, value in options if value is not None and name != "seed")
    held = _layers_held(run), provenance.get("queries") or _rows_held(run)  # its texts may differ in length
    return stated, held, *(provenance.get(part) for part in ("name", "dataset", "data_digest", "split"))


def require_one_part(runs: Sequence[Run]) -> None:
    for run in runs[1:]:
        if (_layers_held(run), _rows_held(run)) != (_layers_held(runs[0]), _rows_held(runs[0])):
            one, other = (f"{each.path or each} has {each.part or 'all'}" for each in (runs[0], run))
            if run.part == runs[0].part:
                differing = "rows" if _layers_held(run) == _layers_held(runs[0]) else "heads"
                other = f"{run.path or run} has as many, but other {differing}"
            raise UsageError(f"these runs hold different parts of the attention: {one}, and {other}")


def warn_of_parts(*runs: Run) -> None:
    """For a result that has no notes, lest its "best head" or "no layer" be read as the whole model's."""
    for part in dict.fromkeys(run.part for run in runs if run.part):
        log.warning("only a part was recorded, and this is of that part: %s", part)


def _layers_held(run: Run) -> tuple[object, ...]:
    """Empty if the run has all layers and heads."""
    lacks_any = any(layer.missing_heads for layer in run.stored_layers)
    return tuple(run.recorded.items()) if lacks_any else ()


def _rows_held(run: Run) -> bytes | None:
    rows = run.input_graph.recorded_rows
    return None if rows is None else rows.tobytes()


def _model_of(run: Run) -> str | None:
    """Where a model has a name, its `model` may be the folder of each checkpoint."""
    return run.provenance.get("name", run.provenance.get("model"))


def average_runs(runs: RunSource | Iterable[RunSource]) -> Run:
    """The mean attention, head by head, of one model's runs. This is how the paper combines seeds.

    Args:
        runs: Files, folders or open runs that differ in nothing but their seed.

    Returns:
        A `Run` whose scores are averaged too. Node attributes that differ, such as the split, are dropped.
    """
    handles = find_runs(runs)
    runs = [handle.open() for handle in handles]
    require_one_part(runs)
    if len({_configuration_key(run) for run in runs}) > 1:
        raise UsageError("only runs that differ in nothing but their seed can be averaged")
    group_seeds(handles)  # refuses a seed that comes twice
    graph = _common_graph([run.input_graph for run in runs])
    if len({run.heads for run in runs}) > 1:
        raise UsageError("runs with different numbers of layers or heads cannot be averaged")
    layers = [_mean_layer(same, graph) for same in zip(*(run.stored_layers for run in runs), strict=True)]
    provenances = [run.provenance for run in runs]
    provenance = _common(provenances)
    for table in ("config", "settings"):
        provenance[table] = _common([part.get(table, {}) for part in provenances])
    provenance["averaged_seeds"] = [run.seed for run in runs]
    provenance["scores"] = _means([part.get("scores", {}) for part in provenances])
    if "logged" in provenances[0]:
        provenance["logged"] = _means([part.get("logged", {}) for part in provenances])
    return Run(Record(graph, layers, provenance), memory=runs[0].memory)


def _means(tables: Sequence[dict[str, Any]]) -> dict[str, float]:
    known = [name for name in tables[0] if all(each.get(name) is not None for each in tables)]
    return {name: float(np.mean([each[name] for each in tables])) for name in known}


def _common(tables: Sequence[Any]) -> dict[str, Any]:
    def same(one: Any, other: Any) -> bool:
        if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
            return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")
        return type(one) is type(other) and one == other

    return {name: value for name, value in tables[0].items() if all(same(value, t.get(name)) for t in tables)}


def _common_graph(graphs: Sequence[InputGraph]) -> InputGraph:
    shapes = [
        {part: getattr(graph, part) for part in ("size", "edges", "direction", "offsets")} for graph in graphs
    ]
    differing = shapes[0].keys() - _common(shapes).keys()
    if "offsets" in differing:
        raise UsageError(
            'these runs hold different graphs: to save the same ones, capture with `split="all"`'
        )
    names = [graph.node_data["name"] for graph in graphs if "name" in graph.node_data]
    if not differing and any(not np.array_equal(each, names[0]) for each in names):
        differing = {"their nodes' names"}
    if differing:
        raise UsageError(f"these runs are not on one graph: they differ in {' and '.join(sorted(differing))}")
    tables = {
        name: _common([getattr(graph, name) for graph in graphs]) for name in ("node_data", "sample_data")
    }
    return replace(graphs[0], node_data=tables["node_data"], sample_data=tables["sample_data"])


def _mean_layer(layers: Sequence[Layer], graph: InputGraph) -> Layer:
    def on_graph(head: Matrix) -> Matrix:
        return head.using(graph.hops) if isinstance(head, FactoredMatrix) and head.bias else head

    heads = [
        blend([on_graph(head) for head in same]) for same in zip(*(lay.heads for lay in layers), strict=True)
    ]
    prior = layers[0].prior
    if prior.kind in ("hops", "stored") or any(layer.prior.kind != prior.kind for layer in layers):
        by_head = list(zip(*(layer.prior.matrices(layer.heads, graph) for layer in layers), strict=True))
        means = {same: blend(same) for same in by_head}  # heads that shared a prior still do
        assumed = any(layer.prior.assumed for layer in layers)
        prior = Prior("stored", heads=[means[same] for same in by_head], assumed=assumed)
    return replace(layers[0], heads=heads, prior=prior)
