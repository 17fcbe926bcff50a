"""The product of the layers, each mixed with the identity to allow for the residual stream."""

from collections.abc import Sequence

from attngraph_store.matrices.matrix import Matrix

from ...core.combining import WithResidual, multiply
from .selection import Aggregated, Selection


def build(selection: Selection) -> Aggregated:
    return selection.combined_by(lambda layers: roll_out(layers, selection))


def roll_out(layers: Sequence[Matrix], selection: Selection) -> Matrix:
    return multiply([WithResidual(layer, selection.residual) for layer in layers], selection.workspace)
