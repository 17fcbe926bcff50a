"""Some graphs of a set, joined into one for a model."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from attngraph_store.records.input_graph import InputGraph

from .config import Config
from .datasets.graph_set import GraphSet

CLS = "[CLS]"


@dataclass(frozen=True)
class Batch:
    """With a [CLS] readout, each graph of `graph` ends in that token.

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
    def __init__(self, data: GraphSet, config: Config, device: torch.device) -> None:
        self._data, self._config, self._device = data, config, device
        self._tokens = int(config.readout == "cls")
        self._positions = data.positions(*config.encoding)
        self._hops = cache(self._search)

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

    def described(self, samples: np.ndarray) -> tuple[InputGraph, np.ndarray, np.ndarray]:
        """The joined graph with its nodes' attributes, and the numbers of its nodes and edges in the set."""
        graph, nodes, edges = self._join(samples)
        node_data = {name: column[nodes] for name, column in self._data.graph.node_data.items()}
        if self._tokens:
            for column in node_data.values():
                column[nodes < 0] = column.dtype.type()
            places = np.arange(graph.size) - np.repeat(
                graph.sample_starts, np.diff(self._data.offsets)[samples] + 1
            )
            names = node_data.get("name", places.astype(str)).astype(object)
            node_data |= {"name": np.where(nodes < 0, CLS, names), "extra_token": nodes < 0}
        return replace(graph, node_data=node_data), nodes, edges

    def _join(self, samples: np.ndarray) -> tuple[InputGraph, np.ndarray, np.ndarray]:
        whole = self._data.graph
        assert whole.edges is not None
        starts, sizes = self._data.offsets[samples], np.diff(self._data.offsets)[samples] + self._tokens
        offsets = np.append(0, np.cumsum(sizes))
        nodes = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes)
        if self._tokens:
            nodes[offsets[1:] - 1] = -1
        edges = [whole.sample_edges(sample) for sample in samples]
        shifts = np.repeat(offsets[:-1] - starts, [len(some) for some in edges])
        joined = np.concatenate(edges)
        graph = InputGraph(
            len(nodes), whole.edges[:, joined] + shifts, self._config.direction, offsets=offsets
        )
        return graph, nodes, joined

    def _search(self, sample: int) -> np.ndarray:
        return self._join(np.array([sample]))[0].hops.rows(slice(None))

    def _tensor(self, values: np.ndarray) -> Tensor:
        kind = torch.long if values.dtype.kind in "iu" else torch.float32
        return torch.tensor(values, dtype=kind, device=self._device)
