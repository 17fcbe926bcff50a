"""A scope that stands in for a layer's own, with keys, pairs, content or heads taken away."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch_geometric.utils import softmax

from attngraph_store.records.reruns import Change

from ...replaying.batch import Taps
from ..models.blocked_attention import blocked_attention
from ..models.layers import ConstantAttention, MultiHeadAttention
from ..models.padded import PaddedScope
from ..models.scopes import DenseScope, Projection


@contextmanager
def knocked_out(model: nn.Module, change: Change, taps: Taps) -> Iterator[None]:
    """Within it, each attention layer of a built-in model attends as `change` says."""
    layers = [part for part in model.modules() if isinstance(part, MultiHeadAttention | ConstantAttention)]
    kept_keys = None if change.masked is None else ~change.masked
    with ExitStack() as hooks:
        for number, layer in enumerate(layers):
            stand_in = partial(
                KnockedOut,
                kept_keys=kept_keys,
                kept_pairs=change.kept_pairs,
                prior=change.prior,
                silenced=[head for own, head in change.silenced if own == number],
                gates=None if taps.gates is None else taps.gates[number],
            )
            hooks.enter_context(layer.register_forward_pre_hook(partial(_replace_scope, stand_in)))
        yield


def _replace_scope(stand_in: Any, _: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    matched, projection, scope, *others = arguments
    return matched, projection, stand_in(scope), *others


@dataclass(frozen=True)
class KnockedOut:
    """Attention is shared out again among the keys that remain. A row with none left is empty."""

    scope: Any
    kept_keys: np.ndarray | None
    kept_pairs: sparse.csr_array | None
    prior: bool
    silenced: list[int]
    gates: Tensor | None

    def pick(self, states: Tensor) -> Tensor:
        return states

    def attend(self, queries: Tensor, projection: Projection, rate: float) -> Tensor:
        queries = torch.zeros_like(queries) if self.prior else queries  # (nodes, heads, width)
        is_dense = isinstance(self.scope, DenseScope)
        if self.kept_pairs is None and self.kept_keys is None:
            mixed = self.scope.attend(queries, projection, rate)
        elif isinstance(self.scope, PaddedScope):
            mixed = self.scope.attend_within(queries, projection, self.kept_keys, self.kept_pairs)
        elif is_dense and self.kept_pairs is None:
            mixed = self._to_kept_keys(queries, projection)
        else:
            mixed = self._along_pairs(queries, projection, is_dense)
        return self._gated(mixed)

    def mix(self, values: Tensor) -> Tensor:
        """Constant weights, whose rows keep their sums."""
        if self.kept_pairs is None and self.kept_keys is None:
            mixed = self.scope.mix(values)
        else:
            weights = self._remaining(self.scope.weights)
            before, after = self.scope.weights.sum(axis=1), weights.sum(axis=1)
            scale = np.divide(before, after, out=np.zeros_like(before), where=after > 0)
            mixed = torch.as_tensor(scale[:, None] * (weights @ values.numpy(force=True))).to(values)
        return self._gated(mixed[:, None])[:, 0]

    def _gated(self, mixed: Tensor) -> Tensor:
        if self.silenced:
            mixed = mixed.index_fill(1, torch.tensor(self.silenced, device=mixed.device), 0)
        return mixed if self.gates is None else mixed * self.gates.to(mixed)[..., None]

    def _remaining(self, allowed: sparse.csr_array) -> sparse.csr_array:
        allowed = allowed if self.kept_pairs is None else allowed * self.kept_pairs
        return sparse.csr_array(allowed if self.kept_keys is None else allowed * self.kept_keys)

    def _along_pairs(self, queries: Tensor, projection: Projection, is_dense: bool) -> Tensor:
        allowed = self._remaining(self.kept_pairs if is_dense else self.scope.graph.neighborhood)
        rows, columns = torch.as_tensor(np.array(allowed.nonzero()), dtype=torch.long, device=queries.device)
        logits = (queries[rows] * projection.keys[columns]).sum(dim=2)  # (pairs, heads)
        if is_dense and self.scope.hops is not None:
            logits += self.scope.strength * (1 / self.scope.hops[rows, columns]).nan_to_num(posinf=0)[:, None]
        weights = softmax(logits, rows, num_nodes=len(queries))
        return torch.zeros_like(queries).index_add_(0, rows, weights[..., None] * projection.values[columns])

    def _to_kept_keys(self, queries: Tensor, projection: Projection) -> Tensor:
        kept = torch.as_tensor(self.kept_keys, device=queries.device)
        if not kept.any():
            return torch.zeros_like(queries)
        hops = None if self.scope.hops is None else self.scope.hops[:, kept]
        by_head = [part.transpose(0, 1) for part in (queries, projection.keys[kept], projection.values[kept])]
        return blocked_attention(
            by_head[0], by_head[1], by_head[2], 0, hops, self.scope.strength, {}
        ).transpose(0, 1)
