"""Any variant on batches of small graphs: an embedding, the variant's layers, a readout and an MLP."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..batches import Batch
from ..config import Config
from ..datasets.sets import SetOfGraphs
from .dropout import dropout
from .layers import ConstantAttention, MultiHeadAttention
from .padded import PaddedScope
from .paper import INITIAL_BIAS_STRENGTH
from .sat import Context, GnnLayer, SatLayer, make_head
from .scopes import ConstantScope, Described, NeighborScope, Scope
from .structure import Structure


class CategoryEmbedding(nn.Module):
    """The sum of one learned vector for each column's category."""

    def __init__(self, largest: np.ndarray, width: int) -> None:
        super().__init__()
        self.columns = nn.ModuleList(nn.Embedding(int(top) + 1, width) for top in largest)

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([embed(features[:, i]) for i, embed in enumerate(self.columns)]).sum(0)


def _embedding(largest: np.ndarray, width: int) -> nn.Module:
    return CategoryEmbedding(largest, width) if largest.dtype.kind in "iu" else nn.Linear(len(largest), width)


@dataclass(frozen=True)
class Shapes:
    """What a model must know of its data, where the `SetOfGraphs` that says so is not at hand."""

    largest_features: np.ndarray
    largest_edge_features: np.ndarray | None
    outputs: int
    is_node_task: bool


class PaperLayer(nn.Module):
    """A layer of SC, SL, DLB or DL."""

    def __init__(self, config: Config, has_edge_features: bool) -> None:
        super().__init__()
        width = config.width
        self.mix = (
            ConstantAttention(width) if config.variant == "sc" else MultiHeadAttention(width, config.heads)
        )

    def forward(self, states: Tensor, context: Context) -> Tensor:
        mixed = self.mix(
            states, self.mix.project(states, states), context.scope, context.dropout, context.trace
        )
        return states + dropout(mixed.relu(), context.dropout)


class ManyGraphModel(nn.Module):
    def __init__(self, config: Config, data: SetOfGraphs | Shapes, device: torch.device) -> None:
        super().__init__()
        self.config, self.device, self.is_node_task = config, device, data.is_node_task
        width, (encoding, encoding_width) = config.width, config.encoding
        self.embed = _embedding(data.largest_features, width)
        self.embed_positions = None if encoding == "none" else nn.Linear(encoding_width, width)
        self.token = nn.Parameter(torch.randn(width)) if config.readout == "cls" else None
        self.bias_strength = (
            nn.Parameter(torch.tensor(INITIAL_BIAS_STRENGTH)) if config.variant == "dlb" else None
        )
        layer: Any = {"sat": SatLayer, "gnn": GnnLayer}.get(config.variant, PaperLayer)
        self.layers = nn.ModuleList(
            layer(config, data.largest_edge_features is not None) for _ in range(config.layers)
        )
        self.embed_edges = None
        if data.largest_edge_features is not None and any(
            getattr(part, "takes_edges", False) for part in self.modules()
        ):
            self.embed_edges = _embedding(data.largest_edge_features, config.edge_width)
        self.predict = make_head(width, data.outputs)
        self.to(device)

    def forward(self, batch: Batch, trace: list[Described] | None = None) -> Tensor:
        """(graphs, outputs), or (nodes, outputs) in a node task."""
        states = self.embed(batch.features)  # (nodes, width)
        if self.embed_positions is not None:
            states = states + self.embed_positions(batch.positions)
        if self.token is not None:
            states = torch.where(
                torch.tensor(batch.nodes[:, None] < 0, device=self.device), self.token, states
            )
        edge_states, edge_rows = self._edge_states(batch)
        context = Context(
            Structure(batch.graph, self.config.k, self.device, edge_rows),
            edge_states,
            self.scope(batch),
            self.config.dropout * self.training,
            trace,
        )
        for layer in self.layers:
            states = layer(states, context)
        return self.predict(states if self.is_node_task else self._read_out(states, batch))

    def scope(self, batch: Batch) -> Scope | None:
        if self.config.variant == "sc":
            return ConstantScope(batch.graph, slice(None), self.device)
        if self.config.variant == "sl":
            return NeighborScope(batch.graph, slice(None), self.device, self.config.heads)
        if self.config.variant == "gnn":
            return None
        return PaddedScope(batch.graph, self.device, batch.hops, self.bias_strength)

    def _edge_states(self, batch: Batch) -> tuple[Tensor | None, np.ndarray | None]:
        """Edges of the same categories share one row of states. With the states comes each edge's row."""
        if self.embed_edges is None or batch.edge_features is None:
            return None, None
        if batch.edge_features.is_floating_point():
            return self.embed_edges(batch.edge_features), None
        features = batch.edge_features.numpy(force=True)
        rows = np.zeros(len(features), int)
        for column in features.T:
            _, first, rows = np.unique(rows * (column.max(initial=0) + 1) + column, True, True)
        return self.embed_edges(batch.edge_features[first]), rows

    def _read_out(self, states: Tensor, batch: Batch) -> Tensor:
        offsets = torch.tensor(batch.graph.offsets, device=self.device)
        if self.config.readout == "cls":
            return states.index_select(0, offsets[1:] - 1)
        sizes = offsets.diff()
        sums = states.new_zeros(len(sizes), states.shape[1]).index_add(
            0, torch.repeat_interleave(sizes), states
        )
        return sums if self.config.readout == "sum" else sums / sizes[:, None]
