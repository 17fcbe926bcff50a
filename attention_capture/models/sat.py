"""The Structure-Aware Transformer with the k-subtree extractor on a GCN, for one large graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from attngraph_store.input_graph import InputGraph
from attngraph_store.matrix import Rows

from ..config import Config
from ..datasets.dataset import Dataset
from .dropout import dropout
from .layers import ConstantAttention, MultiHeadAttention, SparseInput
from .scopes import ConstantScope, DenseScope, Described, Scope
from .sparse_ops import Pattern

SUBTREE_DEPTH = 2


class SubtreeExtractor(nn.Module):
    """The input and the output of each GCN layer, concatenated, normalised and projected."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions: Any = nn.ModuleList(ConstantAttention(width) for _ in range(SUBTREE_DEPTH))
        self.norm = nn.BatchNorm1d((SUBTREE_DEPTH + 1) * width)
        self.project = nn.Linear((SUBTREE_DEPTH + 1) * width, width)

    def forward(self, states: Tensor, neighbors: ConstantScope) -> Tensor:
        depths = [states]
        for convolution in self.convolutions:
            depths.append(convolution.convolve(depths[-1], neighbors).relu())
        return self.project(self.norm(torch.cat(depths, dim=1)))


class SatLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.extract = SubtreeExtractor(width)
        self.attention = MultiHeadAttention(width, heads, bias=False)
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.first_norm, self.second_norm = nn.BatchNorm1d(width), nn.BatchNorm1d(width)

    def forward(
        self, states: Tensor, model: "SatModel", rate: float, trace: list[Described] | None
    ) -> Tensor:
        structure = self.extract(states, model.neighbors)
        projection = self.attention.project(structure, states)
        attended = self.attention(structure, projection, model.everyone, rate, trace)
        states = self.first_norm(states + dropout(attended * model.degree_scale, rate))
        fed_forward = self.narrow(dropout(self.widen(states).relu(), rate))
        return self.second_norm(states + dropout(fed_forward, rate))


class SatModel(nn.Module):
    def __init__(self, config: Config, dataset: Dataset, graph: InputGraph, device: torch.device) -> None:
        super().__init__()
        self.config, self.graph, self.device = config, graph, device
        width = config.width
        self.features = Pattern(dataset.features, device)
        self.neighbors = ConstantScope(graph, slice(None), device)
        self.everyone = DenseScope(graph, slice(None), device)
        degrees = np.diff(graph.adjacency.indptr)[:, None]
        self.degree_scale = torch.tensor((1 + degrees) ** -0.5, dtype=torch.float32, device=device)
        self.embed = SparseInput(dataset.features.shape[1], width)
        self.layers = nn.ModuleList(SatLayer(width, config.heads) for _ in range(config.layers))
        self.classify = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, dataset.classes))
        self.to(device)

    def scope(self, rows: Rows) -> Scope:
        return Scope(self.graph, rows, self.device)

    def opening(self) -> Tensor:
        """The work that is the same in training and in evaluation."""
        return self.embed(self.features)  # (nodes, width)

    def forward(self, states: Tensor, scored: Scope, trace: list[Described] | None = None) -> Tensor:
        """Class logits for the nodes of `scored`. Batch norm needs every node, even in the last layer."""
        rate = self.config.dropout if self.training else 0.0
        for layer in self.layers:
            states = layer(states, self, rate, trace)
        return self.classify(scored.pick(states))
