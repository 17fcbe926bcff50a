"""The keys and heads that a user means, or an error that says what does not fit."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.node_choice import NodeChoice, chosen_nodes
from attngraph_store.support.errors import UsageError, require_index


def chosen_heads(silenced: Any, heads_by_layer: Sequence[int]) -> list[tuple[int, int]]:
    """The (layer, head) pairs, once each is seen to name a head."""
    pairs = []
    for pair in silenced if isinstance(silenced, Iterable) else [silenced]:
        if isinstance(pair, str) or np.ndim(pair) != 1 or len(pair) != 2:
            raise UsageError(f"silenced lists (layer, head) pairs, as in [(0, 1)], not {pair!r:.40}")
        layer = require_index("layer", pair[0], len(heads_by_layer))
        pairs.append((layer, require_index("head", pair[1], heads_by_layer[layer])))
    return pairs


def as_flat_list(keys: NodeChoice) -> list[Any]:
    plain = keys.tolist() if hasattr(keys, "tolist") else keys
    if isinstance(plain, str | bytes) or not isinstance(plain, Iterable):
        return [plain]
    return [item.tolist() if hasattr(item, "tolist") else item for item in plain]


def places_in_samples(graph: InputGraph) -> np.ndarray:
    return np.arange(graph.size) - np.repeat(graph.sample_starts, graph.sample_sizes)


def chosen_keys(keys: NodeChoice, graph: InputGraph) -> np.ndarray:
    """True for each node that is meant. Indices count within each sample; a mask or a name spans them all."""
    if graph.offsets is None:
        return np.isin(np.arange(graph.size), chosen_nodes(keys, graph.names))
    items, places = as_flat_list(keys), places_in_samples(graph)
    if items and isinstance(items[0], bool | str):
        names = graph.node_data.get("name", places.astype(str))
        return np.isin(np.arange(graph.size), chosen_nodes(items, names))
    return np.isin(places, chosen_nodes(items, np.arange(places.max() + 1)))
