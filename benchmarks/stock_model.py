"""The published recipe on stock `nn.MultiheadAttention`: the baseline for speed, and the tests' oracle."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from torch import Tensor, nn

from attention_capture import Config, Dataset


class StockModel(nn.Module):
    def __init__(self, config: Config, dataset: Dataset) -> None:
        super().__init__()
        self.variant, width = config.variant, config.width
        self.features = torch.tensor(dataset.features.toarray())
        self.embed = nn.Linear(self.features.shape[1], width)
        self.layers = nn.ModuleList(
            nn.MultiheadAttention(width, config.heads, dropout=config.dropout) for _ in range(config.layers)
        )
        self.dropout = nn.Dropout(config.dropout)
        self.classify = nn.Linear(width, dataset.classes)
        edges = sparse.csr_matrix((np.ones(dataset.edges.shape[1]), dataset.edges), (dataset.size,) * 2)
        if self.variant == "sl":
            self.blocked = torch.tensor((edges + sparse.eye(dataset.size)).toarray() == 0)
        elif self.variant == "dlb":
            hops = torch.tensor(shortest_path(edges, unweighted=True), dtype=torch.float32)
            self.bias = torch.where(hops.isinf(), -1, 1 / hops).fill_diagonal_(0)
            self.bias_strength = nn.Parameter(torch.tensor(10.0))
        else:
            self.positions = torch.tensor(dataset.positions(*config.encoding))
            self.embed_positions = nn.Linear(self.positions.shape[1], width)

    def forward(self) -> tuple[Tensor, list[Tensor]]:
        states, mask, attention = self.embed(self.features), None, []
        if self.variant == "sl":
            mask = self.blocked
        elif self.variant == "dlb":
            mask = self.bias_strength * self.bias
        else:
            states = states + self.embed_positions(self.positions)
        for layer in self.layers:
            mixed, weights = layer(states, states, states, attn_mask=mask, average_attn_weights=False)
            states = states + self.dropout(mixed.relu())
            attention.append(weights)
        return self.classify(states), attention


def train_stock(config: Config, dataset: Dataset, device: str = "cpu") -> float:
    """Train with a full evaluation after every step; return the test accuracy at the best validation."""
    torch.manual_seed(config.seed)
    with torch.device(device):
        model, labels = StockModel(config, dataset), torch.tensor(dataset.labels)
        train, val, test = (
            torch.tensor(dataset.split(config.seed) == part) for part in ("train", "val", "test")
        )
    optimiser = torch.optim.Adam(model.parameters(), config.learning_rate)
    accuracies = []
    for _ in range(config.epochs):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model.train()()[0][train], labels[train]).backward()
        optimiser.step()
        with torch.no_grad():
            correct = (model.eval()()[0].argmax(1) == labels).float()
        accuracies.append((correct[val].mean().item(), correct[test].mean().item()))
    return max(accuracies, key=lambda pair: pair[0])[1]
