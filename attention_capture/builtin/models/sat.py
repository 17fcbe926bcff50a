"""A layer of the Structure-Aware Transformer, and one of its base GNN alone."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from ..config import Config
from .dropout import dropout, dropout_of_positive
from .extractors import BaseGnn, Extractor
from .layers import MultiHeadAttention
from .scopes import Described
from .structure import Structure


@dataclass(frozen=True)
class Context:
    """What all layers of one pass share. Each layer's attention is appended to `trace`."""

    structure: Structure
    edge_states: Tensor | None
    scope: Any
    dropout: float
    trace: list[Described] | None


class SatLayer(nn.Module):
    def __init__(self, config: Config, has_edge_features: bool) -> None:
        super().__init__()
        width, self.scales_by_degree = config.width, config.readout != "cls"
        self.extract = Extractor(config, has_edge_features)
        self.attention = MultiHeadAttention(width, config.heads, bias=False)
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.first_norm, self.second_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def forward(self, states: Tensor, context: Context) -> Tensor:
        rate = context.dropout
        matched = self.extract(states, context.structure, context.edge_states)  # (nodes, width)
        projection = self.attention.project(matched, states)
        attended = self.attention(matched, projection, context.scope, rate, context.trace)
        if self.scales_by_degree:
            attended = attended * context.structure.degree_scale
        states = self.first_norm(states + dropout(attended, rate))
        fed_forward = self.narrow(dropout_of_positive(self.widen(states), rate))
        return self.second_norm(states + dropout(fed_forward, rate))


class GnnLayer(nn.Module):
    def __init__(self, config: Config, has_edge_features: bool) -> None:
        super().__init__()
        self.gnn, self.norm = BaseGnn(config, has_edge_features), nn.BatchNorm1d(config.width)

    def forward(self, states: Tensor, context: Context) -> Tensor:
        passed = self.gnn(states, context.structure.messages, context.edge_states)
        return states + dropout_of_positive(self.norm(passed), context.dropout)


def make_head(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))
