"""Some graphs of a set, joined into one for a model."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from attngraph_store.records.input_graph import InputGraph

from .config import Config
from .datasets.graph_set import GraphSet
from .datasets.sets import SetOfGraphs

CLS = "[CLS]"


@dataclass(frozen=True)
class Batch:
    """Some graphs as a model takes them. With a [CLS] readout, each graph of `graph` ends in that token.

    `nodes` gives each node's number in the set, and -1 for a token. `hops` is there for DLB only.
    """

    graph: InputGraph
    nodes: np.ndarray
    features: Tensor
    edge_features: Tensor | None
    positions: Tensor | None
    targets: Tensor
    hops: list[np.ndarray] | None


class Batcher:
    """Takes batches from a set, as a model's `Config` wants them."""

    def __init__(self, data: SetOfGraphs, config: Config, device: torch.device) -> None:
        self._data, self._config, self._device = data, config, device
        self._tokens = int(config.readout == "cls")
        self._positions = data.positions(*config.encoding)
        self._hops = cache(self._search) if isinstance(data, GraphSet) else self._search

    def take(self, samples: np.ndarray) -> Batch:
        data = self._data
        graph, nodes, edges = self._join(samples)

        def tensor(values: np.ndarray | None, rows: np.ndarray) -> Tensor | None:
            return None if values is None else self._tensor(values[rows])

        return Batch(
            graph,
            nodes,
            self._tensor(data.features[nodes]),
            tensor(data.edge_features, edges),
            tensor(self._positions, nodes),
            self._tensor(data.targets[nodes if data.is_node_task else samples]),
            [self._hops(sample) for sample in samples] if self._config.variant == "dlb" else None,
        )

    def node_data(self, batch: Batch) -> dict[str, np.ndarray]:
        """The attributes of a batch's nodes, with those of its [CLS] tokens."""
        node_data, is_token = self._data.node_data_of(batch.nodes), batch.nodes < 0
        if not self._tokens:
            return node_data
        for name, column in node_data.items():
            column[is_token] = -1 if name == "parent" else column.dtype.type()
        places = np.arange(batch.graph.size) - np.repeat(batch.graph.sample_starts, batch.graph.sample_sizes)
        names = node_data.get("name", places.astype(str)).astype(object)
        return node_data | {"name": np.where(is_token, CLS, names), "extra_token": is_token}

    def _join(self, samples: np.ndarray) -> tuple[InputGraph, np.ndarray, np.ndarray]:
        starts = self._data.offsets[samples]
        sizes = self._data.offsets[samples + 1] - starts + self._tokens
        offsets = np.append(0, np.cumsum(sizes))
        nodes = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)
        if self._tokens:
            nodes[offsets[1:] - 1] = -1
        ends, counts, edges = self._data.edges_of(samples)
        joined = ends + np.repeat(offsets[:-1], counts)
        return InputGraph(len(nodes), joined, self._config.direction, offsets=offsets), nodes, edges

    def _search(self, sample: int) -> np.ndarray:
        return self._join(np.array([sample]))[0].hops.rows(slice(None))

    def _tensor(self, values: np.ndarray) -> Tensor:
        kind = torch.long if values.dtype.kind in "iu" else torch.float32
        return torch.tensor(values, dtype=kind, device=self._device)
