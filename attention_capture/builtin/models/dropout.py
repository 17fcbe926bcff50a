"""Dropout from random bits. torch draws a whole number an entry, which is most of a step on a CPU."""

import math
from typing import Any

import torch
from torch import Tensor


def keep_mask(
    shape: torch.Size, rate: float, device: torch.device, generator: torch.Generator | None = None
) -> Tensor:
    """int32 with every bit set where an entry is kept, to be and-ed onto the bits of a float32."""
    count = math.prod(shape)
    words = torch.empty(-(-count // (64 if rate == 0.5 else 4)), dtype=torch.int64, device=device)
    words.random_(-(2**63), None, generator=generator)
    if rate != 0.5:  # 16 bits an entry, which meets the rate to 1e-5
        draws = words.view(torch.int16)[:count].view(shape).int()
        return draws.add_(round(rate * 2**16) - 2**15).bitwise_right_shift_(31)
    each_bit_as_sign = words.view(torch.int32) << torch.arange(32, dtype=torch.int32, device=device)[:, None]
    return each_bit_as_sign.bitwise_right_shift_(31).view(-1)[:count].view(shape)


def zero_dropped(values: Tensor, rate: float, generator: torch.Generator | None = None) -> Tensor:
    """A copy of `values` with dropped entries zeroed, neither rescaled nor differentiable."""
    mask = keep_mask(values.shape, rate, values.device, generator)
    return mask.bitwise_and_(values.view(torch.int32)).view(torch.float32)


def dropout(values: Tensor, rate: float) -> Tensor:
    if rate == 0:
        return values
    return values * zero_dropped(values.new_full((), 1 / (1 - rate)).expand(values.shape), rate)


def dropout_of_positive(values: Tensor, rate: float) -> Tensor:
    """`dropout(values.relu(), rate)`. The result shows what was dropped, so no mask is kept for backward."""
    return _DropoutOfPositive.apply(values, rate) if rate else values.relu()


class _DropoutOfPositive(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, rate: float) -> Tensor:
        ctx.scale = 1 / (1 - rate)
        output = zero_dropped(values, rate).relu_().mul_(ctx.scale)
        ctx.save_for_backward(output)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        [output] = ctx.saved_tensors
        return output.sign().mul_(gradient).mul_(ctx.scale), None
