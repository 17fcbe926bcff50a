"""Dense attention a few rows at a time, so that memory does not grow with the square of the nodes."""

import math
from typing import Any

import torch
from torch import Tensor

from ...cpu_products import product
from .dropout import zero_dropped

# Weights this far below a row's largest vanish in float32 sums; left smaller still they become
# denormal numbers, on which a CPU is many times slower.
_LOWEST_EXPONENT = -58.0  # of 2
_LOG2_E = math.log2(math.e)
_CPU_BLOCK_ENTRIES = 2**20
_GPU_BLOCK_ENTRIES = 2**26
_LEAST_ROWS = 64
_KEPT_ENTRIES = 2**24  # a layer keeps about this many weights between passes, and recomputes the rest


def blocked_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    rate: float,
    hops: Tensor | None,
    strength: Tensor | None,
    known: dict[int, Tensor],
) -> Tensor:
    """dropout(softmax(queries @ keys.T + strength / hops)) @ values, on (heads, nodes, width) tensors.

    `hops` is (queries, keys), with -1 for unreachable pairs. Zero hops get no bias. `known` holds
    blocks of weights for these very queries and keys; it is read, and filled up to a fixed size.
    """
    queries, keys, values = (part.contiguous() for part in (queries, keys, values))
    return _BlockedAttention.apply(queries, keys, values, rate, hops, strength, known)


def _row_blocks(queries: Tensor, keys: Tensor) -> list[slice]:
    heads, count, _ = queries.shape
    entries = _CPU_BLOCK_ENTRIES if queries.is_cpu else _GPU_BLOCK_ENTRIES
    step = max(_LEAST_ROWS, entries // (heads * keys.shape[1]) // 16 * 16)
    return [slice(start, start + step) for start in range(0, count, step)]


def _inverse(hops: Tensor) -> Tensor:
    return hops.float().reciprocal_().nan_to_num_(posinf=0)


def _unnormalised_weights(
    queries: Tensor, transposed_keys: Tensor, bias: Tensor | None, strength: Any
) -> Tensor:
    exponents = product(queries * _LOG2_E, transposed_keys)  # exp2 is several times faster than exp
    if bias is not None:
        exponents.addcmul_(bias, strength * _LOG2_E)
    return exponents.sub_(exponents.amax(2, keepdim=True)).clamp_min_(_LOWEST_EXPONENT).exp2_()


class _BlockedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        rate: float,
        hops: Any,
        strength: Any,
        known: Any,
    ) -> Tensor:
        ctx.rate, ctx.known = rate, known
        ctx.seed = int(torch.randint(2**62, (), device="cpu")) if rate else 0
        generator = torch.Generator(queries.device).manual_seed(ctx.seed)
        output = values.new_empty(*queries.shape[:2], values.shape[2])
        totals = queries.new_empty(*queries.shape[:2], 1)
        transposed_keys = keys.mT.contiguous()
        for rows in _row_blocks(queries, keys):
            weights = known.get(rows.start)
            if weights is None:
                bias = None if hops is None else _inverse(hops[rows])
                weights = _unnormalised_weights(queries[:, rows], transposed_keys, bias, strength)
                if rows.start * len(keys) * keys.shape[1] < _KEPT_ENTRIES:
                    known[rows.start] = weights
            totals[:, rows] = weights.sum(2, keepdim=True)
            output[:, rows] = product(zero_dropped(weights, rate, generator) if rate else weights, values)
        output /= totals * (1 - rate)
        ctx.save_for_backward(queries, keys, values, hops, strength, output, totals)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        queries, keys, values, hops, strength, output, totals = ctx.saved_tensors
        generator = torch.Generator(queries.device).manual_seed(ctx.seed)  # the same masks again
        # The blocks below are not normalised; these two small tensors carry the division instead.
        softmax_term = (gradient * output).sum(2, keepdim=True) / totals
        gradient = (gradient / (totals * (1 - ctx.rate))).contiguous()
        transposed_keys, transposed_values = keys.mT.contiguous(), values.mT.contiguous()
        for_queries, for_keys, for_values = map(
            torch.zeros_like, (queries, transposed_keys, transposed_values)
        )
        for_strength: Any = None if strength is None else torch.zeros_like(strength)
        for rows in _row_blocks(queries, keys):
            bias = None if hops is None else _inverse(hops[rows])
            weights = ctx.known.pop(rows.start, None)
            if weights is None:
                weights = _unnormalised_weights(queries[:, rows], transposed_keys, bias, strength)
            kept = zero_dropped(weights, ctx.rate, generator) if ctx.rate else weights
            for_values += product(gradient[:, rows].mT, kept)
            for_logits = product(gradient[:, rows], transposed_values).mul_(kept)
            for_logits.addcmul_(weights, softmax_term[:, rows], value=-1)
            for_queries[:, rows] = product(for_logits, keys)
            for_keys += product(queries[:, rows].mT, for_logits)
            if bias is not None:
                for_strength += sum(head.flatten() @ bias.flatten() for head in for_logits)
        return for_queries, for_keys.mT, for_values.mT, None, None, for_strength, None
