"""Torch's attention functions, which never show their weights.

The weights are computed on the side, so the model's own call stays as it is. A few of their rows are then
multiplied with the values, and must give what the function returned.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from inspect import signature
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant

from ..tracing.flows import Operation
from ..tracing.places import Places, finest, widened
from ..tracing.products import nodes_summed_over
from ..tracing.spaces import PADDING, Spaces
from . import reasons
from .axes import TracedWeights, unfold
from .ends import is_raw, key_ids, without_features
from .folding import Folding
from .found import Found, Mixing, agree, is_blocked, prior_of, probe_rows
from .reasons import UnreadableError

_MULTI_HEAD = signature(F.multi_head_attention_forward)


@dataclass(frozen=True)
class _FusedSoftmax:
    """The weights of a fused call, `softmax(queries @ keys.mT * scale + bias)`, in float32 at least."""

    queries: Tensor
    keys: Tensor
    scale: float
    bias: Tensor | None
    is_causal: bool

    def factors(self) -> list[Tensor]:
        """Scaled queries, and keys. Empty unless they give the weights with no more than a mask."""
        if self.bias is not None:
            bias = self.full_bias() if self.is_causal else self.bias
            is_open = bias == 0
            # A large number blocks a key only if some other key of its row is open.
            if not (is_open | bias.isneginf() | (is_blocked(bias) & is_open.any(-1, keepdim=True))).all():
                return []
        return [_precise(self.queries) * self.scale, _for_each_head(_precise(self.keys), self.queries)]

    def full_bias(self, rows: Any = slice(None)) -> Tensor:
        device, shape = self.queries.device, (self.queries.shape[-2], self.keys.shape[-2])
        places = torch.arange(shape[0], device=device)[rows, None]
        bias = torch.zeros(len(places), shape[1], device=device)
        if self.is_causal:
            bias.masked_fill_(torch.arange(shape[1], device=device) > places, -torch.inf)
        if self.bias is None:
            return bias
        return bias + self.bias.expand(*self.bias.shape[:-2], *shape)[..., rows, :]

    def prior(self) -> Tensor:
        return prior_of(self.full_bias())

    def weights(self, rows: Any = slice(None)) -> Tensor:
        queries, keys = _precise(self.queries[..., rows, :]), _precise(self.keys)
        logits = (queries * self.scale) @ _for_each_head(keys, queries).mT
        if self.bias is None and not self.is_causal:
            return logits.softmax(-1)
        bias = self.full_bias(rows)
        is_empty = bias.isneginf().all(-1, keepdim=True)
        if not is_empty.any():
            return (logits + bias).softmax(-1)
        return (logits + bias.masked_fill(is_empty, 0)).softmax(-1).masked_fill(is_empty, 0)


def _precise(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _for_each_head(grouped: Tensor, queries: Tensor) -> Tensor:
    if grouped.ndim < 3 or queries.ndim < 3 or not 1 < grouped.shape[-3] < queries.shape[-3]:
        return grouped
    return grouped.repeat_interleave(queries.shape[-3] // grouped.shape[-3], dim=-3)


def _mixed(weights: Tensor, values: Tensor) -> Tensor:
    return weights @ _for_each_head(values.to(weights.dtype), weights)


def _additive(blocks: Tensor) -> Tensor:
    """From a mask that is a bias already, or true where it blocks."""
    return torch.where(blocks, -torch.inf, 0.0) if blocks.dtype == torch.bool else _precise(blocks)


def _folding(
    spaces: Spaces,
    operation: Operation,
    shape: tuple[int, ...],
    prior: Callable[[], Tensor],
    same_nodes: bool | None,
) -> Folding:
    """For functions that take queries, keys and values as (..., nodes, features)."""
    flows = [
        operation.flow_of(operation.argument(place, name))
        for place, name in enumerate(("query", "key", "value"))
    ]
    queries, keys, values = (_rows(spaces, flow.places) for flow in flows)
    raw = bool(flows[0].places) and is_raw(spaces, flows[0].places, [flows[0].places[0].ndim - 1])
    doubt = next((flow.doubt for flow in flows if flow.doubt), None)
    keys = key_ids(spaces, queries, keys, values)
    if (
        flows[0].places
        and nodes_summed_over(spaces, flows[0].places, [flows[0].places[0].ndim - 1])
        and (queries is None or queries.shape[-1] == 1)
    ):
        raise UnreadableError(reasons.CHANNELS)
    return unfold(
        spaces, TracedWeights(shape, queries, keys, lambda: prior() > 0, doubt, raw, True), same_nodes
    )


def _rows(spaces: Spaces, places: Places) -> np.ndarray | None:
    ids = finest(without_features(spaces, places, [places[0].ndim - 1])) if places else None
    return None if ids is None else ids[..., 0]


def _found(
    folding: Folding,
    weights: Callable[[], Tensor],
    prior: Callable[[], Tensor],
    values: Tensor,
    finish: Callable[[Tensor], Any],
) -> Found:
    """`finish` makes the function's result from mixed rows. All tensors are in the model's shape."""

    def each_heads_values() -> Tensor:
        return folding.unfolded_values(_for_each_head(values, values.new_empty(*folding.leading, 0, 0)))

    return Found(
        folding.lines,
        folding.heads,
        weights=lambda: folding.unfolded(weights()),
        prior=lambda: folding.unfolded(prior()),
        redo=lambda new: finish(_mixed(folding.folded(new), values)),
        mixing=Mixing(each_heads_values, lambda mixed: finish(folding.folded(mixed))),
        places=(folding.query_ids()[..., None],),
        doubts=folding.doubts,
        shares_tokens=folding.shares_tokens,
    )


def _of_softmax(softmax: _FusedSoftmax, folding: Folding, values: Tensor, finish: Any) -> Found:
    found = _found(folding, softmax.weights, softmax.prior, values, finish)
    if folding.rows is None:
        found.some_weights = lambda rows: folding.unfolded(softmax.weights(rows))
    if folding.rows is None and softmax.queries.shape[-2] == softmax.keys.shape[-2]:
        found.factors = lambda: [folding.unfolded(each) for each in softmax.factors()]
        if softmax.bias is None:
            found.plain_prior = "causal" if softmax.is_causal else "uniform"
    return found


def scaled_dot_product(spaces: Spaces, operation: Operation, same_nodes: bool | None) -> Found:
    output = operation.result
    # Under autocast the function rounds its arguments first.
    query, key, value = (
        operation.argument(place, name).to(output.dtype)
        for place, name in enumerate(("query", "key", "value"))
    )
    mask, is_causal = operation.argument(3, "attn_mask"), operation.argument(5, "is_causal", default=False)
    if isinstance(mask, CausalBias):
        shift = key.shape[-2] - query.shape[-2] if mask.variant == CausalVariant.LOWER_RIGHT else 0
        is_causal = shift == 0
        everything = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device)
        mask = None if is_causal else everything.tril(shift)
    if mask is not None:
        mask = _additive(~mask if mask.dtype == torch.bool else mask.to(output.dtype))
    scale = operation.argument(6, "scale")
    softmax = _FusedSoftmax(query, key, query.shape[-1] ** -0.5 if scale is None else scale, mask, is_causal)
    if not operation.argument(4, "dropout_p"):
        rows = probe_rows(query.shape[-2])
        with torch.no_grad():
            _require(agree(_mixed(softmax.weights(rows), value), output[..., rows, :]))
    shape = (*output.shape[:-1], key.shape[-2])
    folding = _folding(spaces, operation, shape, softmax.prior, same_nodes)
    found = _of_softmax(softmax, folding, value, lambda mixed: mixed.to(output.dtype))
    found.mixed = lambda: folding.unfolded(output)
    return found


def flex(spaces: Spaces, operation: Operation, same_nodes: bool | None) -> Found:
    """With the identity for values, the function itself gives its weights."""
    query, key, value, *rest = operation.arguments
    output, *statistics = operation.result
    identity = torch.eye(key.shape[-2], device=key.device).expand(*key.shape[:-1], -1)

    def weights_for(queries: Tensor) -> Tensor:
        return operation.function(queries.float(), key.float(), identity, *rest, **operation.keywords)[0]

    weights, prior = weights_for(query), cache(lambda: weights_for(torch.zeros_like(query)))
    rows = probe_rows(query.shape[-2])
    _require(agree(_mixed(weights[..., rows, :], value), output[..., rows, :]))
    folding = _folding(spaces, operation, tuple(weights.shape), prior, same_nodes)
    return _found(folding, lambda: weights, prior, value, lambda mixed: (mixed.to(output.dtype), *statistics))


def multi_head(spaces: Spaces, operation: Operation, same_nodes: bool | None) -> Found:
    """`nn.MultiheadAttention`, whose inputs arrive here as (nodes, batch, features) or (nodes, features)."""
    bound = _MULTI_HEAD.bind(*operation.arguments, **operation.keywords)
    bound.apply_defaults()
    call, (output, returned) = bound.arguments, operation.result
    query, key, value = _projected(call, output.dtype)
    batch, heads, _, width = query.shape
    added = key.shape[2] - len(call["key"])  # bias_k and add_zero_attn add keys that are no nodes
    bias, padding = _multi_head_bias(call, batch, heads, added)
    softmax = _FusedSoftmax(query, key, width**-0.5, bias, False)

    def output_of(mixed: Tensor) -> Tensor:
        joined = mixed.permute(2, 0, 1, 3).flatten(2)
        shift = None if call["out_proj_bias"] is None else call["out_proj_bias"].to(joined.dtype)
        projected = F.linear(joined, call["out_proj_weight"].to(joined.dtype), shift).to(output.dtype)
        return projected if output.ndim == 3 else projected[:, 0]

    def redo(new: Tensor) -> tuple[Tensor, Tensor | None]:
        weights = folding.folded(new)
        shown = weights.mean(1) if call["average_attn_weights"] else weights
        result = output_of(_mixed(weights, value))
        return result, None if returned is None else shown.reshape(returned.shape).to(returned.dtype)

    if not (call["training"] and call["dropout_p"]):
        rows = probe_rows(len(output))
        with torch.no_grad():
            _require(agree(output_of(_mixed(softmax.weights(rows), value)), output[rows]))
    flows = [operation.flow_of(call[name]) for name in ("query", "key", "value")]
    queries, keys, values = (_batch_first(_rows(spaces, flow.places)) for flow in flows)
    keys = key_ids(spaces, queries, keys, values)
    if added and keys is not None:
        keys = np.broadcast_to(keys, (*keys.shape[:2], len(call["key"])))
        keys = np.pad(keys, ((0, 0), (0, 0), (0, added)), constant_values=PADDING)
    shape, doubt = (*query.shape[:3], key.shape[2]), next((flow.doubt for flow in flows if flow.doubt), None)
    matrices = TracedWeights(
        shape, queries, keys, lambda: ~is_blocked(softmax.full_bias()), doubt, False, True
    )
    folding = unfold(spaces, matrices, same_nodes)
    ids = folding.query_ids().transpose(2, 0, 1)
    found = _of_softmax(softmax, folding, value, lambda mixed: (output_of(mixed), returned))
    found.mixed = lambda: folding.unfolded(
        F.scaled_dot_product_attention(query, key, value, None if bias is None else bias.to(query.dtype))
    )
    found.redo, found.places = redo, (ids if output.ndim == 3 else ids[:, 0],)
    return replace(found, padding=None if padding is None else padding[folding.order[:, 0] // heads])


def _batch_first(ids: np.ndarray | None) -> np.ndarray | None:
    return None if ids is None else widened(ids.T, 2)[:, None]


def _projected(call: dict[str, Any], dtype: torch.dtype) -> list[Tensor]:
    """Queries, keys and values as (batch, heads, nodes, width)."""
    separate = [call[f"{part}_proj_weight"] for part in "qkv"]
    maps = separate if call["use_separate_proj_weight"] else call["in_proj_weight"].chunk(3)
    shifts = [None] * 3 if call["in_proj_bias"] is None else call["in_proj_bias"].to(dtype).chunk(3)
    parts = []
    for name, weight, shift in zip(("query", "key", "value"), maps, shifts, strict=True):
        states = F.linear(call[name].to(dtype), weight.to(dtype), shift)
        states = states if states.ndim == 3 else states[:, None]
        if name != "query" and call["bias_k"] is not None:
            states = torch.cat([states, call[f"bias_{name[0]}"].to(dtype).expand(1, states.shape[1], -1)])
        if name != "query" and call["add_zero_attn"]:
            states = F.pad(states, (0, 0, 0, 0, 0, 1))
        parts.append(states.unflatten(2, (call["num_heads"], -1)).permute(1, 2, 0, 3))
    return parts


def _multi_head_bias(call: dict[str, Any], batch: int, heads: int, added: int) -> tuple[Tensor | None, Any]:
    mask, padding, bias = call["attn_mask"], call["key_padding_mask"], None
    if mask is not None:
        bias = F.pad(_additive(mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))), (0, added))
    if padding is not None:
        padding = F.pad(_additive(padding).reshape(batch, -1), (0, added))
        bias = padding[:, None, None] if bias is None else bias + padding[:, None, None]
        padding = is_blocked(padding).numpy(force=True)
    return bias, padding


def _require(agrees: bool) -> None:
    if not agrees:
        raise UnreadableError(reasons.OTHER_PRODUCT)


READERS = {
    "scaled_dot_product_attention": scaled_dot_product,
    "multi_head_attention_forward": multi_head,
    "flex_attention": flex,
}
