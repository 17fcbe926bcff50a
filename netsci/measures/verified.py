"""The results of `attngraph verify` as columns. They describe the run, not one of its graphs."""

from typing import Any

from attngraph_store.support.errors import UndefinedError

from ..graph import AttentionGraph
from .column import Column

KNOCKOUTS = {
    "references": "the reference nodes masked",
    "random": "as many random nodes masked",
    "layer_references": "those of any layer masked",
    "layer_random": "as many random nodes as those",
    "prior": "the prior for attention",
    "quasi": "only the quasi-adjacency kept",
    "all_heads": "all heads silenced",
    "worst_head": "the most needed head silenced",
}
AGGREGATES = {
    "product": "the product",
    "rollout": "rollout",
    "mean": "the mean",
    "prior": "the prior's rollout",
    "identity": "self-attention alone",
}


def _knockout(name: str, field: str, suffix: str, meaning: str, **traits: Any) -> Column:
    def measure(graph: AttentionGraph) -> float:
        table = graph._origin.run.verification.knockouts
        rows = table[table.knockout == name.replace("worst_head", "head")]
        if not len(rows):  # no layer adds to the product's reference nodes
            rows = table[table.knockout == name.removeprefix("layer_")]
        if not len(rows):
            raise UndefinedError("there is no reference node")
        return float(rows.sort_values(["accuracy_change", "flipped"], ascending=[True, False])[field].iloc[0])

    return Column(
        f"knockout_{name}_{suffix}", f"{meaning} with {KNOCKOUTS[name]}", measure, baseline=False, **traits
    )


def _influence(name: str, field: str, meaning: str, **traits: Any) -> Column:
    def measure(graph: AttentionGraph) -> float:
        value = graph._origin.run.verification.influence.set_index("aggregate")[field][name]
        if value != value:
            raise UndefinedError("the weights are constant")
        return float(value)

    return Column(
        f"influence_{field}_{name}", f"{meaning} {AGGREGATES[name]}", measure, baseline=False, **traits
    )


KNOCKOUT_COLUMNS = [
    *(_knockout(name, "accuracy_change", "change", "test accuracy gained") for name in KNOCKOUTS),
    *(_knockout(name, "flipped", "flips", "predictions that flip", shown="never") for name in KNOCKOUTS),
]
INFLUENCE_COLUMNS = [
    *(_influence(name, "distance", "true influence's distance from") for name in AGGREGATES),
    *(_influence(name, "correlation", "its rank correlation with", shown="never") for name in AGGREGATES),
    Column(
        "trusted_aggregate",
        "the nearest, or none if it is far or a baseline is nearer",
        lambda graph: graph._origin.run.verification.trusted or "none",
        baseline=False,
        kind=str,
        identifies=True,
    ),
]
