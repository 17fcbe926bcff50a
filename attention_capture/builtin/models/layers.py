"""The pieces that the paper's variants and SAT share."""

from typing import Any

import torch
from torch import Tensor, nn

from ...sites import OffersSites
from ..config import Config
from ..datasets.dataset import Dataset
from .offered import sites_of
from .scopes import Described, Projection
from .sparse_ops import Pattern


class GraphInput(nn.Module):
    """Linear maps of one graph's features, which are mostly zeros, and of its absolute encoding if any."""

    def __init__(self, config: Config, dataset: Dataset, device: torch.device) -> None:
        super().__init__()
        linear = nn.Linear(dataset.features.shape[1], config.width)
        positions = dataset.positions(*config.encoding)
        self.weight = nn.Parameter(linear.weight.detach().T.contiguous())  # (features, width)
        self.bias = linear.bias
        self.positions = None if positions is None else nn.Linear(positions.shape[1], config.width)
        self._features = Pattern(dataset.features, device)
        self._positions = None if positions is None else torch.tensor(positions, device=device)

    def forward(self) -> Tensor:
        states = self._features.times(self._features.values, self.weight).add_(self.bias)
        return states if self.positions is None else states + self.positions(self._positions)


class AttentionLayer(OffersSites):
    """Attention within a scope. A subclass has `project` for its keys and values, and the two maps below."""

    def queries(self, matched: Tensor) -> Tensor:
        """(queries, heads, head width), scaled."""
        return matched[:, None]

    def finish(self, mixed: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(
        self, matched: Tensor, projection: Projection, scope: Any, rate: float, trace: list[Described] | None
    ) -> Tensor:
        """The output for the scope's queries. The attention is appended to `trace`."""
        queries = self.queries(scope.pick(matched))
        if trace is not None:
            trace.append(scope.describe(queries, projection.keys))
        sites = changed = sites_of(scope, self.number, queries, projection) if self.interventions else []
        for intervention in self.interventions:
            changed = [intervention(site) for site in changed]
        if not sites or (rate and changed == sites):  # sites know no dropout
            return self.finish(scope.attend(queries, projection, rate).flatten(1))
        return self.finish(scope.joined([site.mixed() for site in changed]).flatten(1))


class ConstantAttention(AttentionLayer):
    """A GCN layer: one head, whose weights depend on the graph alone."""

    def __init__(self, width: int) -> None:
        super().__init__(heads=1)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
        self.bias = nn.Parameter(torch.zeros(width))

    def project(self, matched: Tensor, states: Tensor) -> Projection:
        return Projection(matched[:, None], states[:, None])

    def finish(self, mixed: Tensor) -> Tensor:
        return nn.functional.linear(mixed, self.weight, self.bias)


class MultiHeadAttention(AttentionLayer):
    """The parameters and initialisation of `nn.MultiheadAttention`, attending within a scope."""

    def __init__(self, width: int, heads: int, *, bias: bool = True) -> None:
        super().__init__(heads)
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

    def queries(self, matched: Tensor) -> Tensor:
        queries = self._split(self.query(matched))
        return queries * queries.shape[2] ** -0.5

    def finish(self, mixed: Tensor) -> Tensor:
        return self.output(mixed)

    def _split(self, states: Tensor) -> Tensor:
        return states.unflatten(1, (self.heads, -1))
