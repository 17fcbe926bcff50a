"""Dense attention a few rows at a time, recomputed in the backward pass so that no n x n array is held."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .dropout import zero_dropped

# Weights this far below a row's largest vanish in float32 sums; left smaller still they become
# denormal numbers, on which a CPU is many times slower.
_LOWEST_LOGIT = -40.0
_CPU_BLOCK_ENTRIES = 2**19
_GPU_BLOCK_ENTRIES = 2**26
_LEAST_ROWS = 64


def blocked_attention(
    queries: Tensor, keys: Tensor, values: Tensor, rate: float, hops: Tensor | None, strength: Tensor | None
) -> Tensor:
    """dropout(softmax(queries @ keys.T + strength / hops)) @ values, on (heads, nodes, width) tensors.

    `hops` is (queries, keys), with -1 for unreachable pairs. Zero hops get no bias.
    """
    return _BlockedAttention.apply(queries.contiguous(), keys.contiguous(), values.contiguous(), rate, hops, strength)


def _logit_blocks(
    queries: Tensor, keys: Tensor, hops: Tensor | None, strength: Tensor | None
) -> Iterator[tuple[slice, Tensor, Tensor | None]]:
    heads, count, _ = queries.shape
    entries = _CPU_BLOCK_ENTRIES if queries.is_cpu else _GPU_BLOCK_ENTRIES
    step = max(_LEAST_ROWS, entries // (heads * keys.shape[1]) // 16 * 16)
    transposed_keys = keys.mT.contiguous()
    for start in range(0, count, step):
        rows = slice(start, start + step)
        logits, bias = queries[:, rows] @ transposed_keys, None
        if hops is not None and strength is not None:
            bias = hops[rows].float().reciprocal_().nan_to_num_(posinf=0)
            logits.addcmul_(bias, strength)
        yield rows, logits, bias


class _BlockedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, keys: Tensor, values: Tensor, rate: float, hops: Any, strength: Any
    ) -> Tensor:
        ctx.rate, ctx.seed = rate, int(torch.randint(2**62, ())) if rate else 0
        generator = torch.Generator(queries.device).manual_seed(ctx.seed)
        output = values.new_empty(*queries.shape[:2], values.shape[2])
        peaks, totals = queries.new_empty(2, *queries.shape[:2], 1)
        for rows, logits, _ in _logit_blocks(queries, keys, hops, strength):
            peaks[:, rows] = peak = logits.amax(2, keepdim=True)
            weights = logits.sub_(peak).clamp_min_(_LOWEST_LOGIT).exp_()
            totals[:, rows] = weights.sum(2, keepdim=True)
            output[:, rows] = (zero_dropped(weights, rate, generator) if rate else weights) @ values
        output /= totals * (1 - rate)
        ctx.save_for_backward(queries, keys, values, hops, strength, output, peaks, totals)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values, hops, strength, output, peaks, totals = ctx.saved_tensors
        generator = torch.Generator(queries.device).manual_seed(ctx.seed)  # the same masks again
        # The blocks below are not normalised; these two small tensors carry the division instead.
        softmax_term = (gradient * output).sum(2, keepdim=True) / totals
        gradient = (gradient / (totals * (1 - ctx.rate))).contiguous()
        transposed_values = values.mT.contiguous()
        for_queries, for_keys, for_values = map(torch.zeros_like, (queries, keys, values))
        for_strength = None if strength is None else torch.zeros_like(strength)
        for rows, logits, bias in _logit_blocks(queries, keys, hops, strength):
            weights = logits.sub_(peaks[:, rows]).clamp_min_(_LOWEST_LOGIT).exp_()
            kept = zero_dropped(weights, ctx.rate, generator) if ctx.rate else weights
            for_values.baddbmm_(kept.mT, gradient[:, rows])
            for_logits = (gradient[:, rows] @ transposed_values).mul_(kept)
            for_logits.addcmul_(weights, softmax_term[:, rows], value=-1)
            for_queries[:, rows] = for_logits @ keys
            for_keys.baddbmm_(for_logits.mT, queries[:, rows])
            if bias is not None:
                for_strength += (for_logits.flatten(1) @ bias.flatten()).sum()
        return for_queries, for_keys, for_values, None, None, for_strength
