"""SAT, or its base GNN alone, for the nodes of one large graph."""

import torch
from torch import Tensor, nn

from attngraph_store.matrices.matrix import Rows
from attngraph_store.records.input_graph import InputGraph

from ..config import Config
from ..datasets.dataset import Dataset
from .layers import GraphInput
from .sat import Context, GnnLayer, SatLayer, make_head
from .scopes import DenseScope, Described, Scope
from .structure import Structure


class LargeSatModel(nn.Module):
    def __init__(self, config: Config, dataset: Dataset, graph: InputGraph, device: torch.device) -> None:
        super().__init__()
        self.config, self.graph, self.device = config, graph, device
        self.structure = Structure(graph, config.k, device)
        self.everyone = DenseScope(graph, slice(None), device)
        self.embed = GraphInput(config, dataset, device)
        layer = SatLayer if config.variant == "sat" else GnnLayer
        self.layers = nn.ModuleList(layer(config, has_edge_features=False) for _ in range(config.layers))
        self.classify = make_head(config.width, dataset.classes)
        self.to(device)

    def scope(self, rows: Rows) -> Scope:
        return Scope(self.graph, rows, self.device)

    def opening(self) -> Tensor:
        """The work that is the same in training and in evaluation."""
        return self.embed()  # (nodes, width)

    def forward(self, states: Tensor, scored: Scope, trace: list[Described] | None = None) -> Tensor:
        """Class logits for the nodes of `scored`. Batch norm needs every node, even in the last layer."""
        context = Context(self.structure, None, self.everyone, self.config.dropout * self.training, trace)
        for layer in self.layers:
            states = layer(states, context)
        return self.classify(scored.pick(states))
