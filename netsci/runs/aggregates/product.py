"""The product of the layers as they are stored, with later ones on the left: the paper's Attention Graph."""

from ...core.combining import multiply
from .selection import Aggregated, Selection


def build(selection: Selection) -> Aggregated:
    return selection.combined_by(lambda layers: multiply(layers, selection.workspace))
