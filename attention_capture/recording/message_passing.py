"""The weights that PyG's attention layers put on their edges."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.hooks import RemovableHandle
from torch_geometric import EdgeIndex
from torch_geometric.nn import GATConv, GATv2Conv, TransformerConv
from torch_geometric.utils import is_sparse, to_edge_index

CONVOLUTIONS = (GATConv, GATv2Conv, TransformerConv)


@dataclass(frozen=True)
class EdgeCall:
    """`weights` is (edges, heads). The edges are the layer's own, with any self-loops that it added."""

    queries: np.ndarray
    keys: np.ndarray
    weights: np.ndarray


def edge_array(edge_index: Any) -> np.ndarray:
    """Sources above targets. PyG's sparse adjacencies are transposed."""
    if is_sparse(edge_index):
        return to_edge_index(edge_index)[0].numpy(force=True)[::-1]
    plain = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    return plain.numpy(force=True).copy()


def watch_edges(layer: Any, deliver: Callable[[Callable[[], EdgeCall]], None]) -> list[RemovableHandle]:
    """At each call of the layer, `deliver` gets a function that reads the weights."""
    current = {}

    def before_propagate(_: Any, inputs: tuple[Any, ...]) -> None:
        current["edges"] = inputs[0]

    def after_message(_: Any, inputs: tuple[dict[str, Any]], __: Any) -> None:
        def read() -> EdgeCall:
            sources, targets = edge_array(current["edges"])
            ends = (targets, sources) if layer.flow == "source_to_target" else (sources, targets)
            weights = layer._alpha if isinstance(layer, TransformerConv) else inputs[0]["alpha"]
            return EdgeCall(*ends, weights.float().numpy(force=True))

        deliver(read)

    return [
        layer.register_propagate_forward_pre_hook(before_propagate),
        layer.register_message_forward_hook(after_message),
    ]
