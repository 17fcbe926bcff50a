"""The results of verifying a run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from attngraph_store.matrices.matrix import DenseMatrix, Matrix, SparseMatrix
from attngraph_store.records.reruns import Task

from ... import lazy_pandas as pd
from .fit import Fit

BASELINES = ("prior", "identity", "uniform", "prior_fitted")
CLEARLY_NEARER, MOST_MISPLACED = 0.01, 0.25
_LEVEL, _NORMAL_QUANTILE = 0.05, 1.645  # of a one-sided test
_UNMOVED = 1e-6  # of the outputs' length, which is rounding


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
    ) -> TrueInfluence:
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


@dataclass(frozen=True)
class Evidence:
    """What the verdicts on node-to-node influence rest on: `rows` of `possible_rows` were scored.

    `attention_p` is the chance of so much nearer a fit with learned attention, if the prior did as well.
    """

    rows: int
    possible_rows: int
    attention_p: float

    @property
    def margin(self) -> float:
        """How far below `MOST_MISPLACED` the mean of these rows must be, to show that all rows' mean is.

        Shares with a mean m have a variance of at most m (1 - m), however they are spread. That
        is the variance of a count, so half a row is added, as usual where a normal curve stands for one.
        """
        unmeasured = (self.possible_rows - self.rows) / max(1, self.possible_rows - 1)
        error = (MOST_MISPLACED * (1 - MOST_MISPLACED) / self.rows) ** 0.5
        return (_NORMAL_QUANTILE * error + 0.5 / self.rows) * unmeasured**0.5


@dataclass(frozen=True, kw_only=True)
class Results:
    """All of a `Verification` but how it is shown."""

    accuracy: float
    score: float
    knockouts: pd.DataFrame
    deletion: pd.DataFrame
    influence: pd.DataFrame
    readout: pd.DataFrame
    channels: pd.DataFrame
    rows: np.ndarray
    _task: Task
    _chain: tuple[int, ...]  # the layers that product, rollout and mean were taken over
    _heads: tuple[int, ...]  # by layer
    _masked_aggregate: str  # whose reference nodes were masked
    _evidence: Evidence
    _truth: TrueInfluence
    _fit: Fit | None

    @property
    def is_of_samples(self) -> bool:
        """Whether a prediction is about a whole sample, so that its influence is one row."""
        return self._task.of_samples

    @cached_property
    def nearest(self) -> str | None:
        """The aggregate nearest to node-to-node influence, or None if that was not measured.

        `fitted` has to be 0.01 nearer than the plain ones.
        """
        distances = self._distances.drop(list(BASELINES), errors="ignore")
        if "fitted" in distances:
            distances["fitted"] += CLEARLY_NEARER
        return distances.idxmin() if len(distances) else None

    @cached_property
    def trusted(self) -> str | None:
        """`nearest`, if the rows show that it misplaces at most a quarter, and no baseline is 0.01 nearer."""
        if self.nearest is None:
            return None
        baseline = self._distances.filter(BASELINES).min()
        limit = min(MOST_MISPLACED - self._evidence.margin, baseline + CLEARLY_NEARER)
        return self.nearest if self._distances[self.nearest] <= limit else None

    @cached_property
    def attention_adds(self) -> bool | None:
        """Whether learned attention is shown to bring the fit nearer than the prior in every head's place.

        The gain must be 0.01 or more and have a p of at most 0.05. It is None if there are not both fits.
        """
        if "prior_fitted" not in self._distances:
            return None
        is_clear = self._gain >= CLEARLY_NEARER and self._evidence.attention_p <= _LEVEL
        return bool(is_clear and not self._ignores_attention)

    @property
    def _gain(self) -> float:
        return self._distances["prior_fitted"] - self._distances["fitted"]

    @property
    def _ignores_attention(self) -> bool:
        """Attention that the model does not use may still resemble its influence, and so help the fit."""
        return self.worst_by_knockout["prior"]["moved"] < _UNMOVED

    @property
    def why_unmeasured(self) -> str:
        """Why there is no node-to-node influence, where there is none."""
        if not self.is_of_samples or self._evidence.possible_rows:
            return "no prediction has a gradient"
        if self._fit is not None:
            return "these older results hold only the readout's row, so verify the run again"
        return "verify measured only the readout's row, and found no last node states before the readout"

    @property
    def has_fitted_graph(self) -> bool:
        """False also for an older fit to readouts alone, which says nothing of node on node."""
        return self._fit is not None and self._evidence.rows > 0

    @cached_property
    def scope(self) -> dict[str, str]:
        """The `layers` that the plain aggregates were scored on, the `aggregate` whose reference nodes were
        masked, and the part of the `split` that the accuracy is on."""
        layers = ",".join(map(str, self._chain))
        return {"layers": layers, "aggregate": self._masked_aggregate, "split": self._task.scored or "all"}

    # A report asks for the following once for each graph, and pandas would take most of its time.

    @cached_property
    def scores_by_aggregate(self) -> dict[str, dict[str, float]]:
        return self.influence.set_index("aggregate").to_dict("index")

    @cached_property
    def readout_by_aggregate(self) -> dict[str, dict[str, float]]:
        return self.readout.set_index("aggregate").to_dict("index")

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
        return self.influence.set_index("aggregate").distance.dropna()
