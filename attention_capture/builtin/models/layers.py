"""The pieces that the paper's variants and SAT share."""

import torch
from torch import Tensor, nn

from ..config import Config
from ..datasets.dataset import Dataset
from .padded import PaddedScope
from .scopes import ConstantScope, DenseScope, Described, NeighborScope, Projection
from .sparse_ops import Pattern


class GraphInput(nn.Module):
    """Linear maps of one graph's features, which are mostly zeros, and of its absolute encoding if any."""

    def __init__(self, config: Config, dataset: Dataset, device: torch.device) -> None:
        super().__init__()
        linear, positions = (
            nn.Linear(dataset.features.shape[1], config.width),
            dataset.positions(*config.encoding),
        )
        self.weight = nn.Parameter(linear.weight.detach().T.contiguous())  # (features, width)
        self.bias = linear.bias
        self.positions = None if positions is None else nn.Linear(positions.shape[1], config.width)
        self._features = Pattern(dataset.features, device)
        self._positions = None if positions is None else torch.tensor(positions, device=device)

    def forward(self) -> Tensor:
        states = self._features.times(self._features.values, self.weight).add_(self.bias)
        return states if self.positions is None else states + self.positions(self._positions)


class ConstantAttention(nn.Module):
    """A GCN layer, called as `MultiHeadAttention` is."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
        self.bias = nn.Parameter(torch.zeros(width))

    def project(self, matched: Tensor, states: Tensor) -> Projection:
        return Projection(matched, states)

    def forward(
        self,
        matched: Tensor,
        projection: Projection,
        scope: ConstantScope,
        rate: float,
        trace: list[Described] | None,
    ) -> Tensor:
        if trace is not None:
            trace.append(scope.describe())
        return nn.functional.linear(scope.mix(projection.values), self.weight, self.bias)


class MultiHeadAttention(nn.Module):
    """The parameters and initialisation of `nn.MultiheadAttention`, attending within a scope."""

    def __init__(self, width: int, heads: int, *, bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (nn.Linear(width, width, bias) for _ in range(3))
        self.output = nn.Linear(width, width)
        stacked = nn.init.xavier_uniform_(torch.empty(3 * width, width))
        for linear, weight in zip((self.query, self.key, self.value), stacked.chunk(3), strict=True):
            linear.weight.data.copy_(weight)
        for linear in (self.query, self.key, self.value, self.output):
            if linear.bias is not None:
                nn.init.zeros_(linear.bias)

    def project(self, matched: Tensor, states: Tensor) -> Projection:
        """Queries and keys come from `matched`, values from `states`; both are (nodes, width)."""
        return Projection(self._split(self.key(matched)), self._split(self.value(states)))

    def forward(
        self,
        matched: Tensor,
        projection: Projection,
        scope: NeighborScope | DenseScope | PaddedScope,
        rate: float,
        trace: list[Described] | None,
    ) -> Tensor:
        queries = self._split(self.query(scope.pick(matched)))  # (queries, heads, head width)
        queries = queries * queries.shape[2] ** -0.5
        if trace is not None:
            trace.append(scope.describe(queries, projection.keys))
        return self.output(scope.attend(queries, projection, rate).flatten(1))

    def _split(self, states: Tensor) -> Tensor:
        return states.unflatten(1, (self.heads, -1))
