"""SAT's structure extractors, on any base GNN."""

from inspect import signature
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric import nn as pyg

from attngraph_store.support.errors import UsageError

from ..config import Config
from .edge_gcn import EdgeGcn
from .normed_projection import normed_projection
from .pna import TOWERS, Pna
from .structure import Messages, Structure


class BaseGnn(nn.Module):
    """One message-passing layer. It gets the embedded edge features if it is made to take them."""

    def __init__(self, config: Config, has_edge_features: bool) -> None:
        super().__init__()
        self.layer = _make_layer(config, config.edge_width if has_edge_features else None)
        self.takes_edges = (
            "edge_attr" in signature(self.layer.forward).parameters
            and getattr(self.layer, "edge_dim", config.edge_width) is not None
        )
        if self.takes_edges and not has_edge_features:
            raise UsageError(f"{type(self.layer).__name__} needs edge features, and this dataset has none")

    def forward(self, states: Tensor, messages: Messages, edge_states: Any) -> Tensor:
        if isinstance(self.layer, Pna):
            return self.layer.along(messages, states, edge_states)
        if isinstance(self.layer, EdgeGcn):
            return self.layer(states, messages.edge_index, edge_states, messages.edges)
        edges = {"edge_attr": edge_states.index_select(0, messages.edges)} if self.takes_edges else {}
        return self.layer(states, messages.edge_index, **edges)


def _make_layer(config: Config, edge_width: int | None) -> Any:
    width = config.width
    if callable(config.gnn):
        return config.gnn(width, width)
    if config.gnn in ("gcn", "sage"):
        return (pyg.GCNConv if config.gnn == "gcn" else pyg.SAGEConv)(width, width)
    if config.gnn == "gcne":
        return EdgeGcn(width, config.edge_width)
    if config.gnn == "pna":
        if width % TOWERS:
            raise UsageError(f"pna's {TOWERS} towers do not divide the width {width}")
        return Pna(width, edge_width)
    mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
    if config.gnn == "gin":
        return pyg.GINConv(mlp, train_eps=True)
    return pyg.GINEConv(mlp, train_eps=True, edge_dim=edge_width)


class Extractor(nn.Module):
    """What queries and keys are made from. With k = 0 it is one linear map, as in a plain Transformer."""

    def __init__(self, config: Config, has_edge_features: bool) -> None:
        super().__init__()
        self.of_subgraphs = config.extractor == "subgraph" and config.k > 0
        self.gnns = nn.ModuleList(BaseGnn(config, has_edge_features) for _ in range(config.k))
        joined = config.width * (2 if self.of_subgraphs else config.k + 1)
        self.norm = nn.BatchNorm1d(joined) if config.k else nn.Identity()
        self.project = nn.Linear(joined, config.width)

    def forward(self, states: Tensor, structure: Structure, edge_states: Tensor | None) -> Tensor:
        parts = [states]
        if self.of_subgraphs:
            subgraphs = structure.subgraphs
            copies = states.index_select(0, subgraphs.members)
            for gnn in self.gnns:
                copies = gnn(copies, subgraphs.messages, edge_states).relu()
            parts.append(torch.zeros_like(states).index_add(0, subgraphs.centres, copies))
        else:
            for gnn in self.gnns:
                parts.append(gnn(parts[-1], structure.messages, edge_states).relu())
        return self.project_joined(parts)

    def project_joined(self, parts: list[Tensor]) -> Tensor:
        if isinstance(self.norm, nn.BatchNorm1d):
            return normed_projection(parts, self.norm, self.project)
        return self.project(parts[0])
