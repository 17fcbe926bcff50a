"""How near the aggregates are to true influence, as `verify` found. It describes the run, not one graph."""

import math
from typing import Any

from attngraph_store.support.errors import UndefinedError

from ..core.graph import Graph
from .column import Column

CANDIDATES = {
    "product": "the product",
    "rollout": "rollout",
    "mean": "the mean",
    "prior": "the prior's rollout",
    "identity": "self-attention alone",
    "fitted": "the fitted aggregate, on held-out rows",
    "uniform": "uniform over the mask",
}
_NOT_SCORED = {"fitted": "too few rows were measured to fit", "identity": "the readout is pooled"}


def _influence(name: str, field: str, meaning: str, **traits: Any) -> Column:
    def measure(graph: Graph) -> float:
        scores = graph.origin.run.verification.scores_by_aggregate.get(name)
        if scores is None:
            raise UndefinedError("its results are from before there was this score: verify it again")
        if math.isnan(scores["distance"]):
            raise UndefinedError(_NOT_SCORED.get(name, "no prediction has a gradient"))
        if math.isnan(scores[field]):
            raise UndefinedError("the weights are constant")
        return scores[field]

    return Column(
        f"influence_{field}_{name}",
        f"{meaning} {CANDIDATES[name]}",
        measure,
        baseline=False,
        any_rows=True,
        stacks=True,
        **traits,
    )


COLUMNS = [
    *(_influence(name, "distance", "true influence's distance from") for name in CANDIDATES),
    *(_influence(name, "correlation", "its rank correlation with", shown="never") for name in CANDIDATES),
    Column(
        "trusted_aggregate",
        "the nearest, or none if it is far or a baseline is nearer",
        lambda graph: graph.origin.run.verification.trusted or "none",
        baseline=False,
        kind=str,
        identifies=True,
        any_rows=True,
        stacks=True,
    ),
]
