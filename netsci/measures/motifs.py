"""Whether the attention that a prediction is read from goes to marked nodes, such as a mutagenic group."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from attngraph_store.matrices.matrix import densify
from attngraph_store.records.input_graph import ROW_RECORDED
from attngraph_store.support.errors import UndefinedError

from ..core.caching import cached_per_graph
from ..core.graph import Graph
from ..core.graph_argument import takes_graph
from ..core.undefined import require
from .by_row import require_all_rows
from .column import Column
from .ties import TIE, count_below

_NO_READOUT_ROW = "the row of the readout's token was not recorded"


@dataclass(frozen=True)
class MotifRecovery:
    """The marked nodes' `share` of the attention, their `node_share`, and the AUROC of attention for them."""

    share: float
    node_share: float
    auroc: float


def readout_token(graph: Graph) -> int | None:
    """[CLS], or else the first extra token that is no register. A bundle has it in the same place."""
    extra = graph.node_data.get("extra_token", np.zeros(graph.size, bool))
    roles = graph.node_data.get("token_role", np.full(extra.shape, ""))
    readouts = roles == "cls" if (roles == "cls").any() else extra & (roles != "register")
    return int(readouts.argmax(axis=-1).min()) if readouts.any() else None


@takes_graph
def readout_attention(graph: Graph) -> np.ndarray:
    """The attention that a prediction about the whole graph is read from.

    That is the row of [CLS], or else of the first extra token that is no register. Without either, it is
    in-strength.

    Args:
        graph: An attention graph, or its prior.

    Returns:
        One value a node. Extra tokens get NaN, and the others sum to 1.
    """
    if (token := readout_token(graph)) is not None:
        if "recorded_rows" in graph.provenance:
            require(graph.node_data[ROW_RECORDED][token], _NO_READOUT_ROW)
        weights = densify(graph.rows(slice(token, token + 1)))[..., 0, :]
    else:
        weights = graph.margins.in_strength
    return _shares_of_nodes(graph, weights, "the readout attends to no node")


def _readout_row(graph: Graph) -> np.ndarray:
    """Of true influence, the readout's row will do. In-strength is over the rows that were recorded."""
    if not graph.provenance.get("readout_only") and "recorded_rows" not in graph.provenance:
        require_all_rows(graph)
    return readout_attention(graph)


def _readout_influence(graph: Graph) -> np.ndarray:
    """What `verify` measured for the graph's sample, whichever of its layers and heads the graph shows."""
    run = graph.origin.run
    if not run.verification.is_of_samples:
        raise UndefinedError("the predictions are not about whole graphs")
    sample = graph.provenance["sample"]
    weights = run.verification.readout_influence(0 if sample is None else sample)
    if graph.origin.nodes is not None and graph.origin.nodes.max() < weights.shape[-1]:
        weights = weights[graph.origin.nodes]
    if weights.shape[-1] != graph.size:
        raise UndefinedError("these layers run over a part of the sample's nodes")
    return _shares_of_nodes(graph, weights, "verify measured no influence on this graph's prediction")


def _shares_of_nodes(graph: Graph, weights: np.ndarray, if_none: str) -> np.ndarray:
    extra = graph.node_data.get("extra_token", False)
    total = np.where(extra, 0, weights).sum(axis=-1, keepdims=True, dtype=np.float64)
    require(total[..., 0] > 0, if_none)
    return np.where(extra, np.nan, weights / total)


@takes_graph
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
    scores = _scores(graph, motif, readout_attention)
    return MotifRecovery(**{name: float(value) for name, value in scores.items()})


@cached_per_graph
def _scores(graph: Graph, motif: str, readout: Callable[[Graph], np.ndarray]) -> dict[str, np.ndarray]:
    marks = graph.node_data.get(motif)
    if marks is None:
        raise UndefinedError(f"the nodes have no attribute {motif!r}")
    if not np.isin(marks, (0, 1)).all():
        raise UndefinedError(f"the node attribute {motif!r} is not true/false")
    weights = readout(graph)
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


def _column(
    name: str, meaning: str, field: str, readout: Callable[[Graph], np.ndarray], **traits: Any
) -> Column:
    def measure(graph: Graph, motif: str) -> np.ndarray:
        return _scores(graph, motif, readout)[field]

    return Column(
        name, meaning, measure, shown="if defined", options=("motif",), bundles=True, any_rows=True, **traits
    )


_OF_INPUT = {"baseline": False, "of_input": True}
_OF_INFLUENCE = {"baseline": False, "once_verified": True}
COLUMNS = [
    _column("motif_share", "share that [CLS], or else all rows, give the motif", "share", _readout_row),
    _column("motif_node_share", "share of nodes in the motif", "node_share", _readout_row, **_OF_INPUT),
    _column("motif_auroc", "how well attention ranks the motif (0.5 = chance)", "auroc", _readout_row),
    _column(
        "motif_share_influence",
        "share of the true influence that the motif has",
        "share",
        _readout_influence,
        **_OF_INFLUENCE,
    ),
    _column(
        "motif_auroc_influence",
        "how well true influence ranks the motif",
        "auroc",
        _readout_influence,
        **_OF_INFLUENCE,
    ),
]
