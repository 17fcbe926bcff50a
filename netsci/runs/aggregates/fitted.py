"""The layer product as `verify` calibrated it against true influence."""

from attngraph_store.records.schema import Record
from attngraph_store.support.errors import UndefinedError, UsageError

from ...core.combining import multiply
from .selection import Aggregated, Selection


def build(selection: Selection) -> Aggregated:
    """Some of the layers give the product of their fitted mixtures, as the gains span the whole model."""
    if selection.head is not None or selection.combine_heads != "mean":
        raise UsageError("fitted weighs the heads itself: choose no head, and no other way to combine them")
    results, workspace = selection.verification(), selection.workspace
    fit, layers = results._fit, dict(zip(selection.numbers, selection.layers, strict=True))
    if fit is None:
        if results.nearest is None:
            raise UndefinedError(f"no aggregate was fitted: {results.why_unmeasured}")
        raise UndefinedError("its results hold no fitted aggregate: verify it again, with two rows or more")
    prior = multiply(fit.mixtures(layers, selection.nodes, of_prior=True), workspace)
    if selection.is_whole_model:
        nodes = slice(*results._truth.offsets[selection.sample : selection.sample + 2])
        weights = fit.matrix(Record(selection.nodes, selection.layers), nodes, workspace)
    else:
        weights = multiply(fit.mixtures(layers, selection.nodes), workspace)
    return Aggregated(weights, prior, is_readout=not results.has_fitted_graph)
