"""The results of `verify`, for reading."""

import pandas as pd

from ..formats.numbers import number
from ..formats.page import Page
from .results import Results

_BASELINES = {"prior": "the rollout of the prior", "identity": "each node alone"}


def render_verification(results: Results, form: str) -> str:
    return "\n".join(page.render(form) for page in verification_pages(results))


def verification_pages(results: Results) -> list[Page]:
    knockouts = [
        [row.what, f"{row.accuracy:.3f}", f"{row.accuracy_change:+.3f}", f"{row.flipped:.3f}", _p(row.p)]
        for row in results.knockouts.itertuples()
    ]
    legend = ["change: in test accuracy. flipped: the share of all nodes whose prediction changes."]
    if results.knockouts.p.notna().any():
        legend.append("p: the chance that as many random nodes flip as many predictions, from 19 draws.")
    else:
        legend.append("There is no reference node to mask.")
    scores = [
        [
            f"baseline: {_BASELINES[name]}" if (name := row["aggregate"]) in _BASELINES else name,
            f"{row['distance']:.3f}",
            number(row["correlation"]),
        ]
        for row in results.influence.to_dict("records")
    ]
    size = results._weights.size
    nodes = "all nodes" if len(results.rows) == size else f"{len(results.rows)} sampled nodes of {size}"
    return [
        Page(
            ["knock-out", "accuracy", "change", "flipped", "p"],
            knockouts,
            [f"The rebuilt model gives the saved predictions, with test accuracy {results.accuracy:.3f}."],
            legend,
        ),
        Page(
            ["aggregate", "total variation", "rank correlation"],
            scores,
            [f"Against true influence, the gradient of each prediction, for {nodes}:"],
            [advice(results)],
        ),
    ]


def advice(results: Results) -> str:
    distance = results.influence.set_index("aggregate").distance
    baseline = distance[list(_BASELINES)].idxmin()
    verdict = (
        f"Trust {results.trusted} for this model: it" if results.trusted else "Trust none for this model:"
    )
    nearest = "" if results.trusted else f" the nearest, {results.nearest},"
    return (
        f"{verdict}{nearest} misplaces {distance[results.nearest]:.0%} of a node's influence. "
        f"Without learned attention, {_BASELINES[baseline]} misplaces {distance[baseline]:.0%}."
    )


def _p(value: float) -> str:
    return "" if pd.isna(value) else f"{value:.2f}"
