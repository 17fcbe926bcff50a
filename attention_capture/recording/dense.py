"""The weights of torch's attention functions, computed on the side to leave the model's own call alone."""

from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_BLOCKED = -5000  # models mask with anything from -1e4 to -inf, and may add a bias to that


@dataclass(frozen=True)
class DenseCall:
    """`weights` is (..., queries, keys) and `prior` broadcasts to it. `padding` is (batch, keys)."""

    queries: Tensor
    keys: Tensor
    weights: Tensor
    prior: Tensor
    padding: Tensor | None = None


def prior_of(bias: Tensor) -> Tensor:
    """A row with no allowed key is empty."""
    blocked = bias < _BLOCKED
    return bias.float().masked_fill(blocked, -torch.inf).softmax(-1).masked_fill(blocked, 0)


def scaled_dot_product(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> DenseCall:
    """It takes the arguments of `F.scaled_dot_product_attention`."""
    keys = key.repeat_interleave(query.shape[-3] // key.shape[-3], dim=-3) if enable_gqa else key
    bias = torch.zeros(query.shape[-2], key.shape[-2], device=query.device)
    if is_causal:
        bias.masked_fill_(torch.ones_like(bias, dtype=torch.bool).triu(1), -torch.inf)
    if attn_mask is not None:
        bias = bias + _additive(~attn_mask if attn_mask.dtype == torch.bool else attn_mask)
    logits = query.float() @ keys.float().mT * (query.shape[-1] ** -0.5 if scale is None else scale) + bias
    weights = logits.softmax(-1).masked_fill_(bias.isneginf().all(-1, keepdim=True), 0)
    return DenseCall(query, key, weights, prior_of(bias))


def multi_head(*arguments: Any, **keywords: Any) -> DenseCall:
    """It takes the arguments of `F.multi_head_attention_forward`, and asks that for the weights."""
    bound = signature(F.multi_head_attention_forward).bind(*arguments, **keywords)
    bound.apply_defaults()
    call = bound.arguments
    call.update(training=False, need_weights=True, average_attn_weights=False)
    weights = F.multi_head_attention_forward(**call)[1]
    assert weights is not None
    weights = weights.reshape(-1, *weights.shape[-3:]).float()  # (batch, heads, queries, keys)
    keys, mask, padding = len(call["key"]), call["attn_mask"], call["key_padding_mask"]
    bias = weights.new_zeros(weights.shape[2], keys)
    if mask is not None:
        bias = _additive(mask if mask.ndim == 2 else mask.unflatten(0, weights.shape[:2]))
    if padding is not None:
        padding = _additive(padding).reshape(-1, keys)
        bias, padding = bias + padding[:, None, None], padding < _BLOCKED
    # bias_k and add_zero_attn add keys that are no nodes. Their share is missing from the rows.
    bias = F.pad(bias, (0, weights.shape[3] - keys))
    weights = weights.masked_fill(bias.isneginf().all(-1, keepdim=True), 0)
    return DenseCall(call["query"], call["key"], weights[..., :keys], prior_of(bias)[..., :keys], padding)


def _additive(mask: Tensor) -> Tensor:
    """From a mask that is a bias already, or true where it blocks."""
    return torch.where(mask, -torch.inf, 0.0) if mask.dtype == torch.bool else mask.float()


FUNCTIONS = {F.scaled_dot_product_attention: scaled_dot_product, F.multi_head_attention_forward: multi_head}
