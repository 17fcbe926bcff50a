"""A built-in model of a set of graphs, with its saved graphs in batches, from the arrays of its run file."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attngraph_store.matrices.matrix import split_rows
from attngraph_store.records.input_graph import InputGraph
from attngraph_store.records.reruns import Change
from attngraph_store.records.schema import Record
from attngraph_store.support.errors import require_choice

from ...replaying.batch import Outputs, Taps
from ...replaying.engine import intervening
from ...replaying.knockouts import knocked_out
from ..batches import Batch
from ..config import Config
from ..datasets.graph_set import METRICS
from ..datasets.positional import encode_positions
from ..models.many_graphs import ManyGraphModel, Shapes

_PAIRS_A_BATCH = 2**18  # about 250 molecules


def set_model(record: Record, config: Config, device: str) -> ManyGraphModel:
    """A model of the saved shape, with random weights.

    The saved graphs may lack a category or a class that training saw, so the sizes come from the weights.
    """
    if record.arrays["weights/predict.0.weight"].shape != (config.width, config.width):
        raise ValueError("the configuration does not fit the weights")
    [outputs] = record.arrays["weights/predict.2.bias"].shape
    of_edges = _largest(record, "edge_features", "embed_edges") if "edge_features" in record.arrays else None
    of_nodes, metric = _largest(record, "node_features", "embed"), record.provenance["metric"]
    require_choice("metric", metric, (*METRICS, "f1"))
    shapes = Shapes(of_nodes, of_edges, outputs, metric == "balanced_accuracy")
    return ManyGraphModel(config, shapes, torch.device(device))


def _largest(record: Record, name: str, module: str) -> np.ndarray:
    """The last category of each column, if the columns are categories."""
    features = record.arrays[name][...]
    tables = [f"weights/{module}.columns.{column}.weight" for column in range(features.shape[1])]
    if tables[0] not in record.arrays:
        return np.zeros(features.shape[1], features.dtype)
    return np.array([record.arrays[table].shape[0] - 1 for table in tables])


@dataclass(frozen=True)
class _SavedInputs:
    """Some graphs end to end. Where the model reads out through [CLS], each ends in that token."""

    graph: InputGraph
    is_token: np.ndarray
    features: np.ndarray
    edge_features: np.ndarray | None
    positions: np.ndarray | None

    def of(self, kept: np.ndarray) -> "_SavedInputs":
        """The nodes where `kept` is true, and the edges among them. A graph with none of them is left out."""
        graph, numbers = self.graph, np.cumsum(kept) - 1
        assert graph.edges is not None
        kept_edges = kept[graph.edges].all(axis=0)
        sizes = np.add.reduceat(kept, graph.sample_starts, dtype=int)
        offsets = np.append(0, np.cumsum(sizes[sizes > 0]))
        edges = numbers[graph.edges[:, kept_edges]]
        node_data = {name: column[kept] for name, column in graph.node_data.items() if name != "prediction"}
        return _SavedInputs(
            InputGraph(int(kept.sum()), edges, graph.direction, node_data, offsets=offsets),
            self.is_token[kept],
            self.features[kept],
            None if self.edge_features is None else self.edge_features[kept_edges],
            None if self.positions is None else self.positions[kept],
        )

    def encoded_again(self, config: Config) -> "_SavedInputs":
        """With the positions of the graphs as they are now, since the old ones describe removed nodes too."""
        if self.positions is None:
            return self
        positions = np.zeros_like(self.positions)
        positions[~self.is_token] = encode_positions(self.of(~self.is_token).graph, *config.encoding)
        return replace(self, positions=positions)


class SavedBatch:
    def __init__(self, model: ManyGraphModel, inputs: _SavedInputs, nodes: slice, samples: slice) -> None:
        self._model, self._inputs, self.nodes, self.samples = model, inputs, nodes, samples

    def run(self, change: Change, taps: Taps) -> Outputs:
        if change.removed is None:
            return Outputs(self._forward(self._whole, change, taps))
        kept = ~change.removed
        remaining = self._inputs.of(kept).encoded_again(self._model.config)
        values = self._forward(self._as_batch(remaining), Change(), taps)
        if not self._model.is_node_task:
            return Outputs(values)
        of_all_nodes = values.new_zeros(len(kept), values.shape[1])
        of_all_nodes[torch.as_tensor(kept, device=values.device)] = values
        return Outputs(of_all_nodes)

    def last_states(self, taps: Taps) -> tuple[Tensor, np.ndarray]:
        states: list[Tensor] = []
        with self._model.layers[-1].register_forward_hook(lambda _, __, output: states.append(output)):
            self.run(Change(), taps)
        return states[0], np.ones(len(states[0]), bool)

    def _forward(self, batch: Batch, change: Change, taps: Taps) -> Tensor:
        def tapped(_: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
            states, *others = arguments  # the embedded nodes with their positions, and the [CLS] tokens
            return taps.on_all_nodes(states), *others

        with (
            self._model.layers[0].register_forward_pre_hook(tapped),
            intervening(self._model, knocked_out(change, taps)),
        ):
            return self._model(batch)

    @cached_property
    def _whole(self) -> Batch:
        return self._as_batch(self._inputs)

    def _as_batch(self, inputs: _SavedInputs) -> Batch:
        def tensor(values: np.ndarray | None) -> Any:
            if values is None:
                return None
            kind = torch.long if values.dtype.kind in "iu" else torch.float32
            return torch.tensor(values, dtype=kind, device=self._model.device)

        graph, hops = inputs.graph, None
        if self._model.config.variant == "dlb":
            hops = [graph.sample(sample).hops.rows(slice(None)) for sample in range(graph.samples)]
        nodes = np.where(inputs.is_token, -1, np.arange(graph.size))
        parts = map(tensor, (inputs.features, inputs.edge_features, inputs.positions))
        return Batch(graph, nodes, next(parts), next(parts), next(parts), torch.empty(0), hops)


def saved_batches(record: Record, model: ManyGraphModel) -> list[SavedBatch]:
    graph, arrays = record.graph, record.arrays
    everything = _SavedInputs(
        graph,
        graph.node_data.get("extra_token", np.zeros(graph.size, bool)),
        arrays["node_features"][...],
        arrays["edge_features"][...] if "edge_features" in arrays else None,
        arrays["positional_encoding"][...] if "positional_encoding" in arrays else None,
    )
    offsets, batches = graph.sample_bounds, []
    for samples in split_rows(np.diff(offsets) ** 2, _PAIRS_A_BATCH):
        nodes = slice(int(offsets[samples.start]), int(offsets[samples.stop]))
        kept = np.zeros(graph.size, bool)
        kept[nodes] = True
        batches.append(SavedBatch(model, everything.of(kept), nodes, samples))
    return batches


def saved_column(record: Record, name: str) -> np.ndarray:
    """The "target" or "prediction" of each graph, as (graphs, tasks)."""
    columns = record.graph.sample_data
    if name in columns:
        return columns[name][:, None]
    tasks = sum(column.startswith(f"{name}_") for column in columns)
    return np.column_stack([columns[f"{name}_{task}"] for task in range(tasks)])
