"""95% intervals for means over samples."""

import numpy as np
from scipy import special

ROUNDING = 1e-6  # relative; values that differ by less are equal
# A few samples cannot show their skew, so this much is allowed for, over the fourth root of their number.
_UNSEEN_SKEW = 2.0
_LARGEST_CORRECTED_T = 3.0  # the expansion behind the correction fails in the far tail


def interval_of_mean(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each column of (samples, columns), the interval of the mean of the values that are not NaN."""
    is_known = ~np.isnan(values)
    return interval_of_totals(np.where(is_known, values, 0), is_known)


def interval_of_totals(sums: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same where each line stands for a random batch of samples, by their sums and counts.

    It is Student's interval, with each end moved out by the first Cornish-Fisher term for skew. Values that
    are all equal give none (NaN): five graphs without a sink do not show that no graph has one.
    """
    lines, samples = np.count_nonzero(counts, axis=0), counts.sum(axis=0)
    with np.errstate(all="ignore"):
        mean = sums.sum(axis=0) / samples
        residuals = sums - mean * counts
        squares = (residuals**2).sum(axis=0)
        error = np.sqrt(squares * lines / (lines - 1)) / samples
        skew, unseen = np.sqrt(lines) * (residuals**3).sum(axis=0) / squares**1.5, _UNSEEN_SKEW / lines**0.25
        t = special.stdtrit(lines - 1, 0.975)
        for_skew = (2 * np.minimum(t, _LARGEST_CORRECTED_T) ** 2 + 1) / (6 * np.sqrt(lines))
        error[(np.abs(residuals) <= ROUNDING * np.abs(mean) * counts).all(axis=0)] = np.nan
        below, above = (t + for_skew * np.maximum(side * skew, unseen) for side in (-1, 1))
        return mean - below * error, mean + above * error
