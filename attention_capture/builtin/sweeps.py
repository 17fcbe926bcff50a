"""Many trainings into one folder, resumably, here or on an executor's workers."""

from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch_geometric.data import Data as PygData

from attngraph_store.hdf5.reader import StrPath
from attngraph_store.hdf5.run_file import RunFile
from attngraph_store.support.atomic import clear_leftovers, require_writable
from attngraph_store.support.errors import AttngraphError, UsageError, one_line
from attngraph_store.support.jobs import outcome_of, run_jobs
from attngraph_store.support.progress import log
from attngraph_store.support.resources import format_size

from ..devices import require_device, require_supported
from .config import LATER_OPTIONS, Config
from .datasets.dataset import Dataset
from .runs import (
    Data,
    as_data,
    capture,
    checkpoint_path,
    choose_encoding,
    dense_bytes,
    identity_of,
    remove_checkpoint,
    run_path,
)


@dataclass(frozen=True)
class Outcome:
    """What became of one run. `status` is "trained", "reused" or "failed", and `error` says why it failed."""

    path: Path
    status: str
    error: str | None = None


def sweep(
    dataset: Data | PygData | StrPath,
    configs: Iterable[Config],
    folder: StrPath,
    *,
    encoding: str = "auto",
    split: str = "test",
    at_epochs: Iterable[int] = (),
    device: str = "cpu",
    overwrite: bool = False,
    executor: Executor | None = None,
) -> list[Outcome]:
    """Train each configuration that `folder` does not hold yet. A failure does not stop the others.

    Args:
        dataset: As for `capture`.
        configs: The models and seeds, as from `grid`.
        folder: Where the run files go. One that is there is reused if its configuration and data match.
            Otherwise that run fails, and the file stays.
        encoding: As for `capture`.
        split: As for `capture`.
        at_epochs: Earlier epochs to save too, each as a run.
        device: A torch device, such as "cpu" or "cuda".
        overwrite: Train everything again.
        executor: Where the models are trained, such as a process pool or Dask's. By default, in this process.

    Returns:
        An `Outcome` for each run, with its `path`, `status` and `error`.
    """
    dataset = as_data(dataset)
    paths = {config: run_path(folder, dataset, config) for config in configs}
    at_epochs = sorted(set(at_epochs))
    if len(set(paths.values())) < len(paths):
        raise AttngraphError("two configurations would share a file name: sweep them into separate folders")
    if Path(folder).is_file():
        raise UsageError(f"{folder} is a file: name a folder for the runs")
    for path in paths.values():
        if overwrite or not path.exists():  # finished runs are reused from a read-only folder too
            require_writable(path)
    require_supported(device)
    if executor is None:  # a cluster's workers may have a device that this machine lacks
        require_device(device)
    _announce_encodings(paths, dataset, encoding)
    for config, path in paths.items():
        identity_of(config, dataset, split)  # refuses options that do not fit the data
        for stop in at_epochs:
            config.stopped_at(stop)
        if overwrite or not path.exists():
            with suppress(AttngraphError):  # each run that needs it will report the failure
                dataset.positions(*config.encoding)
    options = {"encoding": encoding, "split": split, "device": device, "overwrite": overwrite}
    job = partial(_stages, dataset, Path(folder).absolute(), options, at_epochs)
    outcomes: dict[Config, list[Outcome]] = {}
    for config, results in run_jobs(job, list(paths), executor, f"runs on {dataset.name}"):
        outcomes[config] = []
        for epoch, result in [(None, results)] if isinstance(results, Exception) else results.items():
            path = run_path(folder, dataset, config, epoch)
            if isinstance(result, Exception):
                outcomes[config].append(Outcome(path, "failed", one_line(result)))
            elif not path.exists():
                outcomes[config].append(
                    Outcome(path, "failed", "a worker saved it on a disk that is not shared")
                )
            else:
                outcomes[config].append(Outcome(path, result[0]))
                log.info("[%d/%d] %s %s, %s", len(outcomes), len(paths), result[0], path, result[1])
    return [outcome for config in paths for outcome in outcomes[config]]


def _announce_encodings(paths: dict[Config, Path], dataset: Data, encoding: str) -> None:
    switched = [config for config in paths if choose_encoding(config, dataset, encoding) == "factored"]
    if encoding != "auto" and all(choose_encoding(config, dataset, encoding) != encoding for config in paths):
        log.warning("no run is saved %s: that is a choice for DL, DLB and SAT on one graph", encoding)
    if encoding == "auto" and switched and isinstance(dataset, Dataset):
        size = format_size(max(dense_bytes(config, dataset.size) for config in switched))
        log.info(
            "saving %d of %d runs factored, as dense files would reach %s", len(switched), len(paths), size
        )


def _stages(
    dataset: Data, folder: Path, options: dict[str, Any], at_epochs: list[int], config: Config
) -> dict[int | None, tuple[str, str] | Exception]:
    """One training, saved at some epochs and at its end, which is None."""
    epochs = [*(epoch for epoch in at_epochs if epoch < config.epochs), None]
    return {
        epoch: outcome_of(partial(_capture_or_reuse, dataset, folder, options, config), epoch)
        for epoch in epochs
    }


def _capture_or_reuse(
    dataset: Data, folder: Path, options: dict[str, Any], config: Config, at_epoch: int | None
) -> tuple[str, str]:
    path = run_path(folder, dataset, config, at_epoch)
    status = "reused"
    if options["overwrite"] or not path.exists():
        try:
            capture(dataset, config, folder, at_epoch=at_epoch, **options)
            status = "trained"
        except AttngraphError:
            if options["overwrite"] or not path.exists():  # otherwise another sweep finished this run first
                raise
    file = RunFile(path)
    if status == "reused":
        _require_match(file, dataset, config.stopped_at(at_epoch), options["encoding"], options["split"])
        clear_leftovers(path)
        if at_epoch is None:
            remove_checkpoint(checkpoint_path(folder, dataset, config, options["split"]))
    provenance = file.manifest["provenance"]
    metric = provenance.get("metric", "accuracy")
    return status, f"test {metric} {provenance['scores'][f'test_{metric}']:.3f}"


def _require_match(file: RunFile, dataset: Data, config: Config, encoding: str, split: str) -> None:
    provenance, identity = file.manifest["provenance"], identity_of(config, dataset, split)
    unless_named = {name: getattr(Config, name) for name in LATER_OPTIONS}
    found, wanted = (
        {**unless_named, **each.get("config", {}), "split": each.get("split")}
        for each in (provenance, identity)
    )
    if encoding != "auto":
        found["encoding"] = next((layer["encoding"] for layer in file.manifest["layers"]), None)
        wanted["encoding"] = choose_encoding(config, dataset, encoding)
    differences = [
        f"{name} {found.get(name)}, not {value}" for name, value in wanted.items() if found.get(name) != value
    ]
    if provenance.get("data_digest") != dataset.digest:
        differences.append("other data")
    if differences:
        raise AttngraphError(
            f"the file that is there was made with {'; '.join(differences)}. It was left alone: "
            "choose another folder, or delete it to train it again"
        )
    file.check()
