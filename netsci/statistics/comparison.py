"""The result of `compare`, and its page."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from attngraph_store.support.text import counted

from ..formats.numbers import number, percent
from ..formats.page import Page
from ..formats.tables import render_table
from .significance import LEVEL, least_p


@dataclass(frozen=True)
class Comparison:
    """Two models set against each other. A value that cannot be had is NaN, and `note` says why.

    Attributes:
        names: What each side is called.
        runs: How many runs each has.
        paired: Whether they share their seeds and splits, or else are paired by sample.
        metric: What their test score is.
        differences: A row for each `measure`: the means `first` and `second` over so many `runs`, their
            `difference`, second minus first, with a 95% interval from `low` to `high`, and its `p`.
            `p_adjusted` allows for the number of measures, but not for the accuracies. If the sides share
            half their seeds or more, the others are left out.
        between: The mean distance between a graph of one side and one of the other.
        within: The same from seed to seed, for each side.
        distance_p: How often regrouping the runs sets the sides as far apart. If paired by sample: how often
            swapping each sample's sides gives as steady a change, in any measure or at any position.
        note: Why there are no distances, if there are none.
        aggregate: How the layers of all runs were combined.
        samples: How many samples were paired. It is 0 if the comparison is over seeds.
        between_interval: If paired by sample, the 95% interval of `between`.
        between_prior: Over seeds, the distance between the priors of each side's first run.
    """

    names: tuple[str, str]
    runs: tuple[int, int]
    paired: bool
    metric: str | None
    differences: pd.DataFrame
    between: float
    within: tuple[float, float]
    distance_p: float
    note: str
    aggregate: str
    samples: int = 0
    between_interval: tuple[float, float] = (np.nan, np.nan)
    between_prior: float = np.nan

    def __repr__(self) -> str:
        return render_comparison(self, "text")

    def _repr_html_(self) -> str:
        return render_comparison(self, "html")

    @property
    def too_few_seeds(self) -> bool:
        """Whether no outcome could show that the graphs differ by more than seeds do."""
        return min(self.runs) < 2 or least_p(*self.runs, self.paired) > LEVEL


def render_comparison(result: Comparison, form: str) -> str:
    if form in ("csv", "json"):
        return render_table(_with_distance(result), form)
    rows = []
    for row in result.differences.itertuples():
        name = f"test_{result.metric}" if row.measure == "test_score" else row.measure
        if row.measure != "test_score" and row.runs < sum(result.runs):
            name += f" ({row.runs} of {sum(result.runs)} runs)"
        if result.samples and pd.notna(row.samples) and row.samples < result.samples:
            name += f" ({row.samples} of {result.samples} samples)"
        interval = "-" if np.isnan(row.low) else f"{number(row.low)} to {number(row.high)}"
        p = f"{_p(row.p_adjusted)} *" if row.p_adjusted <= LEVEL else _p(row.p_adjusted)
        rows.append([name, *map(number, (row.first, row.second, row.difference)), interval, p])
    sides = zip(("First", "Second"), result.names, result.runs, strict=True)
    above = [f"{side}: {name}, {counted(count, 'run')}." for side, name, count in sides]
    above.append(f"Aggregate: {result.aggregate}.")
    pairing = "paired by seed" if result.paired else "not paired"
    if result.samples:
        pairing = "paired by sample"
    legend = f"Differences are second minus first, {pairing}. "
    legend += "*: p is at most 0.05, for the measures after correcting for their number. "
    legend += "The intervals are not corrected."
    headings = ["measure", "first", "second", "difference", "95% interval", "p"]
    return Page(headings, rows, [*above, *verdict(result)], [legend]).render(form)


def verdict(result: Comparison) -> list[str]:
    """The answer to "same accuracy, different algorithm?", and its two halves."""
    scores = result.differences[result.differences.measure == "test_score"]
    score_p = scores.p.iloc[0] if len(scores) else np.nan
    if result.note:
        return [f"No verdict on the graphs: {result.note}."]
    if result.samples:
        return _verdict_on_samples(result)
    graphs = f"The two models place {result.between:.0%} of a node's attention differently"
    if not np.isnan(result.within).all():
        within = " and ".join(f"{share:.0%}" for share in result.within if not np.isnan(share))
        graphs += f"; seeds of one model, {within}"
        if not result.too_few_seeds:
            graphs += f" (p = {_p(result.distance_p)})".replace("= <", "< ")
    if round(result.between_prior, 2) > 0:
        graphs += f". Their masks and biases alone set them {result.between_prior:.0%} apart"
    if result.too_few_seeds:
        return [
            f"{graphs}.",
            "Too few seeds to tell: it takes 6 of each model, or 4 if they have no seed in common.",
        ]
    attention = (
        "different attention" if result.distance_p <= LEVEL else "no difference in attention beyond seeds"
    )
    score = f"different {result.metric}" if score_p <= LEVEL else f"no difference in {result.metric} shown"
    return [
        f"{graphs}.",
        f"Verdict: {attention}." if np.isnan(score_p) else f"Verdict: {score}, {attention}.",
    ]


def _verdict_on_samples(result: Comparison) -> list[str]:
    graphs = f"On the same {result.samples} samples, "
    graphs += f"the two place {percent(result.between)} of a node's attention differently"
    if not np.isnan(result.between_interval).any():
        graphs += f" (95% interval {' to '.join(map(percent, result.between_interval))})"
    p = f"p = {_p(result.distance_p)}".replace("= <", "< ")
    if least_p(result.samples, result.samples, True) > LEVEL:
        found = "Too few samples to tell whether they change in one way: it takes 6."
    elif result.distance_p <= LEVEL:
        found = f"Verdict: attention changes in a way that the samples share ({p})."
    else:
        found = f"Verdict: no change shown that the samples share ({p})."
    scope = "Intervals and p are about these two sets of weights on such samples. Another seed may differ."
    return [f"{graphs}.", found, scope]


def _with_distance(result: Comparison) -> pd.DataFrame:
    row = {"measure": "graph_distance", "runs": sum(result.runs)}
    row |= {"first": result.within[0], "second": result.within[1]}
    row |= {"difference": result.between - np.mean(result.within), "between": result.between}
    row |= {"between_prior": result.between_prior}
    if result.samples:
        low, high = result.between_interval
        row |= {"difference": result.between, "low": low, "high": high}
    row |= dict.fromkeys(("p", "p_adjusted"), result.distance_p)
    table = pd.DataFrame([*result.differences.to_dict("records"), row])
    return table.assign(paired=result.paired, too_few_seeds=result.too_few_seeds, aggregate=result.aggregate)


def _p(value: float) -> str:
    if np.isnan(value):
        return "-"
    return "<0.001" if value < 0.001 else f"{value:.3f}"
