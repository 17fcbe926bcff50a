"""How much attention each node keeps for itself."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from attngraph_store.support.errors import UndefinedError

from ..blocks import diagonal_of, reciprocal
from ..graph import AttentionGraph, shared
from .column import ByRow, Column
from .labels import class_codes

NO_ATTENTION = "every row is empty"


@dataclass(frozen=True)
class SelfLoopMass:
    """`per_node` is NaN for an empty row. `by_class` is empty without labels."""

    mean: float
    per_node: np.ndarray
    by_class: dict[Any, float]


def self_loop_mass(graph: AttentionGraph) -> SelfLoopMass:
    """`A[i, i] / sum(A[i, :])` for each node, and its means. Empty rows are left out of the means.

    >>> from netsci import from_arrays
    >>> self_loop_mass(from_arrays([[[1, 3, 0], [0, 2, 0], [0, 0, 0]]]).graph()).mean
    0.625
    """
    mean = MEAN_SELF_LOOP_MASS(graph)
    mass, attends = _terms(graph).T
    by_class = {}
    with suppress(UndefinedError):
        classes, codes = class_codes(graph)
        for code, name in enumerate(classes.tolist()):
            members = mass[(codes == code) & (attends > 0)]
            by_class[name] = float(members.mean()) if len(members) else np.nan
    return SelfLoopMass(mean, np.where(attends > 0, mass, np.nan), by_class)


@shared
def _terms(graph: AttentionGraph) -> np.ndarray:
    diagonal = np.concatenate([diagonal_of(block, rows) for rows, block in graph._blocks()])
    row_sums = graph._margins.row_sums[graph._rows]
    return np.column_stack([diagonal * reciprocal(row_sums), row_sums > 0])


MEAN_SELF_LOOP_MASS = ByRow(_terms, NO_ATTENTION)

COLUMNS = [
    Column(
        "self_loop_mass", "share of attention that a node pays to itself", MEAN_SELF_LOOP_MASS, shown="always"
    )
]
