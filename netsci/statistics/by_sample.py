"""Two runs that saw the same samples, set against each other sample by sample."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from attngraph_store.records.input_graph import ROW_RECORDED
from attngraph_store.support.progress import track

from ..core.sampled import seeded_rows
from ..measures.confidence import ROUNDING, interval_of_mean
from ..runs.run import Run
from .distance import compared_rows, distances, normalised_rows
from .significance import flipping_p

_MOST_SAMPLES = 2000  # of more, the distance is taken on so many seeded ones
_PLACES = 64  # positions and offsets are counted round and round in so many


class Pair(NamedTuple):
    """A sample's `place` among those compared, and the normalised rows of its `queries` in each run."""

    place: int
    queries: np.ndarray
    first: np.ndarray
    second: np.ndarray


def rows_by_sample(
    runs: Sequence[Run], samples: Sequence[int], choices: dict[str, Any], *, prior: bool = False
) -> Iterator[list[np.ndarray]]:
    """For one sample after another, each run's normalised rows. `choices` are keywords of `Run.graph`."""
    for sample in track(samples, "reading samples"):
        graphs = (run.graph(sample=sample, **choices) for run in runs)
        yield [normalised_rows(graph.prior if prior else graph) for graph in graphs]


def some_pairs(runs: Sequence[Run], samples: np.ndarray, choices: dict[str, Any]) -> Iterator[Pair]:
    for place in track(seeded_rows(len(samples), _MOST_SAMPLES).tolist(), "reading samples"):
        first, second = (run.graph(sample=samples[place], **choices) for run in runs)
        queries = compared_rows(first.size, first.node_data.get(ROW_RECORDED))
        yield Pair(place, queries, normalised_rows(first), normalised_rows(second))


def distance_by_sample(
    pairs: Iterable[Pair], changes: np.ndarray
) -> tuple[float, tuple[float, float], float]:
    """The mean distance, its interval, and the p of a change that has one direction over the samples.

    That the distance is above 0 needs no test. The p looks at the measures' `changes`, which are
    (samples, measures), and at the attention by position, which can move without a trace in any measure.
    """
    apart, moves = [], np.zeros((len(changes), 2 * _PLACES))
    for place, queries, first, second in pairs:
        apart.append(distances([first, second])[0, 1])
        moves[place] = _moves_by_position(second - first, queries)
    low, high = np.clip(interval_of_mean(np.array(apart)[:, None]), 0, 1).ravel().tolist()
    p = flipping_p(np.hstack([changes, moves]))[1].min()
    return float(np.mean(apart)), (low, high), float(p)


def _moves_by_position(change: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The mean change of a row at each key, and at each offset from its query."""
    keys = np.broadcast_to(np.arange(change.shape[1]), change.shape)
    offsets, values = rows[:, None] - keys, np.nan_to_num(change).ravel() / len(change)
    moves = np.concatenate([np.bincount(each.ravel() % _PLACES, values, _PLACES) for each in (keys, offsets)])
    return np.where(np.abs(moves) > ROUNDING, moves, 0)
