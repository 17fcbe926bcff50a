"""The results of verifying a run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.matrices.matrix import DenseMatrix, Matrix, SparseMatrix

BASELINES = ("prior", "identity")
_CLEARLY_NEARER, _MOST_MISPLACED = 0.01, 0.25


@dataclass(frozen=True)
class Results:
    """All of a `Verification` but how it is shown."""

    accuracy: float
    knockouts: pd.DataFrame
    influence: pd.DataFrame
    rows: np.ndarray
    _weights: Matrix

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
