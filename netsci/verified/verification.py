"""The results of `verify` as users get them, and the file beside the run that keeps them."""

import json
from pathlib import Path

import pandas as pd

from attngraph_store.hdf5.reader import read_record
from attngraph_store.hdf5.writer import write_record
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.schema import Layer, Record, SavedFile
from attngraph_store.support.errors import RunFileError, UndefinedError

from ..formats.tables import to_json
from .pages import render_verification
from .results import Results


class Verification(Results):
    """What `verify` found. `run.graph(aggregate="influence")` is the graph of its true influence.

    Attributes:
        accuracy: The model's test accuracy with nothing knocked out.
        knockouts: A table with a row for each intervention.
        influence: A table with a row for each aggregate and baseline, scored against true influence.
        rows: The nodes for which true influence was measured.
    """

    def __repr__(self) -> str:
        return render_verification(self, "text")

    def _repr_html_(self) -> str:
        return render_verification(self, "html")


def results_path(run_path: Path) -> Path:
    return run_path.with_suffix(".verify")


def save_results(results: Verification, source: SavedFile, *, overwrite: bool) -> None:
    tables = {name: json.loads(to_json(getattr(results, name))) for name in ("knockouts", "influence")}
    provenance = {"verifies": source.digest, "accuracy": results.accuracy, **tables}
    layer = Layer("influence", [results._weights])
    record = Record(InputGraph(results._weights.size), [layer], provenance, {"rows": results.rows})
    write_record(record, results_path(source.path), overwrite=overwrite)


def load_results(source: SavedFile | None) -> Verification:
    if source is None or not (path := results_path(source.path)).exists():
        raise UndefinedError("the run is not verified; attngraph verify does that")
    try:
        record = read_record(path)
    except RunFileError as error:
        raise RunFileError(
            f"{str(error).partition(': ')[0]}: delete it, or verify with --overwrite"
        ) from error
    saved = record.provenance
    if saved.get("verifies") != source.digest:
        raise UndefinedError(f"{path.name} is of another run by this name, so verify it again")
    try:
        knockouts = pd.DataFrame(saved["knockouts"]).astype({"p": float})
        influence = pd.DataFrame(saved["influence"]).astype({"distance": float, "correlation": float})
        [weights] = record.layers[0].heads
        return Verification(saved["accuracy"], knockouts, influence, record.arrays["rows"][...], weights)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise RunFileError(f"{path} is damaged: delete it and verify the run again") from error
