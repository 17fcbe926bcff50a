"""The mean of the layers: where attention goes in one step."""

from ...core.combining import blend
from .selection import Aggregated, Selection


def build(selection: Selection) -> Aggregated:
    return selection.combined_by(blend)
