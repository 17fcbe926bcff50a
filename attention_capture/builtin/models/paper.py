"""SC, SL, DLB and DL: the four variants of the Attention Graphs paper, as its authors' code ran them."""

from typing import Any

import torch
from torch import Tensor, nn

from attngraph_store.matrices.matrix import Rows
from attngraph_store.records.input_graph import InputGraph

from ..config import Config
from ..datasets.dataset import Dataset
from .dropout import dropout
from .layers import ConstantAttention, GraphInput, MultiHeadAttention
from .scopes import ConstantScope, DenseScope, Described, NeighborScope, Projection, Scope

INITIAL_BIAS_STRENGTH = 10.0


class PaperModel(nn.Module):
    """A linear map, then `h + dropout(relu(attention(h)))` for each layer, then a linear classifier."""

    def __init__(self, config: Config, dataset: Dataset, graph: InputGraph, device: torch.device) -> None:
        super().__init__()
        self.config, self.graph, self.device = config, graph, device
        width, variant = config.width, config.variant
        self.embed = GraphInput(config, dataset, device)
        self.bias_strength = nn.Parameter(torch.tensor(INITIAL_BIAS_STRENGTH)) if variant == "dlb" else None
        self.layers: Any = nn.ModuleList(
            ConstantAttention(width) if variant == "sc" else MultiHeadAttention(width, config.heads)
            for _ in range(config.layers)
        )
        self.classify = nn.Linear(width, dataset.classes)
        self.to(device)
        self.everyone = self.scope(slice(None))

    def scope(self, rows: Rows) -> Scope:
        if self.config.variant == "sc":
            return ConstantScope(self.graph, rows, self.device)
        if self.config.variant == "sl":
            return NeighborScope(self.graph, rows, self.device, self.config.heads)
        return DenseScope(self.graph, rows, self.device, self.bias_strength)

    def opening(self) -> tuple[Tensor, Projection]:
        """The work before the first dropout, which an evaluation shares with the next training step."""
        states = self.embed()  # (nodes, width)
        return states, self.layers[0].project(states, states)

    def forward(
        self, opening: tuple[Tensor, Projection], scored: Scope, trace: list[Described] | None = None
    ) -> Tensor:
        """Class logits for the queries of `scored`. Each layer's attention is appended to `trace`."""
        rate = self.config.dropout if self.training else 0.0
        states, projection = opening
        for number, layer in enumerate(self.layers):
            if number > 0:
                projection = layer.project(states, states)
            scope = scored if number == len(self.layers) - 1 else self.everyone
            states = scope.pick(states) + dropout(layer(states, projection, scope, rate, trace).relu_(), rate)
        return self.classify(states)
