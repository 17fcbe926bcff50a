"""The results of verifying a run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from attngraph_store.matrices.matrix import DenseMatrix, Matrix, SparseMatrix
from attngraph_store.records.reruns import Task

from ..fitting.fit import Fit

BASELINES = ("prior", "identity", "uniform")
_CLEARLY_NEARER, _MOST_MISPLACED = 0.01, 0.25


@dataclass(frozen=True)
class TrueInfluence:
    """The measured rows, in a matrix over all nodes of the run. `offsets` says where its samples start.

    The row of a pooled readout lies at its sample's first node, and is marked in `is_pooled`.
    """

    weights: Matrix
    is_pooled: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(
        cls, padded: np.ndarray, nodes: np.ndarray, is_pooled: np.ndarray, offsets: np.ndarray
    ) -> "TrueInfluence":
        """`padded` has a row for each of `nodes`, over the nodes of its own sample."""
        size, values = int(offsets[-1]), padded.astype(np.float32)
        if values.shape == (size, size):
            return cls(DenseMatrix(values[None], 0), is_pooled, offsets)
        starts = offsets[offsets.searchsorted(nodes, side="right") - 1]
        rows, places = values.nonzero()
        entries = values[rows, places], (nodes[rows], starts[rows] + places)
        return cls(SparseMatrix.from_scipy(sparse.csr_array(entries, (size, size))), is_pooled, offsets)

    @cached_property
    def column_sums(self) -> np.ndarray:
        return self.weights.left_times(np.ones(self.weights.size))

    @property
    def samples(self) -> int:
        return len(self.offsets) - 1


@dataclass(frozen=True, kw_only=True)
class Results:
    """All of a `Verification` but how it is shown."""

    accuracy: float
    score: float
    knockouts: pd.DataFrame
    deletion: pd.DataFrame
    influence: pd.DataFrame
    channels: pd.DataFrame
    rows: np.ndarray
    _task: Task
    _chain: tuple[int, ...]  # the layers that product, rollout and mean were taken over
    _heads: tuple[int, ...]  # by layer
    _truth: TrueInfluence
    _fit: Fit | None

    @property
    def is_of_samples(self) -> bool:
        """Whether a prediction is about a whole sample, so that its influence is one row."""
        return self._task.of_samples

    @cached_property
    def nearest(self) -> str:
        """The aggregate nearest to true influence. `fitted` has to be 0.01 nearer than the plain ones."""
        distances = self._distances.drop(list(BASELINES), errors="ignore").fillna(np.inf)
        if "fitted" in distances:
            distances["fitted"] += _CLEARLY_NEARER
        return distances.idxmin()

    @cached_property
    def trusted(self) -> str | None:
        """`nearest`, if it misplaces at most a quarter of the influence and no baseline is 0.01 nearer."""
        limit = min(_MOST_MISPLACED, self._distances.filter(BASELINES).min() + _CLEARLY_NEARER)
        return self.nearest if self._distances[self.nearest] <= limit else None

    # A report asks for the following once for each graph, and pandas would take most of its time.

    @cached_property
    def scores_by_aggregate(self) -> dict[str, dict[str, float]]:
        return self.influence.set_index("aggregate").to_dict("index")

    @cached_property
    def worst_by_knockout(self) -> dict[str, dict[str, Any]]:
        """The row of each kind of knock-out. Of the single heads, it is that of the most needed one."""
        by_effect = self.knockouts.sort_values(
            ["accuracy_change", "flipped", "moved"], ascending=[True, False, False]
        )
        return by_effect.drop_duplicates("knockout").set_index("knockout").to_dict("index")

    def readout_influence(self, samples: np.ndarray | int) -> np.ndarray:
        """The one row of each of these samples, which are of one size. It is 0 if not measured."""
        offsets = self._truth.offsets
        size = np.max(offsets[samples + 1] - offsets[samples])
        return self._truth.column_sums[offsets[samples, None] + np.arange(size)]

    @property
    def _distances(self) -> pd.Series:
        return self.influence.set_index("aggregate").distance
