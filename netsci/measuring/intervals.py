"""Intervals for means over samples, in memory that does not grow with the samples.

The samples are dealt at random into batches, whose totals give the spread. With few samples each is a batch
of its own.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ..measures.confidence import interval_of_totals

_MOST_BATCHES, _SEED = 128, 0


def batch_of_each(samples: int) -> np.ndarray:
    return np.random.default_rng(_SEED).permutation(samples) % _MOST_BATCHES


class BatchTotals:
    """Each column's sum and count in each batch."""

    def __init__(self, samples: int) -> None:
        self._batches = min(samples, _MOST_BATCHES)
        self._totals: dict[str, np.ndarray] = {}

    def add(self, name: str, values: Sequence[float | None], batches: np.ndarray) -> None:
        numbers = np.array(values, float)
        is_known = ~np.isnan(numbers)
        if is_known.any():
            parts = np.where(is_known, numbers, 0), is_known
            self._add_totals(name, np.array([np.bincount(batches, part, self._batches) for part in parts]))

    def merge(self, other: "BatchTotals") -> None:
        for name, totals in other._totals.items():
            self._add_totals(name, totals)

    def _add_totals(self, name: str, totals: np.ndarray) -> None:
        self._totals[name] = self._totals.get(name, 0) + totals

    def intervals(self, means: Mapping[str, float]) -> dict[str, tuple[float | None, float | None]]:
        """For those of the columns that have a value in two batches or more. None where it never varies."""
        names = [n for n in means if n in self._totals and np.count_nonzero(self._totals[n][1]) > 1]
        if not names:
            return {}
        sums, counts = np.stack([self._totals[name] for name in names], axis=-1)
        # Rounded, so that the last digits do not depend on how the samples were shared among workers.
        ends = np.array(interval_of_totals(sums, counts), np.float32).T.tolist()
        found: dict[str, tuple[float | None, float | None]] = {}
        for name, (low, high) in zip(names, ends, strict=True):
            # A prior follows from the input, so samples that are alike do fix it.
            constant = means[name] if name.endswith("_prior") else None
            found[name] = (constant, constant) if np.isnan(low) else (low, high)
        return found
