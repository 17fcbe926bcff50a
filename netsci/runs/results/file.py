"""The file beside a run that keeps the results of `verify`. docs/reference/format.md describes it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from attngraph_store.hdf5.writer import write_results
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.reruns import Probes, Task
from attngraph_store.records.results import EdgeValues, ResultRecord
from attngraph_store.records.schema import SavedFile

from ... import lazy_pandas as pd
from ...formats.tables import to_json
from .beside import VERIFY_FILE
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
    write_results(record, VERIFY_FILE.path(source.path), overwrite=True)


def _or_null(value: float) -> float | None:
    return None if np.isnan(value) else value


def load_results(source: SavedFile | None) -> Verification:
    return VERIFY_FILE.load(source, _results)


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
