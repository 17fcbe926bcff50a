"""Choose the rows whose true influence is measured, measure them, and probe the others."""

import numpy as np

from attngraph_store.records.reruns import Probes, Rerunnable

from ..core.blocks import reciprocal
from ..runs.results.probing import group_nodes
from .samples import MeasuredRows, Samples

_ALL_ROWS_UP_TO, _SAMPLED_ROWS = 512, 128
_STATE_ROWS_A_SAMPLE, _FEWEST_STATE_ROWS = 8, 32


def measure_nodes(samples: Samples, model: Rerunnable, count: int | None, seed: int) -> MeasuredRows:
    """The samples take turns, as a backward pass gives one row of each at no more cost."""
    candidates = np.flatnonzero(model.output_nodes())
    count = count or (len(candidates) if len(candidates) <= _ALL_ROWS_UP_TO else _SAMPLED_ROWS)
    shuffled = candidates[np.random.default_rng(seed).permutation(len(candidates))]
    owners = samples.of_nodes(shuffled)
    by_sample = np.argsort(owners, kind="stable")
    turns = np.empty(len(shuffled), int)
    turns[by_sample] = np.arange(len(shuffled)) - owners[by_sample].searchsorted(owners[by_sample])
    nodes = np.sort(shuffled[np.argsort(turns, kind="stable")[:count]])
    numbers = samples.of_nodes(nodes)
    influence = normalised(model.influence_rows(nodes, seed))
    return MeasuredRows(numbers, nodes - samples.offsets[numbers], influence)


def state_rows(samples: int) -> int:
    """How many rows of last states are measured by default. Each costs 8 to 32 backward passes a batch."""
    return int(np.clip(_STATE_ROWS_A_SAMPLE * samples, _FEWEST_STATE_ROWS, _SAMPLED_ROWS))


def measure_readouts(
    samples: Samples, model: Rerunnable, readouts: np.ndarray, count: int | None, seed: int
) -> MeasuredRows:
    """One row a sample. `readouts` is as in `HeadGradients`."""
    numbers = np.sort(np.random.default_rng(seed).permutation(len(readouts))[:count])
    starts = samples.offsets[numbers]
    queries = np.where(readouts[numbers] < 0, readouts[numbers], readouts[numbers] - starts)
    return MeasuredRows(numbers, queries, normalised(model.influence_rows(starts, seed)))


def probe(samples: Samples, model: Rerunnable, seed: int) -> Probes:
    ranks, has_output = model.likeness_order(), model.output_nodes()
    groups = np.full(samples.run.size, -1)
    for start, stop in zip(samples.offsets, samples.offsets[1:], strict=False):
        nodes = start + np.flatnonzero(has_output[start:stop])
        groups[nodes] = group_nodes(len(nodes), None if ranks is None else ranks[nodes])
    return model.probe(groups, seed)


def normalised(rows: np.ndarray) -> np.ndarray:
    return rows * reciprocal(rows.sum(axis=1, dtype=np.float64))[:, None]
