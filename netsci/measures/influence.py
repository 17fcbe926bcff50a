"""How near the aggregates are to true influence, as `verify` found. It describes the run, not one graph."""

import math
from typing import Any

from attngraph_store.support.errors import UndefinedError

from ..core.graph import Graph
from .column import Column
from .knockouts import of_results, word_of_results

CANDIDATES = {
    "product": "the product",
    "rollout": "rollout",
    "mean": "the mean",
    "prior": "the prior's rollout",
    "identity": "self-attention alone",
    "fitted": "the fitted aggregate, on held-out rows",
    "uniform": "uniform over the mask",
    "prior_fitted": "the same fit with the prior in every head's place",
}
_OLDER = "its results are from before there was this score: verify it again"
_NOT_FITTED = "there were too few rows of nodes to fit"
_NOT_SCORED = {"fitted": _NOT_FITTED, "prior_fitted": _NOT_FITTED, "identity": "the readout is pooled"}


def _score(table: str, name: str, field: str, meaning: str, **traits: Any) -> Column:
    """`table` is "influence", for that of node on node, or "readout"."""

    def measure(graph: Graph) -> float:
        results = graph.origin.run.verification
        if table == "readout":
            if not results.is_of_samples:
                raise UndefinedError("the predictions are not about whole graphs")
            scores = results.readout_by_aggregate.get(name)
        else:
            scores = _between_nodes(graph).scores_by_aggregate.get(name)
        if scores is None:
            raise UndefinedError(_OLDER)
        if math.isnan(scores["distance"]):
            raise UndefinedError(_NOT_SCORED.get(name, "no prediction has a gradient"))
        if math.isnan(scores[field]):
            raise UndefinedError("the weights are constant")
        return scores[field]

    return of_results(f"{table}_{field}_{name}", f"{meaning} {CANDIDATES[name]}", measure, **traits)


def _between_nodes(graph: Graph) -> Any:
    """The results, if they hold the influence of node on node."""
    results = graph.origin.run.verification
    if results.nearest is None:
        raise UndefinedError(results.why_unmeasured)
    return results


def _attention_adds(graph: Graph) -> str:
    results = _between_nodes(graph)
    if results.attention_adds is None:
        raise UndefinedError(_NOT_FITTED if "prior_fitted" in results.scores_by_aggregate else _OLDER)
    return "yes" if results.attention_adds else "not shown"


def _layers(graph: Graph) -> str:
    run = graph.origin.run
    return run.verification.scope["layers"] or ",".join(map(str, range(run.layers)))


COLUMNS = [
    *(_score("influence", name, "distance", "true influence's distance from") for name in CANDIDATES),
    *(
        _score("influence", name, "correlation", "its rank correlation with", shown="never")
        for name in CANDIDATES
    ),
    *(
        _score("readout", name, "distance", "the readout's influence's distance from", shown="never")
        for name in CANDIDATES
    ),
    *(
        _score("readout", name, "correlation", "its rank correlation with", shown="never")
        for name in CANDIDATES
    ),
    word_of_results(
        "trusted_aggregate",
        "the nearest, or none if it may be far or a baseline is nearer",
        lambda graph: _between_nodes(graph).trusted or "none",
    ),
    word_of_results(
        "attention_adds", "whether the fit is nearer than the same fit on the prior", _attention_adds
    ),
    word_of_results(
        "influence_layers", "those that product, rollout and mean were scored on", _layers, shown="never"
    ),
]
