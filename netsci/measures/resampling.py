"""Seeded bootstrap intervals for means over samples."""

from functools import lru_cache

import numpy as np
from scipy import special

DRAWS = 1000


def interval_of_mean(values: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """For each column of (samples, columns), a 95% interval of the mean of the values that are not NaN."""
    is_known = ~np.isnan(values)
    return interval_of_totals(np.where(is_known, values, 0), is_known, seed)


def interval_of_totals(sums: np.ndarray, counts: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The same where each line stands for a random batch of samples, by their sums and counts."""
    return percentiles(resampled_means(sums, counts, seed), np.count_nonzero(counts, axis=0))


def resampled_means(sums: np.ndarray, counts: np.ndarray, seed: int) -> np.ndarray:
    """(columns, DRAWS): the mean when the lines are drawn with replacement. NaN if a draw has no value."""
    times = _times_drawn(len(sums), seed)
    with np.errstate(invalid="ignore"):
        return (sums.T @ times) / (counts.T.astype(np.float64) @ times)


def percentiles(draws: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each line's 95% interval, or NaN with fewer than two `samples`.

    The plain percentiles are too narrow on few samples. They are moved out as far as Student's t would be.
    """
    degrees = np.maximum(samples - 1, 1)
    tail = special.ndtr(np.sqrt((degrees + 1) / degrees) * special.stdtrit(degrees, 0.025))
    ordered, known = np.sort(draws, axis=1), np.count_nonzero(~np.isnan(draws), axis=1)
    cut, lines = (tail * known).astype(int), np.arange(len(draws))
    low, high = ordered[lines, cut], ordered[lines, known - 1 - cut]
    return np.where(samples > 1, low, np.nan), np.where(samples > 1, high, np.nan)


@lru_cache(maxsize=1)  # all heads of a run share it
def _times_drawn(lines: int, seed: int) -> np.ndarray:
    chances = np.full(lines, 1 / lines)
    return np.random.default_rng(seed).multinomial(lines, chances, DRAWS).T.astype(np.float64)
