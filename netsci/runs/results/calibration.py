"""Rows of the layer product, corrected by the probes. A small log-linear model, with its gradient.

A row is split into the node's share on itself and the rest. The rest goes to the keys in proportion to the
product's entry times a gain: what the probes measured for that key, over what the product predicts for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .probing import SampleProbes

# Each coefficient starts where it would be if the product were right but for the gains.
KEY_TERMS = {"product": 1.0, "group gain": 0.6, "key gain": 0.4, "key measured": 0.0, "group predicted": 0.0}
SELF_TERMS = {
    "product on self": 0.0,
    "product on others": 0.0,
    "gained on others": -1.0,
    "constant": 0.0,
    "own": 1.0,
    "total": -1.0,
    "received": 0.0,
    "given": 0.0,
}
TERMS = KEY_TERMS | SELF_TERMS
FIRST_COEFFICIENTS = np.array(list(TERMS.values()))

_TINY = 1e-30
_SMALL_SHARE = 1e-4


class Predicted(NamedTuple):
    """What is linear in the product: its entries, each row's two parts, and its sums for the probes."""

    entries: np.ndarray
    on_self: np.ndarray
    on_others: np.ndarray
    by_group: np.ndarray
    by_key: np.ndarray


@dataclass(frozen=True)
class Probed:
    """What the probes say of some rows, whose entries lie end to end.

    Each entry has a `cell`: its place in the flat tables of (group of its row, key).
    """

    counts: np.ndarray  # entries of each row, with the diagonal one among them
    is_diagonal: np.ndarray
    cells: np.ndarray
    log_by_group: np.ndarray
    log_by_key: np.ndarray
    self_terms: np.ndarray  # (rows, terms): those of SELF_TERMS from "constant" on

    @classmethod
    def of(cls, probes: SampleProbes, rows: np.ndarray, counts: np.ndarray, keys: np.ndarray) -> "Probed":
        by_group, by_key = probes.between_nodes(probes.given)
        nodes = np.repeat(rows, counts)
        sizes = (probes.own, probes.totals, probes.received, by_key[0])
        terms = np.column_stack([np.ones(len(rows)), *(np.log(size[rows] + _SMALL_SHARE) for size in sizes)])
        if not probes.received.any():
            terms[:, 3] = 0
        cells = np.maximum(probes.groups[nodes], 0) * len(probes.groups) + keys
        return cls(counts, nodes == keys, cells, _log(by_group.ravel()), _log(by_key.ravel()), terms)

    @classmethod
    def joined(cls, parts: Sequence["Probed"]) -> "Probed":
        starts = np.cumsum([0, *(len(part.log_by_key) for part in parts)])
        columns = {field.name: [getattr(part, field.name) for part in parts] for field in fields(cls)}
        columns["cells"] = [part.cells + start for part, start in zip(parts, starts, strict=False)]
        return cls(**{name: np.concatenate(column) for name, column in columns.items()})

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    def row_sums(self, entries: np.ndarray) -> np.ndarray:
        return np.add.reduceat(entries, self._starts)

    def for_entries(self, row_values: np.ndarray) -> np.ndarray:
        return np.repeat(row_values, self.counts)


class Calibrated:
    """Rows of the layer product, once they are calibrated.

    `entries` are the corrected rows, each summing to 1.
    """

    def __init__(self, predicted: Predicted, measured: Probed, coefficients: np.ndarray) -> None:
        self._predicted, self._measured = predicted, measured
        self._of_keys, self._of_self = np.split(coefficients, [len(KEY_TERMS)])
        log_by_group, log_by_key = _log(predicted.by_group), _log(predicted.by_key)
        self._gain_terms = np.array(
            [
                measured.log_by_group - log_by_group,
                measured.log_by_key - log_by_key,
                measured.log_by_key,
                log_by_group - log_by_key,
            ]
        )
        self._log_entries = _log(predicted.entries)
        logits = self._of_keys[0] * self._log_entries + (self._of_keys[1:] @ self._gain_terms)[measured.cells]
        gained = np.exp(np.minimum(logits, 600))
        gained[measured.is_diagonal | (predicted.entries <= 0)] = 0
        on_others = measured.row_sums(gained)
        self._spread = gained / measured.for_entries(np.where(on_others > 0, on_others, 1))

        parts = (predicted.on_self + _SMALL_SHARE, predicted.on_others + _SMALL_SHARE, on_others)
        self._self_terms = np.column_stack([*map(_log, parts), measured.self_terms])
        self._self_share = np.where(on_others > 0, expit(self._self_terms @ self._of_self), 1)
        self.entries = self._spread * measured.for_entries(1 - self._self_share)
        self.entries[measured.is_diagonal] = self._self_share

    def gradients(self, by_entries: np.ndarray) -> tuple[Predicted, np.ndarray]:
        """From a loss's gradient by `entries` to those by what was predicted and by the coefficients."""
        predicted, measured, share = self._predicted, self._measured, self._self_share
        mean_elsewhere = measured.row_sums(by_entries * self._spread)
        by_self_logit = (by_entries[measured.is_diagonal] - mean_elsewhere) * share * (1 - share)
        by_logits = self._spread * (
            measured.for_entries(1 - share) * by_entries
            + measured.for_entries(self._of_self[2] * by_self_logit - (1 - share) * mean_elsewhere)
        )
        by_gains = np.bincount(measured.cells, by_logits, len(measured.log_by_key))
        power, group_gain, key_gain, _, group_predicted = self._of_keys
        by_predicted = Predicted(
            power * by_logits / (predicted.entries + _TINY),
            self._of_self[0] * by_self_logit / (predicted.on_self + _SMALL_SHARE),
            self._of_self[1] * by_self_logit / (predicted.on_others + _SMALL_SHARE),
            (group_predicted - group_gain) * by_gains / (predicted.by_group + _TINY),
            (-group_predicted - key_gain) * by_gains / (predicted.by_key + _TINY),
        )
        by_coefficients = np.concatenate(
            [[by_logits @ self._log_entries], self._gain_terms @ by_gains, by_self_logit @ self._self_terms]
        )
        return by_predicted, by_coefficients


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(values + _TINY)
