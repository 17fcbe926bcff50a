"""The results of verifying a run, and the file beside the run that keeps them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.hdf5.reader import read_record
from attngraph_store.hdf5.writer import write_record
from attngraph_store.matrices.matrix import DenseMatrix, Matrix, SparseMatrix
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.schema import Layer, Record, SavedFile
from attngraph_store.support.errors import RunFileError, UndefinedError

from ..report.formats import to_json

BASELINES = ("prior", "identity")
_CLEARLY_NEARER, _MOST_MISPLACED = 0.01, 0.25


@dataclass(frozen=True)
class Verification:
    """`knockouts` has a row for each intervention, and `influence` one for each aggregate and baseline.

    True influence was measured for the nodes in `rows`. `run.graph(aggregate="influence")` is its graph.
    """

    accuracy: float
    knockouts: pd.DataFrame
    influence: pd.DataFrame
    rows: np.ndarray
    _weights: Matrix

    def __repr__(self) -> str:
        from ..report.verification import render_verification

        return render_verification(self, "text")

    def _repr_html_(self) -> str:
        from ..report.verification import render_verification

        return render_verification(self, "html")

    @property
    def nearest(self) -> str:
        """The aggregate nearest to true influence."""
        return self._distances.drop(list(BASELINES)).idxmin()

    @property
    def trusted(self) -> str | None:
        """`nearest`, if it misplaces at most a quarter of the influence and no baseline is 0.01 nearer."""
        limit = min(_MOST_MISPLACED, self._distances[list(BASELINES)].min() + _CLEARLY_NEARER)
        return self.nearest if self._distances[self.nearest] <= limit else None

    @property
    def _distances(self) -> pd.Series:
        return self.influence.set_index("aggregate").distance


def on_rows(values: np.ndarray, rows: np.ndarray) -> Matrix:
    """A square matrix whose other rows are empty."""
    size = values.shape[1]
    if len(rows) == size:
        return DenseMatrix(values[None], 0)
    return SparseMatrix.from_scipy(sparse.eye_array(size, format="csc")[:, rows] @ sparse.csr_array(values))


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
