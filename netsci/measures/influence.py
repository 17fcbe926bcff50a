"""How near the aggregates are to true influence, as `verify` found. It describes the run, not one graph."""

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
}


def _influence(name: str, field: str, meaning: str, **traits: Any) -> Column:
    def measure(graph: Graph) -> float:
        value = graph.origin.run.verification.influence.set_index("aggregate")[field][name]
        if value != value:
            raise UndefinedError("the weights are constant")
        return float(value)

    return Column(
        f"influence_{field}_{name}",
        f"{meaning} {CANDIDATES[name]}",
        measure,
        baseline=False,
        any_rows=True,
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
    ),
]
