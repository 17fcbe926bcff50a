"""The one rule for when two weights tie, and counting in sorted weights."""

from typing import Any

import numpy as np

TIE = 1e-6  # relative


def tie_band(cut: Any) -> np.ndarray:
    """The least weight that ties with `cut`, and the least that beats it, along a last axis."""
    return np.multiply.outer(cut, [1 - TIE, 1 + TIE])


def reaches(weights: np.ndarray, level: Any) -> np.ndarray:
    """Which weights are at least `level`. A weight of 0 never is."""
    return weights >= _comparable(np.asarray(level), weights.dtype)


def count_reaching(ascending: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For each level, how many of the sorted weights `reaches` is true of."""
    return ascending.shape[-1] - count_below(ascending, _comparable(levels, ascending.dtype))


def count_below(ascending: np.ndarray, levels: np.ndarray, *, or_equal: bool = False) -> np.ndarray:
    """For each level, how many of the sorted values are below it. Both have a line for each graph."""
    levels = np.broadcast_to(levels, (*ascending.shape[:-1], levels.shape[-1]))
    counts = np.empty(levels.shape, np.int64)
    for line in np.ndindex(ascending.shape[:-1]):
        counts[line] = ascending[line].searchsorted(levels[line], "right" if or_equal else "left")
    return counts


def _comparable(levels: np.ndarray, kind: np.dtype) -> np.ndarray:
    """Rounded as the weights are, and above 0."""
    return np.maximum(levels.astype(kind), np.finfo(kind).smallest_subnormal)
