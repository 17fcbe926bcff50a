"""The deletion test: remove the nodes that a ranking puts first, and see how far the prediction falls."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from attngraph_store.records.reruns import Change, Rerunnable
from attngraph_store.support.progress import track

from ..verified.file import table
from .chance import p_value, random_draws
from .samples import MeasuredRows, Sample, Samples

SHARES = (0.1, 0.25, 0.5)
RANKINGS = ("product", "last_layer", "influence")
_MOST_DRAWS = 5


@dataclass(frozen=True)
class Case:
    """One prediction, at row `output`. The other arrays hold nodes of the run that could be removed."""

    output: int
    candidates: np.ndarray
    ranked: dict[str, np.ndarray]
    motif: np.ndarray


def delete(samples: Samples, model: Rerunnable, measured: MeasuredRows, seed: int) -> pd.DataFrame:
    """It follows one measured prediction of each sample, and removes from all samples at once."""
    rng = np.random.default_rng(seed)
    cases = [
        _case(sample, measured, model.task.of_samples, rng)
        for sample in samples.each("ranking nodes", measured.sample_numbers)
    ]
    cases = [case for case in cases if len(case.candidates) > 1]
    rows, effects = [], {}
    for ranking, share, some, draws in track(list(_removals(cases, rng)), "removing nodes"):
        outputs = [case.output for case in some]
        found = np.array([_effects(samples, model, nodes)[:, outputs] for nodes in draws])
        fall, flipped, moved = map(pd.Series, found.mean(axis=0))
        rows.append(
            [ranking, share, len(some), fall.mean(), fall.sem(), flipped.mean(), moved.mean(), moved.sem()]
        )
        effects[ranking, share] = found[:, 2 if fall.isna().all() else 0]  # (draws, cases)
    for row, (ranking, share) in zip(rows, effects, strict=True):
        if ranking in RANKINGS:
            row.append(p_value(np.vstack([effects[ranking, share], effects["random", share]]), rng))
        elif ranking == "motif":  # its draws leave the motif out, so only one of them may count
            row.append(p_value(np.vstack([effects[ranking, share], effects["not_motif", share][0]]), rng))
        else:
            row.append(np.nan)
    return table("deletion", rows)


def _effects(samples: Samples, model: Rerunnable, nodes: list[np.ndarray]) -> np.ndarray:
    outcome = model.outcome(Change(removed=np.isin(np.arange(samples.run.size), np.concatenate(nodes))))
    return np.array([outcome.fall, outcome.flipped, outcome.moved])


def _removals(
    cases: list[Case], rng: np.random.Generator
) -> Iterator[tuple[str, float, list[Case], list[list[np.ndarray]]]]:
    """A ranking, the share of nodes, the cases, and for each draw the nodes to remove from each case."""
    if not cases:
        return
    # One sample needs 19 draws for a p of 0.05. Several multiply their draws.
    draws = range(random_draws(1) if len(cases) == 1 else min(_MOST_DRAWS, random_draws(len(cases)) - 1))
    for share in SHARES:
        counts = [max(1, round(share * len(case.candidates))) for case in cases]
        for ranking in RANKINGS:
            firsts = [case.ranked[ranking][:count] for case, count in zip(cases, counts, strict=True)]
            yield ranking, share, cases, [firsts]
        pools = [case.candidates for case in cases]
        yield "random", share, cases, [_drawn(pools, counts, rng) for _ in draws]
    marked = [case for case in cases if 0 < len(case.motif) <= len(case.candidates) / 2]
    if marked:
        share = float(np.mean([len(case.motif) / len(case.candidates) for case in marked]))
        yield "motif", share, marked, [[case.motif for case in marked]]
        pools = [np.setdiff1d(case.candidates, case.motif) for case in marked]
        counts = [len(case.motif) for case in marked]
        yield "not_motif", share, marked, [_drawn(pools, counts, rng) for _ in range(_MOST_DRAWS)]


def _drawn(pools: list[np.ndarray], counts: list[int], rng: np.random.Generator) -> list[np.ndarray]:
    return [rng.permutation(pool)[:count] for pool, count in zip(pools, counts, strict=True)]


def _case(sample: Sample, measured: MeasuredRows, of_samples: bool, rng: np.random.Generator) -> Case:
    """Extra tokens stay, as does the node whose prediction is followed, and what its mask hides anyway."""
    rows = measured.of(sample)
    row = rng.integers(rows.start, rows.stop)
    query, start = measured.queries[row : row + 1], sample.nodes.start
    scores = {
        "product": sample.rows(sample.aggregate(), query)[0],
        "last_layer": sample.rows(sample.run.graph(layer=sample.chain[-1]), query)[0],
        "influence": measured.influence[row, : sample.run.size],
    }
    can_matter = (sample.rows(sample.aggregate("rollout").prior, query)[0] > 0) | (scores["influence"] > 0)
    can_matter &= ~sample.is_extra_token & (np.arange(sample.run.size) != query[0])
    candidates = rng.permutation(np.flatnonzero(can_matter))  # so ties fall at random
    ranked = {
        name: start + candidates[np.argsort(-values[candidates], kind="stable")]
        for name, values in scores.items()
    }
    marks = sample.graph.node_data.get("motif", np.zeros(sample.run.size, bool))
    output = sample.number if of_samples else start + int(query[0])
    return Case(output, start + candidates, ranked, start + candidates[marks[candidates] == 1])
