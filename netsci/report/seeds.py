"""A comparison, and a table of stability, for reading."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..seeds.significance import LEVEL
from ..seeds.stability import MEANINGS
from .formats import Page, number, render_table, wrap_name

if TYPE_CHECKING:
    from ..seeds.comparison import Comparison


def render_comparison(result: "Comparison", form: str) -> str:
    if form in ("csv", "json"):
        return render_table(_with_distance(result), form)

    def partly(runs: int) -> str:
        return f" ({runs} of {sum(result.runs)} runs)" * (runs < sum(result.runs))

    rows = [
        [
            f"test_{result.metric}" if row.measure == "test_score" else row.measure + partly(row.runs),
            *map(number, (row.first, row.second, row.difference)),
            "-" if np.isnan(row.low) else f"{number(row.low)} to {number(row.high)}",
            _p(row.p_adjusted) + " *" * (row.p_adjusted <= LEVEL),
        ]
        for row in result.differences.itertuples()
    ]
    sides = zip(("First", "Second"), result.names, result.runs, strict=True)
    above = [f"{side}: {name}, {count} run{'s' * (count > 1)}." for side, name, count in sides]
    pairing = "paired by seed, as the splits are shared" if result.paired else "not paired"
    legend = f"Differences are second minus first, {pairing}. "
    legend += "*: p is at most 0.05, for the measures after Holm's correction."
    headings = ["measure", "first", "second", "difference", "95% interval", "p"]
    return Page(headings, rows, [*above, *verdict(result)], [legend]).render(form)


def verdict(result: "Comparison") -> list[str]:
    """The answer to "same accuracy, different algorithm?", and its two halves."""
    scores = result.differences[result.differences.measure == "test_score"]
    score_p = scores.p.iloc[0] if len(scores) else np.nan
    if result.note:
        return [f"No verdict on the graphs: {result.note}."]
    graphs = f"The two models place {result.between:.0%} of a node's attention differently"
    if not np.isnan(result.within).all():
        within = " and ".join(f"{share:.0%}" for share in result.within if not np.isnan(share))
        p = f" (p = {_p(result.distance_p)})".replace("= <", "< ")
        graphs += f"; seeds of one model, {within}" + p * (not result.too_few_seeds)
    if result.too_few_seeds:
        return [
            f"{graphs}.",
            "Too few seeds to tell: it takes 6 of each model, or 4 where no splits are shared.",
        ]
    attention = (
        "different attention" if result.distance_p <= LEVEL else "no difference in attention beyond seeds"
    )
    score = f"different {result.metric}" if score_p <= LEVEL else f"no difference in {result.metric} shown"
    return [
        f"{graphs}.",
        f"Verdict: {attention}." if np.isnan(score_p) else f"Verdict: {score}, {attention}.",
    ]


def _with_distance(result: "Comparison") -> pd.DataFrame:
    row = {"measure": "graph_distance", "runs": sum(result.runs)}
    row |= {"first": result.within[0], "second": result.within[1]}
    row |= {"difference": result.between - np.mean(result.within), "between": result.between}
    row |= dict.fromkeys(("p", "p_adjusted"), result.distance_p)
    table = pd.DataFrame([*result.differences.to_dict("records"), row])
    return table.assign(paired=result.paired, too_few_seeds=result.too_few_seeds)


def _p(value: float) -> str:
    return "-" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def render_stability(table: pd.DataFrame, form: str) -> str:
    if form in ("csv", "json"):
        return render_table(table, form)
    beside = {
        name: other
        for name in MEANINGS
        for other in (f"{name}_chance", f"{name}_ceiling")
        if other in MEANINGS
    }
    priors = [name for name in MEANINGS if name.endswith("_prior")]
    names, records = [n for n in MEANINGS if n not in (*beside.values(), *priors)], table.to_dict("records")

    def cell(record: dict, name: str) -> str:
        shown = [
            "-" if pd.isna(record[n]) else f"{record[n]:.{1 if n == 'reference_nodes' else 2}f}"
            for n in (name, beside.get(name, name))
        ]
        return f"{shown[0]} ({shown[1]})" if name in beside and shown[0] != "-" else shown[0]

    rows = []
    for r in records:
        rows.append([r["configuration"], str(r["runs"]), *(cell(r, name) for name in names)])
        if not all(pd.isna(r[name]) for name in priors):
            rows.append(
                ["", "prior", *(cell(r, n) if n in priors else "" for n in (f"{n}_prior" for n in names))]
            )
    below = [
        f"{name}: {MEANINGS[name]}" + (f"; in brackets, {MEANINGS[beside[name]]}" if name in beside else "")
        for name in names
    ]
    below += [
        f"Reference nodes in most seeds of {r['configuration']}: {r['consensus_reference_nodes'] or 'none'}"
        for r in records
        if r["reference_nodes"] and r["runs"] > 1
    ]
    below += ["prior: the same for the seeds' masks and biases alone."] * (len(rows) > len(records))
    below.append("-: there is one seed, or nothing to compare.")
    return Page(["configuration", "runs", *map(wrap_name, names)], rows, [], below).render(form)
