"""The knock-outs of `verify` as columns. They describe the run, not one of its graphs."""

import math
from collections.abc import Callable
from typing import Any

from attngraph_store.support.errors import UndefinedError

from ..core.graph import Graph
from .column import Column

KNOCKOUTS = {
    "references": "the reference nodes masked",
    "random": "as many random nodes masked",
    "layer_references": "any layer's reference nodes masked",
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


def of_results(name: str, meaning: str, measure: Callable[[Graph], Any], **traits: Any) -> Column:
    """A column that is read from the results of `verify`, whatever the graph."""
    return Column(name, meaning, measure, baseline=False, any_rows=True, bundles=True, **traits)


def word_of_results(name: str, meaning: str, measure: Callable[[Graph], str], **traits: Any) -> Column:
    return of_results(name, meaning, measure, kind=str, identifies=True, **traits)


def _knockout(name: str, field: str, suffix: str, meaning: str, **traits: Any) -> Column:
    def measure(graph: Graph) -> float:
        worst = graph.origin.run.verification.worst_by_knockout
        # Where no layer adds to the aggregate's reference nodes, there is no second pair of rows.
        row = worst.get(name.removeprefix("worst_")) or worst.get(name.removeprefix("layer_"))
        if row is None:
            raise UndefinedError(
                "there is no input graph" if name == "quasi" else "there is no reference node"
            )
        if math.isnan(row[field]):
            raise UndefinedError(_NO_VALUE[field])
        return row[field]

    return of_results(f"knockout_{name}_{suffix}", f"{meaning} with {KNOCKOUTS[name]}", measure, **traits)


def _scored_part(graph: Graph) -> str:
    results = graph.origin.run.verification
    if math.isnan(results.accuracy):
        raise UndefinedError(_NO_VALUE["accuracy_change"])
    return results.scope["split"]


COLUMNS = [
    *(_knockout(name, "accuracy_change", "change", "accuracy gained") for name in KNOCKOUTS),
    *(_knockout(name, "flipped", "flips", "predictions that flip", shown="never") for name in KNOCKOUTS),
    *(_knockout(name, "score_change", "score", "change of the score", shown="never") for name in KNOCKOUTS),
    *(_knockout(name, "moved", "moved", "how far the outputs move", shown="never") for name in KNOCKOUTS),
    word_of_results("knockout_split", "the part of the split that accuracy is on, or all", _scored_part),
    word_of_results(
        "knockout_aggregate",
        "the aggregate whose reference nodes were masked",
        lambda graph: graph.origin.run.verification.scope["aggregate"],
        shown="never",
    ),
]
