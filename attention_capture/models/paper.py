"""SC, SL, DLB and DL: the four variants of the Attention Graphs paper, as its authors' code ran them."""

from typing import Any

import torch
from torch import Tensor, nn

from attngraph_store.input_graph import InputGraph
from attngraph_store.matrix import Rows

from ..config import Config
from ..datasets.dataset import Dataset
from .dropout import dropout
from .layers import MultiHeadAttention, SparseInput
from .scopes import ConstantScope, DenseScope, Described, NeighborScope, Scope
from .sparse_ops import Pattern

INITIAL_BIAS_STRENGTH = 10.0


class ConstantAttention(nn.Module):
    """A GCN layer, called as `MultiHeadAttention` is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(
        self, matched: Tensor, states: Tensor, scope: ConstantScope, rate: float, trace: list[Described] | None
    ) -> Tensor:
        if trace is not None:
            trace.append(scope.describe())
        return nn.functional.linear(scope.mix(states), self.weight, self.bias)


class PaperModel(nn.Module):
    """A linear map, then `h + dropout(relu(attention(h)))` for each layer, then a linear classifier."""

    def __init__(self, config: Config, dataset: Dataset, graph: InputGraph, device: torch.device) -> None:
        super().__init__()
        self.config, self.graph, self.device = config, graph, device
        width, variant = config.width, config.variant
        self.features = Pattern(dataset.features, device)
        self.embed = SparseInput(dataset.features.shape[1], width)
        if variant == "dl":
            self.positions = torch.tensor(dataset.positional_encoding, device=device)
            self.embed_positions = nn.Linear(self.positions.shape[1], width)
        self.bias_strength = nn.Parameter(torch.tensor(INITIAL_BIAS_STRENGTH)) if variant == "dlb" else None
        self.layers = nn.ModuleList(
            ConstantAttention(width) if variant == "sc" else MultiHeadAttention(width, config.heads)
            for _ in range(config.layers)
        )
        self.classify = nn.Linear(width, dataset.classes)
        self.to(device)
        self.everyone = self.scope(slice(None))

    def scope(self, rows: Rows) -> Any:
        if self.config.variant == "sc":
            return ConstantScope(self.graph, rows, self.device)
        if self.config.variant == "sl":
            return NeighborScope(self.graph, rows, self.device, self.config.heads)
        return DenseScope(self.graph, rows, self.device, self.bias_strength)

    def forward(self, scored: Scope, trace: list[Described] | None = None) -> Tensor:
        """Class logits for the queries of `scored`. Each layer's attention is appended to `trace`."""
        rate = self.config.dropout if self.training else 0.0
        states = self.embed(self.features)  # (nodes, width)
        if self.config.variant == "dl":
            states = states + self.embed_positions(self.positions)
        for number, layer in enumerate(self.layers, 1):
            scope = scored if number == len(self.layers) else self.everyone
            states = scope.pick(states) + dropout(layer(states, states, scope, rate, trace).relu_(), rate)
        return self.classify(states)
