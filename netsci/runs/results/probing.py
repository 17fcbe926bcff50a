"""How nodes are grouped for the probes, and the probes' results as the calibration reads them."""

from dataclasses import dataclass

import numpy as np

from attngraph_store.records.reruns import Probes

MOST_GROUPS = 16
_FEWEST_A_GROUP = 3  # so that a probe never measures a row on its own
_SHRINKAGE = 0.1  # of a group's sum at a key toward that key's mean over groups
_FLOOR = 1e-4  # of the sample's mean, so that no logarithm meets a zero


def group_count(nodes: int | np.integer) -> int:
    """It is even, as groups come in pairs."""
    return int(np.clip(2 * (nodes // (2 * _FEWEST_A_GROUP)), 2, MOST_GROUPS))


def group_nodes(size: int, ranks: np.ndarray | None) -> np.ndarray:
    """The group of each node of one sample. Groups 2k and 2k + 1 are siblings.

    Nodes with like predictions, which have close `ranks`, go together: their gradients point the same way,
    and so add up. Without predictions the nodes are dealt out in turn, which parts those next to each other.

    >>> group_nodes(12, None)
    array([0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3])
    >>> group_nodes(12, -np.arange(12))
    array([3, 3, 3, 2, 2, 2, 1, 1, 1, 0, 0, 0])
    """
    if ranks is None:
        return np.arange(size) % group_count(size)
    return ranks.argsort().argsort() * group_count(size) // size


@dataclass(frozen=True)
class SampleProbes:
    """The probes of one sample, scaled so that a node's influence on itself is 1 on average.

    `own` is that influence, and `received` what a node's output owes to the others, or 0 if not measured.
    """

    groups: np.ndarray
    given: np.ndarray
    own: np.ndarray
    received: np.ndarray

    @classmethod
    def of(cls, probes: Probes, nodes: slice) -> "SampleProbes":
        groups = probes.groups[nodes]
        given = np.zeros((group_count(np.count_nonzero(groups >= 0)), len(groups)))
        measured = probes.given[: len(given), nodes]
        given[: len(measured)] = measured
        own = np.where(groups < 0, 0, given[groups, np.arange(len(groups))])
        scale = own.mean() or 1.0
        received = np.zeros(len(groups)) if probes.received is None else probes.received[nodes]
        return cls(groups, given / scale, own / scale, received / scale)

    @property
    def totals(self) -> np.ndarray:
        """The sum of each row of influence, before it is normalised."""
        return self.own + self.received

    def group_vectors(self) -> np.ndarray:
        """Their product with a matrix of normalised rows is what that matrix predicts for `given`."""
        return (self.groups == np.arange(len(self.given))[:, None]) * self.totals

    def between_nodes(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (..., groups, keys) sums: what each key gives to each group, and to a group on average.

        A key's own group holds its influence on itself, which dwarfs the rest, so its sibling stands in.
        Both results are linear in `sums`, and of their shape.
        """
        numbers = np.arange(len(self.given))
        is_own = self.groups == numbers[:, None]
        by_key = np.where(is_own, 0, sums).sum(axis=-2, keepdims=True) / (len(numbers) - 1)
        by_key = by_key + _FLOOR * by_key.mean(axis=-1, keepdims=True)
        by_group = np.where(is_own, sums[..., numbers ^ 1, :], sums) + _SHRINKAGE * by_key
        return by_group, np.broadcast_to(by_key, sums.shape)
