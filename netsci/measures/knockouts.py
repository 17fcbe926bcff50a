"""The knock-outs of `verify` as columns. They describe the run, not one of its graphs."""

import math
from typing import Any

from attngraph_store.support.errors import UndefinedError

from ..core.graph import Graph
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
_NO_VALUE = {
    "accuracy_change": "the model has no classes, or the run no labels",
    "flipped": "the model has no classes",
    "score_change": "there is no score but accuracy",
    "moved": "its results are from before there was this column: verify it again",
}


def _knockout(name: str, field: str, suffix: str, meaning: str, **traits: Any) -> Column:
    def measure(graph: Graph) -> float:
        table = graph.origin.run.verification.knockouts
        rows = table[table.knockout == name.replace("worst_head", "head")]
        if not len(rows):  # no layer adds to the product's reference nodes
            rows = table[table.knockout == name.removeprefix("layer_")]
        if not len(rows):
            raise UndefinedError(
                "there is no input graph" if name == "quasi" else "there is no reference node"
            )
        worst = rows.sort_values(["accuracy_change", "flipped", "moved"], ascending=[True, False, False])
        if math.isnan(value := worst[field].iloc[0]):
            raise UndefinedError(_NO_VALUE[field])
        return float(value)

    return Column(
        f"knockout_{name}_{suffix}",
        f"{meaning} with {KNOCKOUTS[name]}",
        measure,
        baseline=False,
        any_rows=True,
        **traits,
    )


COLUMNS = [
    *(_knockout(name, "accuracy_change", "change", "test accuracy gained") for name in KNOCKOUTS),
    *(_knockout(name, "flipped", "flips", "predictions that flip", shown="never") for name in KNOCKOUTS),
    *(_knockout(name, "score_change", "score", "change of the score", shown="never") for name in KNOCKOUTS),
    *(_knockout(name, "moved", "moved", "how far the outputs move", shown="never") for name in KNOCKOUTS),
]
