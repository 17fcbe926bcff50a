"""Tests over seeds: of a difference in one number, and of a difference between whole graphs."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

LEVEL = 0.05
_ROUNDING, _PERMUTATIONS = 1e-6, 1999


@dataclass(frozen=True)
class Difference:
    """Second minus first, with a 95% interval. That and `p` need two seeds on each side."""

    difference: float
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan


def difference_of(first: np.ndarray, second: np.ndarray, *, paired: bool) -> Difference:
    """Student's t on the pairs, or else Welch's. NaN values are left out."""
    from scipy import stats

    if paired:
        complete = ~np.isnan(first) & ~np.isnan(second)
        first, second = first[complete], second[complete]
    else:
        first, second = first[~np.isnan(first)], second[~np.isnan(second)]
    if not len(first) or not len(second):
        return Difference(np.nan)
    change = float(second.mean() - first.mean())
    if min(len(first), len(second)) < 2:
        return Difference(change)
    rounding = _ROUNDING * max(np.abs(first).max(), np.abs(second).max())
    if (np.ptp(second - first) if paired else np.ptp(first) + np.ptp(second)) <= rounding:
        # With no spread t is infinite, though counts can tie by luck. The permutation test's p still holds.
        least = least_p(len(first), len(second), paired)
        bound = change if least <= LEVEL else np.nan
        return Difference(change, bound, bound, 1.0 if abs(change) <= rounding else least)
    with warnings.catch_warnings():
        # One side may be constant, as a count often is. The other's spread then carries the test.
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
        test = stats.ttest_rel(second, first) if paired else stats.ttest_ind(second, first, equal_var=False)
    low, high = test.confidence_interval(1 - LEVEL)
    return Difference(change, float(low), float(high), float(test.pvalue))


def holm(p: np.ndarray) -> np.ndarray:
    """Adjusted so that any false alarm among them has the stated chance. NaN stays NaN.

    >>> holm(np.array([0.04, np.nan, 0.01])).tolist()
    [0.04, nan, 0.02]
    """
    order, adjusted = np.argsort(p)[: np.count_nonzero(~np.isnan(p))], p.copy()
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return adjusted


def least_p(first: int, second: int, paired: bool) -> float:
    """The lowest that a permutation test can give with these many seeds."""
    if paired:
        return min(1.0, 2 / 2**first)
    as_extreme = 2 if first == second else 1  # groups of one size can also swap places
    return min(1.0, as_extreme / math.comb(first + second, first))


def mean_distance(distances: np.ndarray, one: np.ndarray, other: np.ndarray) -> float:
    """`distances` is NaN for pairs that do not count, such as a run with itself."""
    block = distances[np.ix_(one.astype(int), other.astype(int))]
    known = block[~np.isnan(block)]
    return float(known.mean()) if len(known) else np.nan


def distance_p(distances: np.ndarray, first: int, *, paired: bool) -> float:
    """How often regrouping the runs sets the groups as far apart, beyond the distance within them."""
    from scipy import stats

    def excess(one: np.ndarray, other: np.ndarray) -> float:
        within = mean_distance(distances, one, one) + mean_distance(distances, other, other)
        return mean_distance(distances, one, other) - within / 2

    groups = np.split(np.arange(len(distances)), [first])
    if min(map(len, groups)) < 2:
        return np.nan
    kind = "samples" if paired else "independent"
    options = {"n_resamples": _PERMUTATIONS, "alternative": "greater", "vectorized": False, "rng": 0}
    return float(stats.permutation_test(groups, excess, permutation_type=kind, **options).pvalue)
