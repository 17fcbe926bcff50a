"""The true influence that `verify` measured. It has no prior of its own, so the prior's rollout stands in."""

from attngraph_store.support.errors import UsageError
from attngraph_store.support.progress import log

from ..verified.results import on_rows
from .rollout import roll_out
from .selection import Aggregated, Selection


def build(selection: Selection) -> Aggregated:
    if selection.head is not None or not selection.is_whole_model:
        raise UsageError("influence is of the whole model, not of a layer or head")
    results, prior = selection.verification(), roll_out(selection.priors(), selection)
    rows = results.rows
    if len(rows) == selection.nodes.size:
        return Aggregated(results._weights, prior)
    log.warning("influence was measured for %d nodes, and the other rows are empty", len(rows))
    return Aggregated(results._weights, on_rows(prior.rows(rows), rows), rows)
