"""Whether the attention that a prediction is read from goes to marked nodes, such as a mutagenic group."""

from dataclasses import dataclass

import numpy as np

from attngraph_store.matrices.matrix import densify
from attngraph_store.support.errors import UndefinedError, UsageError

from ..core.caching import cached_per_graph
from ..core.graph import Graph
from ..core.undefined import require
from .column import Column
from .ties import TIE, count_below


@dataclass(frozen=True)
class MotifRecovery:
    """The marked nodes' `share` of the attention, their `node_share`, and the AUROC of attention for them."""

    share: float
    node_share: float
    auroc: float


def readout_attention(graph: Graph) -> np.ndarray:
    """The attention that a prediction about the whole graph is read from.

    That is the row of [CLS], or else of the first extra token that is no register. Without either, it is
    in-strength.

    Args:
        graph: An attention graph, or its prior.

    Returns:
        One value a node. Extra tokens get NaN, and the others sum to 1.
    """
    extra = graph.node_data.get("extra_token", np.zeros(graph.size, bool))
    roles = graph.node_data.get("token_role", np.full(extra.shape, ""))
    readouts = roles == "cls" if (roles == "cls").any() else extra & (roles != "register")
    if readouts.any():
        token = int(readouts.argmax(axis=-1).min())  # the graphs of a stack have it in the same place
        weights = densify(graph.rows(slice(token, token + 1)))[..., 0, :]
    else:
        weights = graph.margins.in_strength
    total = np.where(extra, 0, weights).sum(axis=-1, keepdims=True, dtype=np.float64)
    require(total[..., 0] > 0, "the readout attends to no node")
    return np.where(extra, np.nan, weights / total)


def motif_recovery(graph: Graph, *, motif: str = "motif") -> MotifRecovery:
    """How well `readout_attention` finds the marked nodes.

    Args:
        graph: An attention graph, or its prior.
        motif: The name of the true/false node attribute that marks them.

    Returns:
        Their `share` of the attention, their `node_share`, which is chance, and the `auroc` of attention as a
        test for them. Weights within 1e-6 (relative) tie, and a tie counts a half.

    >>> from netsci import from_arrays
    >>> graph = from_arrays([[[0.5, 0.25, 0.25]] * 3], node_data={"motif": [True, True, False]}).graph()
    >>> motif_recovery(graph).share, motif_recovery(graph).auroc
    (0.75, 0.75)
    """
    return MotifRecovery(**{name: float(value) for name, value in _scores(graph, motif).items()})


@cached_per_graph
def _scores(graph: Graph, motif: str) -> dict[str, np.ndarray]:
    marks = graph.node_data.get(motif)
    if marks is None:
        raise UndefinedError(f"the nodes have no attribute {motif!r}")
    if not np.isin(marks, (0, 1)).all():
        raise UsageError(f"the node attribute {motif!r} is not true/false")
    weights = readout_attention(graph)
    inside, outside = (marks == 1) & ~np.isnan(weights), (marks == 0) & ~np.isnan(weights)
    marked, unmarked = inside.sum(axis=-1), outside.sum(axis=-1)
    require((marked > 0) & (unmarked > 0), f"no node or every node is marked as {motif}")
    rivals = np.sort(np.where(outside, weights, np.inf))
    below = count_below(rivals, weights * (1 - TIE))
    below_or_tied = count_below(rivals, weights * (1 + TIE), or_equal=True)
    beaten = np.where(inside, (below + below_or_tied) / 2, 0).sum(axis=-1)
    return {
        "share": np.where(inside, weights, 0).sum(axis=-1),
        "node_share": marked / (marked + unmarked),
        "auroc": beaten / (marked * unmarked),
    }


def _column(name: str, meaning: str, field: str, baseline: bool = True) -> Column:
    def measure(graph: Graph, motif: str) -> np.ndarray:
        return _scores(graph, motif)[field]

    return Column(
        name,
        meaning,
        measure,
        baseline=baseline,
        of_input=not baseline,
        shown="if defined",
        options=("motif",),
        stacks=True,
    )


COLUMNS = [
    _column("motif_share", "share of the readout's attention on the motif", "share"),
    _column("motif_node_share", "share of nodes in the motif", "node_share", baseline=False),
    _column("motif_auroc", "how well attention ranks the motif (0.5 = chance)", "auroc"),
]
