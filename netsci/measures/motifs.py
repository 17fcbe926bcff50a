"""Whether the attention that a prediction is read from goes to marked nodes, such as a mutagenic group."""

from dataclasses import dataclass

import numpy as np

from attngraph_store.support.errors import UndefinedError, UsageError

from ..graph import AttentionGraph, shared
from .column import Column
from .recovery import TIE


@dataclass(frozen=True)
class MotifRecovery:
    """The marked nodes' `share` of the attention, their `node_share`, and the AUROC of attention for them."""

    share: float
    node_share: float
    auroc: float


def readout_attention(graph: AttentionGraph) -> np.ndarray:
    """The row of the [CLS] token, the first extra one, or else in-strength. Extra tokens get NaN.

    It sums to 1 over the other nodes.
    """
    extra = graph._input.node_data.get("extra_token", np.zeros(graph.size, bool))
    weights = graph._matrix.rows(np.flatnonzero(extra)[:1])[0] if extra.any() else graph._margins.in_strength
    if not weights[~extra].any():
        raise UndefinedError("the readout attends to no node")
    return np.where(extra, np.nan, weights / weights[~extra].sum(dtype=np.float64))


@shared
def motif_recovery(graph: AttentionGraph, *, motif: str = "motif") -> MotifRecovery:
    """How well `readout_attention` finds the nodes whose true/false attribute `motif` is true.

    Weights within 1e-6 (relative) tie, and a tie counts a half in the AUROC.

    >>> from netsci import from_arrays
    >>> graph = from_arrays([[[0.5, 0.25, 0.25]] * 3], node_data={"motif": [True, True, False]}).graph()
    >>> motif_recovery(graph).share, motif_recovery(graph).auroc
    (0.75, 0.75)
    """
    marks = graph._input.node_data.get(motif)
    if marks is None:
        raise UndefinedError(f"the nodes have no attribute {motif!r}")
    if not np.isin(marks, (0, 1)).all():
        raise UsageError(f"the node attribute {motif!r} is not true/false")
    weights = readout_attention(graph)
    inside, outside = (np.sort(weights[(marks == mark) & ~np.isnan(weights)]) for mark in (1, 0))
    if not len(inside) or not len(outside):
        raise UndefinedError(f"no node or every node is marked as {motif}")
    beaten = np.mean(
        [outside.searchsorted(inside * (1 - TIE)), outside.searchsorted(inside * (1 + TIE), "right")]
    )
    return MotifRecovery(
        float(inside.sum()), len(inside) / (len(inside) + len(outside)), float(beaten / len(outside))
    )


def _column(name: str, meaning: str, field: str, baseline: bool = True) -> Column:
    def measure(graph: AttentionGraph, motif: str) -> float:
        return getattr(motif_recovery(graph, motif=motif), field)

    return Column(
        name,
        meaning,
        measure,
        baseline=baseline,
        of_input=not baseline,
        shown="if defined",
        options=("motif",),
    )


COLUMNS = [
    _column("motif_share", "share of the readout's attention on the motif", "share"),
    _column("motif_node_share", "share of nodes in the motif", "node_share", baseline=False),
    _column("motif_auroc", "how well attention ranks the motif (0.5 = chance)", "auroc"),
]
