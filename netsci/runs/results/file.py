"""The file beside a run that keeps the results of `verify`. docs/format.md describes it."""

import filecmp
import glob
import json
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from attngraph_store.hdf5.reader import read_record, read_results, results_paths
from attngraph_store.hdf5.writer import write_results
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.reruns import Probes, Task
from attngraph_store.records.results import EdgeValues, ResultRecord
from attngraph_store.records.schema import SavedFile
from attngraph_store.support.atomic import atomic_file, refuse_existing, require_writable
from attngraph_store.support.errors import AttngraphError, FileAccessError, RunFileError, UndefinedError

from ...formats.tables import to_json
from .calibration import TERMS
from .fit import Fit
from .tables import Evidence, TrueInfluence
from .verification import Verification

# The columns of each table, in order. Those that a saved row lacks are empty.
TABLES: dict[str, dict[str, type]] = {
    "knockouts": {"knockout": str, "what": str}
    | dict.fromkeys(("accuracy", "accuracy_change", "flipped", "p", "score", "score_change", "moved"), float),
    "deletion": {"ranking": str, "share": float, "samples": int}
    | dict.fromkeys(("fall", "fall_error", "flipped", "moved", "moved_error", "p"), float),
    "influence": {"aggregate": str, "distance": float, "correlation": float},
    "readout": {"aggregate": str, "distance": float, "correlation": float},
    "channels": {"layer": int, "channel": str, "weight": float, "flow": float},
}


def table(name: str, rows: Any = ()) -> pd.DataFrame:
    """One of the tables of the results, from rows that are lists or dictionaries."""
    return pd.DataFrame(list(rows), columns=list(TABLES[name])).astype(TABLES[name])


def results_path(run_path: Path) -> Path:
    """Where a run's results are written."""
    return results_paths(run_path)[0]


def saved_results_path(run_path: Path) -> Path | None:
    return next((path for path in results_paths(run_path) if path.exists()), None)


class UnusableResultsError(UndefinedError, RunFileError):
    """Results that cannot be read. What needs them has no value, and the rest of a report goes on."""


def link_run(path: Path, link: Path) -> Path:
    """Make the run at `path` appear as `link` too, so that its results can lie beside that."""
    if link.exists():
        if not (link.samefile(path) or filecmp.cmp(link, path, shallow=False)):
            raise AttngraphError(f"{link} is another run than {path}: choose another folder")
        return link
    require_writable(link)
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.symlink_to(path.resolve())
    except OSError:  # Windows and some file systems have no links
        with atomic_file(link, overwrite=False) as copy, path.open("rb") as original:
            shutil.copyfileobj(original, copy)
    return link


def require_place_for_results(source: SavedFile, *, overwrite: bool) -> None:
    """Refuse before the work. The results of an earlier run by this name are of no use, and may go."""
    path = results_path(source.path)
    try:
        require_writable(path)
    except AttngraphError as error:
        raise AttngraphError(f"{error}. Name another folder with `folder=`") from error
    _require_no_other_owner(path, source)
    if overwrite:
        return
    try:
        load_results(source)
    except UnusableResultsError:
        raise
    except UndefinedError:
        return
    refuse_existing(saved_results_path(source.path) or path)


def _require_no_other_owner(path: Path, source: SavedFile) -> None:
    """The results there may be those of a run beside this one, such as `gat.hdf5` beside `gat.h5`."""
    if not path.exists():
        return
    for other in path.parent.glob(f"{glob.escape(path.name.partition('.')[0])}*"):
        if other.suffix == ".verify" or not other.is_file() or saved_results_path(other) != path:
            continue
        try:
            verifies, owner = read_results(path).run, read_record(other).source
        except AttngraphError:
            continue
        if owner is not None and owner.digest == verifies != source.digest:
            raise AttngraphError(f"{path} holds the results of {other.name}: rename {source.path.name}")


def save_results(results: Verification, source: SavedFile) -> None:
    truth, fit, evidence = results._truth, results._fit, results._evidence
    findings = {
        "accuracy": _or_null(results.accuracy),
        "score": _or_null(results.score),
        **{name: json.loads(to_json(getattr(results, name))) for name in TABLES},
        "task": asdict(results._task),
        "chain": results._chain,
        "heads": results._heads,
        "masked_aggregate": results._masked_aggregate,
        "evidence": asdict(evidence) | {"attention_p": _or_null(evidence.attention_p)},
    }
    arrays = {"rows": results.rows, "pooled": truth.is_pooled}
    if fit is not None:
        findings["fit"] = {
            "layers": fit.layers,
            "weights": [layer.tolist() for layer in fit.weights],
            "coefficients": dict(zip(TERMS, fit.coefficients.tolist(), strict=True)),
        }
        if fit.probes is not None:
            arrays |= {f"probes/{name}": part for name, part in vars(fit.probes).items() if part is not None}
    graph = InputGraph(truth.weights.size, offsets=truth.offsets if truth.samples > 1 else None)
    record = ResultRecord(
        "verify", source.digest, graph, [EdgeValues("influence", [truth.weights])], findings, arrays
    )
    write_results(record, results_path(source.path), overwrite=True)


def _or_null(value: float) -> float | None:
    return None if np.isnan(value) else value


def load_results(source: SavedFile | None) -> Verification:
    if source is None or (path := saved_results_path(source.path)) is None:
        raise UndefinedError("the run is not verified; attngraph verify does that")
    try:
        record = read_results(path)
    except FileAccessError as error:
        raise UnusableResultsError(str(error)) from error
    except RunFileError as error:
        raise UnusableResultsError(
            f"{str(error).rpartition(': ')[0]}: delete it, or verify with `overwrite=True`"
        ) from error
    if record.run != source.digest:
        raise UndefinedError(f"{path.name} is of another run by this name, so verify it again")
    try:
        return _results(record)
    except FileAccessError as error:
        raise UnusableResultsError(str(error)) from error
    except (RunFileError, KeyError, IndexError, TypeError, ValueError) as error:
        raise UnusableResultsError(f"{path} is damaged: delete it and verify the run again") from error


def _results(record: ResultRecord) -> Verification:
    saved, arrays = record.findings, record.arrays
    [weights], rows = record.values("influence"), arrays["rows"][...]
    evidence = saved["evidence"]
    is_pooled = arrays["pooled"][...].astype(bool) if "pooled" in arrays else np.zeros(len(rows), bool)
    accuracy, score, p = np.array(
        [saved["accuracy"], saved["score"], evidence["attention_p"]], float
    ).tolist()
    return Verification(
        accuracy=accuracy,
        score=score,
        **{name: table(name, saved[name]) for name in TABLES},
        rows=rows,
        _task=Task(**saved["task"]),
        _chain=tuple(saved["chain"]),
        _heads=tuple(saved["heads"]),
        _masked_aggregate=saved["masked_aggregate"],
        _evidence=Evidence(int(evidence["rows"]), int(evidence["possible_rows"]), p),
        _truth=TrueInfluence(weights, is_pooled, record.graph.sample_bounds),
        _fit=_fit(saved["fit"], arrays) if "fit" in saved else None,
    )


def _fit(saved: Mapping[str, Any], arrays: Mapping[str, Any]) -> Fit:
    probes = None
    if "probes/groups" in arrays:
        received = arrays["probes/received"][...] if "probes/received" in arrays else None
        probes = Probes(arrays["probes/groups"][...], arrays["probes/given"][...], received)
    weights = [np.array(layer, float) for layer in saved["weights"]]
    coefficients = np.array([saved["coefficients"][term] for term in TERMS], float)
    return Fit(tuple(saved["layers"]), weights, coefficients, probes)
