"""Numbers made small enough to mail. `scripts/parcels.js` and `scripts/codes.js` undo this.

A matrix is text with one character an entry, which gzip packs well. A share is rounded once, here, to the two
digits that the page prints, so every printed digit is true.
"""

import base64
import gzip
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from attngraph_store.support.text import printable

ZERO, UNDER, FIRST = 48, 49, 50  # characters: no weight, one under the floor, and SHARES[0]
SHARES = np.array([*(digits * 10.0**power for power in range(-6, -1) for digits in range(10, 100)), 1])
FINEST_FLOOR = 1e-5
_BOUNDS = np.array([np.finfo(float).smallest_subnormal, FINEST_FLOOR, *(SHARES[1:] + SHARES[:-1]) / 2])
LEVELS = 32  # of a picture's colours
STEPS_AN_OCTAVE, _LAST_CHARACTER = 400, 0xD7FF


def codes_of(shares: np.ndarray) -> np.ndarray:
    """
    >>> SHARES[codes_of(np.array([0.0066, 0.00664, 0.1251, 0.996])) - FIRST].round(6).tolist()
    [0.0066, 0.0066, 0.13, 1.0]
    """
    return ZERO + _BOUNDS.searchsorted(shares, side="right")


def bounds_of(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least share that has each code, and the least that has the next."""
    bounds = np.array([0, *_BOUNDS, np.inf])
    return bounds[codes - ZERO], bounds[codes - ZERO + 1]


def as_text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le")


def shares_text(shares: np.ndarray) -> str:
    return as_text(codes_of(shares))


def with_floor(text: str, floor: float) -> str:
    """Shares that round to less than `floor` become one character."""
    codes = np.frombuffer(text.encode("utf-16-le"), "<u2")
    return as_text(np.where((codes > UNDER) & (codes < codes_of(np.array(floor))), UNDER, codes))


def levels_text(weights: np.ndarray, nodes: int) -> str:
    """For a picture: colours on a logarithmic scale from a tenth of an even weight up to 1."""
    with np.errstate(divide="ignore"):
        shades = np.log(weights * 10 * nodes) / np.log(10 * nodes)
    return as_text(np.where(weights > 0, UNDER + np.rint(shades.clip(0, 1) * (LEVELS - 1)), ZERO))


def logarithms_text(weights: np.ndarray) -> str:
    """For weights up to 1 that the page multiplies. Each is within 0.09% of its value."""
    with np.errstate(divide="ignore"):
        steps = np.rint(-STEPS_AN_OCTAVE * np.log2(weights.astype(np.float64)))
    return as_text(np.where(weights > 0, (UNDER + steps).clip(UNDER, _LAST_CHARACTER), ZERO))


def plain(values: Iterable[Any]) -> list[Any]:
    """For JSON, with null for NaN.

    >>> plain(np.array([0.25, np.nan])), plain([np.int64(2), "a\\n", None])
    ([0.25, None], [2, 'a\\\\n', None])
    """

    def one(value: Any) -> Any:
        if isinstance(value, float):
            return float(f"{value:.6g}") if np.isfinite(value) else None
        return printable(value) if isinstance(value, str) else value

    return [one(value.item() if isinstance(value, np.generic) else value) for value in values]


def parcel(data: Any) -> str:
    """JSON, compressed, as text that means nothing to HTML."""
    text = json.dumps(data, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
